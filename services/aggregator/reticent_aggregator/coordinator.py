"""Runs the job's state machine with a lock, a clock and a disk. No change is shown until it is saved."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice

from reticent.digests import digest
from reticent.errors import InputError, PolicyError, ProtocolError, StaleError
from reticent.federation.chunks import Chunk
from reticent.federation.phases import UNFINISHED, phase_name, stage_name
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential
from reticent.identity.statements import verify
from reticent.secagg import KEY_SHARE_BYTES, MAX_PARTIES
from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2 import JobRecord, JobStatus, Stage, View
from reticent.v1.statement_pb2 import ChunkKind, Signed, Statement
from reticent_aggregator import metrics
from reticent_aggregator.job import RunningJob
from reticent_aggregator.store import JobStore

log = logging.getLogger(__name__)

MAX_STATEMENT_BYTES = 2 * KEY_SHARE_BYTES
MAX_QUEUED = 100
MAX_LISTED = 200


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
        self._job: RunningJob | None = None
        self._saved = JobRecord()
        self._published: object = None
        self._metrics = metrics.JobMetrics(self._host, clock)

    def submit(self, caller: str, job_id: str, spec: str) -> JobStatus:
        if not JOB_ID.fullmatch(job_id):
            raise InputError("a job's id is 32 hex digits")
        job = parse_settings(spec, Job, origin="the job")
        members = self._trust.institutions()
        invited = sorted(set(job.silos)) or [name for name in members if name != self._host]
        if unknown := sorted(set(invited) - set(members)):
            raise InputError(f"`silos` names {', '.join(unknown)}, and the members are {', '.join(members)}")
        if not 2 <= len(invited) <= MAX_PARTIES:
            raise InputError(f"a job needs 2 to {MAX_PARTIES} silos, and this one would have {len(invited)}")
        status = JobStatus(
            id=job_id, spec=job.model_dump_json(), submitter=caller, invited=invited, stage=Stage.STAGE_QUEUED
        )
        with self._up_to_date():
            if (earlier := self._store.find(job_id)) is None:
                if self._store.count_unfinished() >= MAX_QUEUED:
                    raise InputError(f"{MAX_QUEUED} jobs are queued already; wait, or cancel some")
                self._store.save(JobRecord(status=status))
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
            statuses = (record.status for record in self._store.newest_first())
            return list(islice((one for one in statuses if self._may_see(caller, one)), MAX_LISTED))[::-1]

    def cancel(self, caller: str, job_id: str) -> JobStatus:
        with self._up_to_date() as job:
            record = self._store.get(job_id)
            if caller not in (self._host, record.status.submitter):
                raise PolicyError("only the job's submitter and the host may cancel it")
            if job is not None and job.status.id == job_id:
                job.end(Stage.STAGE_CANCELLED, f"cancelled by {caller}")
            elif record.status.stage in UNFINISHED:
                record.status.stage, record.status.cause = Stage.STAGE_CANCELLED, f"cancelled by {caller}"
                self._store.save(record)
                metrics.JOBS.labels(stage_name(record.status.stage)).inc()
        return self.status(caller, job_id)

    def poll(self, silo: str, request: wire.PollRequest, wait: float) -> wire.PollResponse:
        with self._changed:
            self._metrics.mark_seen(silo)
            if (job := self._job) is not None and silo in job.status.invited:
                job.liveness.mark_seen(silo, self._clock())
                activity = request.activity
                percent = min(activity.percent, 100) if activity.HasField("percent") else None
                job.activities[silo] = wire.Activity(stage=activity.stage[:40], percent=percent)
            self._changed.wait_for(lambda: self._version != request.version, wait)
            self._advance()
            job_id = request.job or (self._job.status.id if self._job else "")
            running = self._job is not None and self._job.status.id == job_id
            view = self._view(silo, job_id) if running or self._store.find(job_id) else None
            invited = view is not None and silo in view.status.invited
            return wire.PollResponse(version=self._version, view=view if invited else None)

    def post(self, silo: str, signed: Signed) -> None:
        statement = self._verify_sender(silo, signed)
        with self._running(silo, statement.job) as job:
            job.post(statement, signed)
            job.traffic.bytes_up += signed.ByteSize()

    def put_chunk(self, silo: str, chunk: Chunk) -> None:
        statement, parts = self._verify_sender(silo, chunk.header), chunk.parts
        if list(map(digest, parts)) != list(statement.chunk.part_digests):
            raise ProtocolError("forged or truncated chunk: its bytes are not the ones that were signed")
        size = chunk.header.ByteSize() + sum(map(len, parts))
        metrics.BYTES.labels("up").inc(size)
        with self._running(silo, statement.job) as job:
            job.traffic.bytes_up += size
            if statement.chunk.kind == ChunkKind.CHUNK_KIND_CHECKPOINT:
                job.check_giver(silo, statement.round)
                job.relay.put(statement.chunk, parts)
                return
            accumulator = job.open_round(silo, statement.round).accumulator(
                silo, statement.attempt, statement.chunk.kind, sending=True
            )
        accumulator.add(silo, statement.chunk, parts)

    def get_chunk(self, silo: str, request: wire.GetChunkRequest) -> bytes:
        with self._running(silo, request.job) as job:
            if request.kind == ChunkKind.CHUNK_KIND_CHECKPOINT:
                job.check_round(silo, request.round)
                return self._count_download(job, job.relay.get(silo, request.index))
            accumulator = job.open_round(silo, request.round).accumulator(
                silo, request.attempt, request.kind, sending=False
            )
        return self._count_download(job, accumulator.read(request.kind, request.index))

    def tick(self) -> None:
        with self._changed:
            self._advance()
            self._metrics.update(self._job, self._store.count_unfinished(), self._trust.institutions())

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
        statement = verify(self._trust, signed)
        if statement.author != silo:
            raise ProtocolError(f"replayed statement: {silo} sent what {statement.author} signed")
        return statement

    def _view(self, silo: str, job_id: str) -> View:
        if self._job is None or self._job.status.id != job_id:
            return View(status=self._store.get(job_id).status)
        view = self._job.view(silo, self._clock())
        self._job.traffic.bytes_down += sum(signed.ByteSize() for signed in view.board)
        return view

    @contextmanager
    def _running(self, silo: str, job_id: str) -> Iterator[RunningJob]:
        with self._up_to_date() as job:
            if job is None or job.status.id != job_id or silo not in job.status.invited:
                raise StaleError(f"late or replayed message: {silo} has no part in a running job of this id")
            job.liveness.mark_seen(silo, self._clock())
            self._metrics.mark_seen(silo)
            yield job

    @contextmanager
    def _up_to_date(self) -> Iterator[RunningJob | None]:
        with self._changed:
            self._advance()
            yield self._job
            self._advance()

    def _advance(self) -> None:
        """Takes and saves the transitions that are due.

        While the disk refuses a change, this raises, and the job neither moves nor is shown.
        """
        while True:
            if self._job is None:
                queue = self._store.unfinished()
                if not queue:
                    break
                self._saved = deepcopy(queue[0])
                self._metrics.job_started()
                self._job = RunningJob(queue[0], self._trust, self._max_values, self._clock())
                if (submitter := self._job.status.submitter) not in self._trust.institutions():
                    self._job.end(Stage.STAGE_CANCELLED, f"its submitter, {submitter}, is no longer a member")
            self._save(self._job)
            if not self._job.over:
                self._job.advance(self._clock())
                self._save(self._job)
            if not self._job.over:
                break
            self._job = None
        self._wake_polls()

    def _save(self, job: RunningJob) -> None:
        if job.record == self._saved:
            return
        self._store.save(job.record)
        old, new = self._saved.status, job.status
        self._store.log_changes(self._host, self._saved, job.record)
        if (old.stage, old.round, old.attempt, old.phase) != (new.stage, new.round, new.attempt, new.phase):
            self._metrics.job_moved(old, new)
            where = f", round {new.round}, attempt {new.attempt}, {phase_name(new.phase)}"
            log.info("job %s: %s%s", new.id, stage_name(new.stage), where if new.phase else "")
        self._saved = deepcopy(job.record)

    def _wake_polls(self) -> None:
        """Ends the waiting polls when a silo might have something new to do."""
        published = None
        if (job := self._job) is not None:
            status = job.status
            pending = [
                (checkpoint.key, job.relay.is_complete(checkpoint))
                for checkpoint in job.relay.pending.values()
            ]
            published = (status.id, status.stage, status.round, status.attempt, status.phase, pending)
        if published != self._published:
            self._published = published
            self._version += 1
            self._changed.notify_all()
