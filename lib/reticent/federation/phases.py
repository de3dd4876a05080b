"""The phases of one attempt at a round. Each ends when every silo of the roster has made its statement.

Phase     Each silo says                              Having checked
JOIN      its start, its size, fresh X25519 keys      that it has an update for this round
COMMIT    the hashes of its key share and seed part   the roster: pinned peers, enough of them, one start
REVEAL    that part, sealed to each peer              that all have committed
UPLOAD    the hash of its tags; its chunks are sent   each part against its commitment
MANIFEST  the contributors and the sum's digest       the whole sum against every contributor's tags
SHARE     its key share, sealed to its peers          that all signed one manifest; the disclosure is on disk
DECODE    the digest of the new model                 each share against its commitment; the noise's bound
"""

from collections import defaultdict
from collections.abc import Mapping

from reticent.runtime import installed_version
from reticent.v1.aggregator_pb2 import Phase, Stage

# Raise it with any change to what silos and the aggregator say to each other.
PROTOCOL = 3
SOFTWARE = f"Reticent {installed_version()} (protocol {PROTOCOL})"

STATEMENT_OF: dict[Phase.ValueType, str] = {
    Phase.PHASE_JOIN: "join",
    Phase.PHASE_COMMIT: "commit",
    Phase.PHASE_REVEAL: "reveal",
    Phase.PHASE_UPLOAD: "uploaded",
    Phase.PHASE_MANIFEST: "manifest",
    Phase.PHASE_SHARE: "shared",
    Phase.PHASE_DECODE: "decoded",
}
PHASE_OF = {kind: phase for phase, kind in STATEMENT_OF.items()}
AFTER = dict(zip(STATEMENT_OF, list(STATEMENT_OF)[1:], strict=False))
BEFORE = {later: earlier for earlier, later in AFTER.items()}

UNFINISHED = (Stage.STAGE_QUEUED, Stage.STAGE_INVITING, Stage.STAGE_TRAINING, Stage.STAGE_AUDITING)


def software_name(reported: str) -> str:
    """Releases before protocol 2 report none."""
    return reported[:80] or "an earlier version of Reticent (protocol 1)"


def stage_name(stage: Stage.ValueType) -> str:
    return Stage.Name(stage).removeprefix("STAGE_").lower() if stage in Stage.values() else "unknown"


def phase_name(phase: Phase.ValueType) -> str:
    return Phase.Name(phase).removeprefix("PHASE_").lower()


def list_reasons(left: Mapping[str, str]) -> str:
    """Each reason once, after the silos that gave it."""
    silos_by_reason = defaultdict(list)
    for silo, reason in sorted(left.items()):
        silos_by_reason[reason].append(silo)
    return "; ".join(f"{', '.join(silos)}: {reason}" for reason, silos in silos_by_reason.items())
