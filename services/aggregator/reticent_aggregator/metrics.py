"""What the aggregator tells Prometheus."""

import time
from collections.abc import Callable, Iterable, Sequence

from prometheus_client import Counter, Gauge, Histogram

from reticent.federation.phases import STATEMENT_OF, UNFINISHED, phase_name, stage_name
from reticent.monitoring.metrics import LONG_SECONDS, init_labels, set_one
from reticent.v1.aggregator_pb2 import JobStatus, Stage
from reticent_aggregator.job import RunningJob

PRESENT_SECONDS = 60.0

_PHASES = [*map(phase_name, STATEMENT_OF)]
_STAGES = [stage_name(stage) for stage in UNFINISHED if stage != Stage.STAGE_QUEUED]
_OUTCOMES = [stage_name(stage) for stage in Stage.values() if stage and stage not in UNFINISHED]

BYTES = Counter("reticent_chunk_bytes", "Bytes of ciphertexts, tags and checkpoints", ["direction"])
JOBS = Counter("reticent_jobs_finished", "Jobs that ended, by outcome", ["outcome"])
QUEUED = Gauge("reticent_jobs_queued", "Jobs that wait for silos that another job has")
RUNNING = Gauge("reticent_jobs_running", "Jobs under way; gauges of one job show the oldest")
STAGE = Gauge("reticent_job_stage", "1 for the stage that the running job is in", ["stage"])
PROGRESS = Gauge("reticent_job_progress_seconds", "Unix time of the slowest job's latest stage or round")
STUCK = Gauge("reticent_job_stuck", "1 while any job waits for a silo that it cannot do without")
ROUND = Gauge("reticent_round", "The running job's round; 0 outside training")
PLANNED = Gauge("reticent_rounds_planned", "The rounds that the running job has")
ATTEMPT = Gauge("reticent_round_attempt", "The round's attempt; 0 outside training")
PHASE = Gauge("reticent_round_phase", "1 for the phase that the round is in", ["phase"])
ROUND_SECONDS = Histogram(
    "reticent_round_seconds", "From a round's start to its commit", buckets=LONG_SECONDS
)
PHASE_SECONDS = Histogram(
    "reticent_phase_seconds", "Time in each phase", ["phase"], buckets=[1 / 16, 1 / 4, *LONG_SECONDS]
)
SILOS = Gauge("reticent_silos", "The running job's silos, by state", ["state"])
PRESENT = Gauge("reticent_silo_present", "1 if this member's silo was heard in the last minute", ["silo"])

init_labels(BYTES, ("up", "down"))
init_labels(JOBS, _OUTCOMES)
init_labels(PHASE_SECONDS, _PHASES)


class JobMetrics:
    """Keeps the gauges and histograms up to date. Called under the coordinator's lock."""

    def __init__(self, host: str, clock: Callable[[], float]) -> None:
        self._host, self._clock = host, clock
        self._phase_began: dict[str, float] = {}  # by job
        self._progressed: dict[str, float] = {}
        self._last_seen: dict[str, float] = {}
        self._published: set[str] = set()

    def mark_seen(self, silo: str) -> None:
        self._last_seen[silo] = self._clock()

    def job_started(self, job: str) -> None:
        """A job is taken up, from the queue or after a restart."""
        self._progressed[job] = time.time()

    def job_moved(self, old: JobStatus, new: JobStatus) -> None:
        """A job has entered another stage, round, attempt or phase."""
        now = self._clock()
        if old.phase and new.id in self._phase_began:
            PHASE_SECONDS.labels(phase_name(old.phase)).observe(now - self._phase_began[new.id])
        self._phase_began[new.id] = now
        if (old.stage, old.round) != (new.stage, new.round):
            self._progressed[new.id] = time.time()
        if len(new.rounds) > len(old.rounds):
            ROUND_SECONDS.observe(new.rounds[-1].seconds)
        if new.stage not in UNFINISHED:
            JOBS.labels(stage_name(new.stage)).inc()
            del self._phase_began[new.id], self._progressed[new.id]

    def update(self, running: Sequence[RunningJob], queued: int, members: Iterable[str]) -> None:
        job = running[0] if running else None
        now, status = self._clock(), job.status if job else JobStatus()
        QUEUED.set(queued)
        RUNNING.set(len(running))
        set_one(STAGE, _STAGES, stage_name(status.stage))
        set_one(PHASE, _PHASES, phase_name(status.phase))
        ROUND.set(status.round if status.phase else 0)
        ATTEMPT.set(status.attempt if status.phase else 0)
        PLANNED.set(job.rounds if job else 0)
        STUCK.set(any(one.cause for one in running))
        self._progressed |= {one.status.id: time.time() for one in running if one.awaits_officer}
        PROGRESS.set(min(self._progressed.values(), default=0))
        SILOS.labels("invited").set(len(status.invited))
        SILOS.labels("accepted").set(len(job.members) if job else 0)
        SILOS.labels("present").set(len(job.liveness.present(job.members, now)) if job else 0)
        SILOS.labels("awaited").set(len(job.waiting_for()) if job else 0)
        SILOS.labels("left").set(len(status.left))
        silos = {name for name in members if name != self._host or name in self._last_seen}
        for dropped in self._published - silos:
            PRESENT.remove(dropped)
        for name in silos:
            PRESENT.labels(name).set(
                name in self._last_seen and now - self._last_seen[name] <= PRESENT_SECONDS
            )
        self._published = silos
