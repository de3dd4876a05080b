"""What the aggregator tells Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

from reticent.rounds.phases import STATEMENT_OF, UNFINISHED, phase_name, stage_name
from reticent.v1.aggregator_pb2 import JobStatus

BYTES = Counter("reticent_chunk_bytes", "Bytes of ciphertexts, shares and checkpoints", ["direction"])
JOBS = Counter("reticent_jobs_finished", "Jobs that ended, by outcome", ["outcome"])
ROUND = Gauge("reticent_round", "The running job's round; 0 with none")
PHASE = Gauge("reticent_round_phase", "1 for the phase that the round is in", ["phase"])
ROUND_SECONDS = Histogram(
    "reticent_round_seconds", "From a round's start to its commit", buckets=[4.0**n for n in range(9)]
)


def observe(old: JobStatus, new: JobStatus) -> None:
    ROUND.set(new.round if new.phase else 0)
    for phase in STATEMENT_OF:
        PHASE.labels(phase_name(phase)).set(phase == new.phase)
    if old.id and len(new.rounds) > len(old.rounds):
        ROUND_SECONDS.observe(new.rounds[-1].seconds)
    if new.stage not in UNFINISHED:
        JOBS.labels(stage_name(new.stage)).inc()
