"""An expert from a run's folder, on the evidence of its auditors. It needs no torch."""

from pathlib import Path

from reticent.experts.answers import Provenance
from reticent.identity import TrustStore
from reticent.release.evidence import Release
from reticent.release.loading import load_expert, open_release
from reticent.settings.base import LOCAL
from reticent.tables.expert import Expert


def open_expert(
    run: Path, trust: TrustStore | None = None, *, allow_unenforced: bool = False
) -> tuple[Expert, Provenance]:
    """`trust` is as `open_release` takes it."""
    return expert_of(open_release(run, trust, allow_unenforced=allow_unenforced))


def expert_of(release: Release) -> tuple[Expert, Provenance]:
    expert = load_expert(release)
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


def open_to_publish(run: Path, trust: TrustStore, *, allow_unenforced: bool) -> tuple[Expert, Provenance]:
    """Checks against the pinned roots, unless it was trained alone.

    An institution that trained alone had only its own auditor to satisfy, whose key it could issue anyway.
    So the silo that publishes it vouches for that verdict, as its root would.
    """
    opened = open_expert(run, allow_unenforced=allow_unenforced)
    if opened[1].contributors == (LOCAL,):
        return opened
    return open_expert(run, trust, allow_unenforced=allow_unenforced)
