"""An expert from a run's folder, on the evidence of its auditors. It needs no torch."""

from pathlib import Path

from reticent.errors import InputError
from reticent.experts.answers import Provenance
from reticent.identity import Trust
from reticent.release.decision import LOCAL
from reticent.release.evidence import check_release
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


def open_to_publish(run: Path, trust: Trust, *, allow_unenforced: bool) -> tuple[Expert, Provenance]:
    """Checks against the pinned roots, unless it was trained alone.

    An institution that trained alone had only its own auditor to satisfy, whose key it could issue anyway.
    So the silo that publishes it vouches for that verdict, as its root would.
    """
    opened = open_expert(run, allow_unenforced=allow_unenforced)
    if opened[1].contributors == (LOCAL,):
        return opened
    return open_expert(run, trust, allow_unenforced=allow_unenforced)


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run's, or else those of its own folders that are."""
    if (folder / "verdicts.json").exists():
        return [folder]
    if runs := sorted(path.parent for path in folder.glob("*/verdicts.json")):
        return runs
    raise InputError(f"{folder} holds no expert; name the folder of `reticent expert train`, or one of such")
