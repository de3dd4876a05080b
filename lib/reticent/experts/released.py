"""An expert from a run's folder, on the evidence of its auditors. It needs no torch."""

from pathlib import Path

from reticent.errors import InputError
from reticent.experts.answers import Provenance
from reticent.identity import Trust
from reticent.release import check_release
from reticent.tables.expert import Expert


def open_expert(
    run: Path, trust: Trust | None = None, *, allow_unenforced: bool = False
) -> tuple[Expert, Provenance]:
    """`trust` is as `check_release` takes it."""
    release = check_release(run, trust, allow_unenforced=allow_unenforced)
    expert = Expert.read(release.folder)
    privacy = expert.card.privacy
    return expert, Provenance(
        name=expert.schema.name,
        model_digest=release.candidate.model_digest,
        epsilon=privacy.epsilon if privacy else None,
        delta=privacy.delta if privacy else None,
        contributors=tuple(release.candidate.contributors),
        unenforced=release.decision == "unenforced",
        unit=privacy.unit if privacy else None,
    )


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run's, or else those of its own folders that are."""
    if (folder / "verdicts.json").exists():
        return [folder]
    if runs := sorted(path.parent for path in folder.glob("*/verdicts.json")):
        return runs
    raise InputError(f"{folder} holds no expert; name the folder of `reticent expert train`, or one of such")
