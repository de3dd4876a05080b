"""Runs the jobs' state machines with a lock, a clock and a disk. No change is shown until it is saved."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

from reticent.digests import digest
from reticent.errors import (
    DiskFullError,
    InputError,
    LapsedSignatureError,
    PolicyError,
    ProtocolError,
    StaleError,
)
from reticent.federation.chunks import Chunk
from reticent.federation.phases import SOFTWARE, UNFINISHED, phase_name, software_name, stage_name
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential
from reticent.identity.statements import verify
from reticent.secagg import MAX_PARTIES
from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2 import JobRecord, JobStatus, Stage, View
from reticent.v1.statement_pb2 import ChunkKind, Signed, Statement
from reticent_aggregator import metrics
from reticent_aggregator.job import RunningJob
from reticent_aggregator.job_queue import JobQueue
from reticent_aggregator.liveness import OBSTACLES
from reticent_aggregator.spool import spool_room
from reticent_aggregator.store import JobStore

log = logging.getLogger(__name__)

MAX_STATEMENT_BYTES = 64 << 10
MAX_QUEUED = 100
_MAX_SUBMISSION_BYTES = 8 << 10
_SUM_BYTES_PER_VALUE = 4.5


class Coordinator:
    """The aggregator's operations. `caller` and `silo` are institutions that the guard authenticated."""

    def __init__(
        self, credential: Credential, store: JobStore, max_values: int, clock: Callable[[], float]
    ) -> None:
        self._trust = credential.trust
        self._host = credential.principal.institution
        self._store = store
        self._max_values = max_values
        self._clock = clock
        self._changed = threading.Condition()
        self._version = 1 + secrets.randbits(48)  # so that none repeats after a restart
        self._running: dict[str, RunningJob] = {}
        self._saved: dict[str, JobRecord] = {}  # what the disk holds of each running job
        self._queue = JobQueue()
        for record in sorted(store.unfinished(), key=lambda one: one.status.stage == Stage.STAGE_QUEUED):
            self._queue.add(record.status.id, set(record.status.invited) - set(record.status.left))
        self._published: object = None
        self._metrics = metrics.JobMetrics(self._host, clock)

    def submit(self, caller: str, job_id: str, spec: str, submission: Signed | None = None) -> JobStatus:
        """The silos check `submission`, since they do not take the aggregator's word for who submitted."""
        if not JOB_ID.fullmatch(job_id):
            raise InputError("a job's id is 32 hex digits")
        job = parse_settings(spec, Job, origin="the job")
        if job.parent is not None and not JOB_ID.fullmatch(job.parent):
            raise InputError(
                "`from` takes the id of a released job here, and not a folder; see `reticent job list`"
            )
        if submission is not None and submission.ByteSize() > _MAX_SUBMISSION_BYTES:
            raise InputError(f"the submitter's signature may have {_MAX_SUBMISSION_BYTES} bytes")
        members = self._trust.institutions()
        invited = sorted(set(job.silos)) or [name for name in members if name != self._host]
        if unknown := sorted(set(invited) - set(members)):
            raise InputError(f"`silos` names {', '.join(unknown)}, and the members are {', '.join(members)}")
        if not 2 <= len(invited) <= MAX_PARTIES:
            raise InputError(f"a job needs 2 to {MAX_PARTIES} silos, and this one would have {len(invited)}")
        status = JobStatus(
            id=job_id,
            spec=job.model_dump_json(),
            submitter=caller,
            invited=invited,
            stage=Stage.STAGE_QUEUED,
            submission=submission,
        )
        with self._up_to_date():
            if (earlier := self._store.find(job_id)) is None:
                if len(self._queue) + len(self._running) >= MAX_QUEUED:
                    raise InputError(f"{MAX_QUEUED} jobs are queued already; wait, or cancel some")
                self._store.add(status)
                self._queue.add(job_id, invited)
            elif (Job.model_validate_json(earlier.status.spec), earlier.status.submitter) != (job, caller):
                raise InputError("another job has this id")
        return self.status(caller, job_id)

    def status(self, caller: str, job_id: str) -> JobStatus:
        with self._up_to_date():
            status = self._view("", job_id).status
        if not self._may_see(caller, status):
            raise PolicyError(f"{caller} has no part in this job")
        return status

    def jobs(self, caller: str) -> list[JobStatus]:
        with self._up_to_date():
            listed = self._store.latest(None if caller == self._host else caller)
            return [self._view("", job_id).status for job_id in listed]

    def cancel(self, caller: str, job_id: str) -> JobStatus:
        with self._up_to_date():
            record = self._store.get(job_id)
            if caller not in (self._host, record.status.submitter):
                raise PolicyError("only the job's submitter and the host may cancel it")
            if (job := self._running.get(job_id)) is not None:
                job.end(Stage.STAGE_CANCELLED, f"cancelled by {caller}")
            elif record.status.stage in UNFINISHED:
                record.status.stage, record.status.cause = Stage.STAGE_CANCELLED, f"cancelled by {caller}"
                self._store.save(record)
                self._queue.remove(job_id)
                metrics.JOBS.labels(stage_name(record.status.stage)).inc()
        return self.status(caller, job_id)

    def poll(self, silo: str, request: wire.PollRequest, wait: float) -> wire.PollResponse:
        with self._changed:
            self._hear(silo, request)
            if request.software != SOFTWARE:
                raise PolicyError(
                    f"{silo} runs {software_name(request.software)}, and the aggregator {SOFTWARE}; all "
                    "members must run one version"
                )
            self._changed.wait_for(lambda: self._version != request.version, wait)
            self._advance()
            job_id = request.job or (job.status.id if (job := self._job_of(silo)) else "")
            view = self._view(silo, job_id) if job_id in self._running or self._store.find(job_id) else None
            invited = view is not None and silo in view.status.invited
            return wire.PollResponse(version=self._version, view=view if invited else None, software=SOFTWARE)

    def post(self, silo: str, signed: Signed) -> None:
        statement = self._verify_sender(silo, signed)
        with self._up_to_date():
            job = self._job_for(silo, statement.job)
            job.post(statement, signed)
            job.traffic.bytes_up += signed.ByteSize()

    def put_chunk(self, silo: str, chunk: Chunk) -> None:
        statement, parts = self._verify_sender(silo, chunk.header), chunk.parts
        header = statement.chunk
        if list(map(digest, parts)) != list(header.part_digests):
            raise ProtocolError("forged or truncated chunk: its bytes are not the ones that were signed")
        size = chunk.header.ByteSize() + sum(map(len, parts))
        metrics.BYTES.labels("up").inc(size)
        with self._changed:
            job = self._job_for(silo, statement.job)
            job.traffic.bytes_up += size
            if header.kind == ChunkKind.CHUNK_KIND_CHECKPOINT:
                job.check_giver(silo, statement.round)
                with _watching_disk(job):
                    job.relay.put(header, parts)
                return
            indices = range(header.index, header.index + len(parts))
            accumulator = job.open_round(silo, statement.round).accumulator(
                silo, statement.attempt, header.kind, indices, self._clock(), sending=True
            )
        with _watching_disk(job):
            accumulator.add(silo, header, parts)

    def get_chunk(self, silo: str, request: wire.GetChunkRequest) -> bytes:
        with self._changed:
            job = self._job_for(silo, request.job)
            if request.kind == ChunkKind.CHUNK_KIND_CHECKPOINT:
                job.check_round(silo, request.round)
                return self._count_download(job, job.relay.get(silo, request.index))
            indices = range(request.index, request.index + 1 + request.following)
            accumulator = job.open_round(silo, request.round).accumulator(
                silo, request.attempt, request.kind, indices, self._clock(), sending=False
            )
        return self._count_download(job, accumulator.read(request.kind, indices))

    def tick(self) -> None:
        with self._changed:
            self._advance()
            self._metrics.update(list(self._running.values()), len(self._queue), self._trust.institutions())

    def _job_of(self, silo: str) -> RunningJob | None:
        return next((job for job in self._running.values() if silo in job.silos), None)

    def _hear(self, silo: str, request: wire.PollRequest) -> None:
        self._metrics.mark_seen(silo)
        if (job := self._job_of(silo)) is None:
            return
        obstacle = OBSTACLES.get(request.obstacle, "")
        if request.software != SOFTWARE:
            obstacle = f"it runs {software_name(request.software)}, and the aggregator {SOFTWARE}"
        skew = request.unix_time - time.time() if request.unix_time else 0.0
        job.liveness.report(silo, obstacle, skew, self._clock())
        job.liveness.note_approval(silo, request.awaits_officer, self._clock())
        percent = min(request.activity.percent, 100) if request.activity.HasField("percent") else None
        job.activities[silo] = wire.Activity(stage=request.activity.stage[:40], percent=percent)

    def _count_download(self, job: RunningJob, data: bytes) -> bytes:
        metrics.BYTES.labels("down").inc(len(data))
        with self._changed:
            job.traffic.bytes_down += len(data)
        return data

    def _may_see(self, caller: str, status: JobStatus) -> bool:
        return caller in (self._host, status.submitter, *status.invited)

    def _verify_sender(self, silo: str, signed: Signed) -> Statement:
        if signed.ByteSize() > MAX_STATEMENT_BYTES:
            raise ProtocolError(f"oversized statement: the limit is {MAX_STATEMENT_BYTES} bytes")
        try:
            statement = verify(self._trust, signed)
        except LapsedSignatureError as error:
            with self._changed:
                if (job := self._job_of(silo)) is not None:
                    job.liveness.note_refusal(silo, str(error), self._clock())
            raise
        if statement.author != silo:
            raise ProtocolError(f"replayed statement: {silo} sent what {statement.author} signed")
        return statement

    def _view(self, silo: str, job_id: str) -> View:
        if (job := self._running.get(job_id)) is not None:
            view = job.view(silo, self._clock())
            job.traffic.bytes_down += sum(signed.ByteSize() for signed in view.board)
            return view
        status = self._store.get(job_id).status
        if awaited := sorted(self._queue.awaited.get(job_id, ())):
            status.waiting_for.extend(awaited)
            status.reasons.update(dict.fromkeys(awaited, "another job comes first"))
            status.cause = f"another job comes first at {', '.join(awaited)}"
        return View(status=status)

    def _job_for(self, silo: str, job_id: str) -> RunningJob:
        """Needs the lock. A chunk takes no transition, so it needs only that the job is as it was saved."""
        if (job := self._running.get(job_id)) is None or silo not in job.status.invited:
            raise StaleError(f"late or replayed message: {silo} has no part in a running job of this id")
        self._save(job)
        job.liveness.mark_seen(silo, self._clock())
        self._metrics.mark_seen(silo)
        return job

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._changed:
            self._advance()
            yield
            self._advance()

    def _advance(self) -> None:
        """Takes and saves the transitions that are due.

        While the disk refuses a change, this raises, and no job moves or is shown.
        """
        for job in list(self._running.values()):
            self._advance_job(job)
        while self._queue:
            running = self._running.values()
            busy = {silo for job in running for silo in job.silos}
            due = self._queue.next_due(
                busy, {silo for job in running if job.cause or job.awaits_officer for silo in job.silos}
            )
            if due is None:
                break
            self._advance_job(self._start(self._store.get(due)))
        self._wake_polls()

    def _start(self, record: JobRecord) -> RunningJob:
        """Takes a job up, for the first time or after a restart."""
        job_id, saved = record.status.id, deepcopy(record)
        most = min(self._max_values, int(spool_room(self._store.folder) / _SUM_BYTES_PER_VALUE))
        job = RunningJob(record, self._trust, most, self._store.folder, self._clock())
        if (submitter := job.status.submitter) not in self._trust.institutions():
            job.end(Stage.STAGE_CANCELLED, f"its submitter, {submitter}, is no longer a member")
        self._running[job_id], self._saved[job_id] = job, saved
        self._queue.remove(job_id)
        self._metrics.job_started(job_id)
        return job

    def _advance_job(self, job: RunningJob) -> None:
        self._save(job)
        if not job.over:
            job.advance(self._clock())
            self._save(job)
        if job.over:
            del self._running[job.status.id], self._saved[job.status.id]

    def _save(self, job: RunningJob) -> None:
        if job.record == (saved := self._saved[job.status.id]):
            return
        self._store.save(job.record)
        old, new = saved.status, job.status
        self._store.log_changes(self._host, saved, job.record)
        if (old.stage, old.round, old.attempt, old.phase) != (new.stage, new.round, new.attempt, new.phase):
            self._metrics.job_moved(old, new)
            where = f", round {new.round}, attempt {new.attempt}, {phase_name(new.phase)}"
            log.info("job %s: %s%s", new.id, stage_name(new.stage), where if new.phase else "")
        self._saved[new.id] = deepcopy(job.record)

    def _wake_polls(self) -> None:
        """Ends the waiting polls when a silo might have something new to do."""
        published = []
        for job in self._running.values():
            status, relay = job.status, job.relay
            pending = [(one.key, relay.is_complete(one)) for one in relay.pending.values()]
            position = status.id, status.stage, status.round, status.attempt, status.phase
            published.append((*position, status.reseeded, status.sign_off_round, pending))
        if published != self._published:
            self._published = published
            self._version += 1
            self._changed.notify_all()


@contextmanager
def _watching_disk(job: RunningJob) -> Iterator[None]:
    try:
        yield
    except DiskFullError:
        job.disk_full = True
        raise DiskFullError("its disk is full") from None
    job.disk_full = False
