"""A member's side: the host's answer pins the others' roots, and fills in `host` and `peers`."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from reticent.errors import InputError, consequence
from reticent.settings.loader import load_settings, parse_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import Host, SiloConfig
from reticent.site.joining.editing import SettingsFile
from reticent.site.joining.files import read_answer
from reticent.site.joining.pinning import Pinning, own_name


def refuse_unless_joined(config: Path) -> None:
    if SettingsFile.read(config).get("host") == {}:
        raise InputError(
            f"{config} names no host yet; send this site's request to the host, and run "
            "`reticent join accept` on its answer"
        )


class Acceptance:
    """An answer that has been read and checked against a member's folder. Nothing changes until `apply`.

    Only a root that is new here joins `peers`, so a member that the site took out of that list stays out.
    """

    def __init__(self, folder: Path, path: Path, without: Collection[str] = ()) -> None:
        if not (folder / "silo.yaml").exists():
            raise InputError(
                f"{folder.absolute()} has no silo.yaml; run this in the member's folder, or give --dir"
            )
        answer = read_answer(path)
        self.host, self._edits = answer.host, list[SettingsFile]()
        silo = self._with_host(folder / "silo.yaml")
        if (folder / "analyst.yaml").exists():
            self._with_host(folder / "analyst.yaml")
        self.config = parse_settings(silo.text, SiloConfig, origin=str(silo.path))
        pki, self.site = (folder / one.expanduser() for one in (self.config.pki, self.config.site))
        self.name, self._names = own_name(pki), [member.name for member in answer.members]
        if self.name not in self._names or self.name == self.host.name:
            raise InputError(
                f"{path}: {self.host.name} has not admitted {self.name}; send it this site's request, and "
                "ask for a new answer"
            )
        if unfit := set(without) - (set(self._names) - {self.name, self.host.name}):
            raise InputError(f"--without: {path} has no peer named {min(unfit)}; check the name")
        self.pinning = Pinning.of(pki, [member for member in answer.members if member.name not in without])
        self._policy, self._without = load_settings(self.site, SitePolicy), without
        listed = self._policy.peers or ()
        added = [one.name for one in self.pinning.new if one.name not in (self.host.name, *listed)]
        self.peers = (*listed, *added)
        if added:
            self._edits.append(SettingsFile.read(self.site).adding("peers", added))
        for edit in self._edits:
            edit.check_writable()
        self._before = {edit.path: edit.path.read_bytes() for edit in self._edits}

    def apply(self, confirmed: Sequence[str]) -> None:
        self.pinning.check(confirmed)
        for path, before in self._before.items():
            if path.read_bytes() != before:  # the phone calls take a while
                raise InputError(f"{path} was edited meanwhile, so nothing was changed; run this again")
        # The roots go last: a run that is cut short finds them still new, and does the rest.
        with consequence("Run it again"):
            for edit in self._edits:
                edit.save()
            self.pinning.apply(confirmed)

    def remarks(self) -> Iterator[str]:
        """Where the site and the answer differ, and the site has had its way."""
        from reticent.site.admission import least_contributors  # it brings scipy, which slows every command

        if (own := self.config.host.address) != self.host.address:
            yield (
                f"the answer gives the host's address as {self.host.address}, and silo.yaml keeps {own}. If "
                "the host has moved, change it there and in analyst.yaml"
            )
        for name in self.pinning.trust.institutions():
            if name not in self._names:
                yield (
                    f"{name} is not in the answer, and stays pinned. If it has left, run "
                    f"`reticent pki trust --remove {name}`, and take it out of `peers`"
                )
            elif name not in (self.name, self.host.name, *self.peers, *self._without):
                yield f"{name} is pinned, and not in `peers`, so this site declines jobs that include it"
        if (count := len({self.name, *self.peers})) < (least := least_contributors(self._policy)):
            yield (
                f"{self.site} asks for {least} silos in a job, and with its `peers` there are {count}. Wait "
                "for more members, or lower `min_contributors`"
            )

    def _with_host(self, path: Path) -> SettingsFile:
        """A host that is written already stays, since nobody has vouched for an answer's address."""
        file = SettingsFile.read(path)
        section = file.get("host")
        written = section if isinstance(section, dict) else {}
        if written.get("name", self.host.name) != self.host.name:
            raise InputError(
                f"{path} names the host {written['name']}, and this answer is from {self.host.name}, so "
                "nothing was changed; if that is your host, change `host` there first"
            )
        if "address" in written and "name" in written:
            return file
        route = {key: getattr(self.host, key) for key in Host.model_fields if key not in written}
        self._edits.append(file := file.adding("host", {key: value for key, value in route.items() if value}))
        return file
