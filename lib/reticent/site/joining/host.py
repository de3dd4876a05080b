"""The host's side: it pins the roots of those who ask, and writes one answer for all members."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from reticent.errors import InputError, consequence
from reticent.settings.loader import load_settings
from reticent.settings.service import AggregatorConfig, AnalystConfig
from reticent.site.joining.files import Answer, Member, answer_text, check_public_address, read_request
from reticent.site.joining.pinning import Pinning, own_name
from reticent.storage.files import write_atomic


class Admission:
    """Requests that have been read and checked. Nothing changes until `apply`."""

    def __init__(self, folder: Path, requests: Sequence[Path]) -> None:
        if not (folder / "aggregator.yaml").exists():
            raise InputError(
                f"{folder.absolute()} has no aggregator.yaml; run this in the host's folder, or give --dir"
            )
        pki = load_settings(folder / "aggregator.yaml", AggregatorConfig).pki
        # The aggregator's config says where it listens, and the analyst's says where members find it.
        self.host = load_settings(folder / "analyst.yaml", AnalystConfig).host
        if self.host.name != (name := own_name(pki)):
            raise InputError(f"{folder / 'analyst.yaml'}: its `host` is not {name}; mend the `name` there")
        check_public_address(self.host.address)
        self.pinning = Pinning.of(pki, [read_request(path) for path in requests])
        self.answer = folder / f"{name}-answer.txt"

    def apply(self, confirmed: Iterable[str]) -> tuple[Member, ...]:
        """Returns all the members that the answer holds."""
        trust = self.pinning.trust
        with consequence("Run it again"):
            self.pinning.apply(confirmed)
            roots = map(trust.root, trust.institutions())
            members = tuple(Member(root, trust.revocations(root)) for root in roots)
            write_atomic(self.answer, answer_text(Answer(self.host, members)).encode(), mode=0o644)
        return members
