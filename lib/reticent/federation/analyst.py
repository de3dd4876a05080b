"""An analyst's calls to the aggregator."""

import time
from collections.abc import Callable

from reticent.digests import digest
from reticent.errors import PolicyError, ProtocolError, RunError, UnavailableError
from reticent.federation.link import aggregator_client
from reticent.federation.phases import UNFINISHED, stage_name
from reticent.identity import Credential, Role, TrustStore
from reticent.identity.statements import LastingSigners, sign, verify
from reticent.progress import JobProgress
from reticent.settings.job import Job
from reticent.settings.service import AnalystConfig
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2 import JobStatus, Stage
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceStub
from reticent.v1.statement_pb2 import Statement, Submission

_TIMEOUT = 20.0
_WATCH_SECONDS = 0.25
_OUTAGE_SECONDS = 120.0


class Analyst:
    """Submits jobs to a consortium's aggregator, and follows them."""

    def __init__(self, config: AnalystConfig) -> None:
        self._credential = Credential(config.pki, Role.ANALYST)
        self._client = aggregator_client(config.host, self._credential, AggregatorServiceStub)

    def submit(self, job: Job, job_id: str) -> JobStatus:
        spec = job.model_dump_json()
        signed = sign(
            self._credential, Statement(job=job_id, submission=Submission(spec_digest=digest(spec.encode())))
        )
        with self._client.stub() as stub:
            request = wire.SubmitJobRequest(spec=spec, id=job_id, submission=signed)
            return stub.SubmitJob(request, timeout=_TIMEOUT).status

    def jobs(self) -> list[JobStatus]:
        with self._client.stub() as stub:
            return list(stub.ListJobs(wire.ListJobsRequest(), timeout=_TIMEOUT).jobs)

    def status(self, job_id: str) -> JobStatus:
        with self._client.stub() as stub:
            return stub.GetJob(wire.GetJobRequest(id=job_id), timeout=_TIMEOUT).status

    def cancel(self, job_id: str) -> JobStatus:
        with self._client.stub() as stub:
            return stub.CancelJob(wire.CancelJobRequest(id=job_id), timeout=_TIMEOUT).status

    def watch(self, job_id: str, show: JobProgress, check: Callable[[], None] = lambda: None) -> JobStatus:
        """Follows a job to its end, across a restart of the aggregator. `check` may raise to stop it."""
        heard = time.monotonic()
        while True:
            check()
            try:
                status, heard = self.status(job_id), time.monotonic()
            except UnavailableError:
                if time.monotonic() - heard > _OUTAGE_SECONDS:
                    raise
            else:
                if status.stage not in UNFINISHED:
                    return status
                _show(status, show)
            time.sleep(_WATCH_SECONDS)


def signed_by_submitter(trust: TrustStore, invitation: JobStatus) -> bool:
    """Whether an analyst of the institution that the aggregator names did submit just this job."""
    try:
        said = verify(LastingSigners(trust), invitation.submission)
    except ProtocolError:
        return False
    expected = invitation.submitter, invitation.id, digest(invitation.spec.encode())
    return (said.author, said.job, said.submission.spec_digest) == expected


def _show(status: JobStatus, show: JobProgress) -> None:
    rounds = Job.model_validate_json(status.spec).rounds
    training = status.stage == Stage.STAGE_TRAINING
    stage = f"round {status.round} of {rounds}" if training else stage_name(status.stage)
    if status.sign_off_round:
        stage = "waiting for sign-off"
    if training and status.attempt > 1:
        stage += f", attempt {status.attempt}"
    show("job", f"{stage} ({status.cause})" if status.cause else stage, len(status.rounds), rounds + 1)
    for silo, activity in sorted(status.activities.items()):
        idle = "encrypted sum" if status.phase > wire.Phase.PHASE_JOIN else "waiting"
        show(silo, activity.stage or idle, activity.percent, 100 if activity.HasField("percent") else None)


def raise_if_undecided(stage: str, cause: str) -> None:
    """For a job that ended with no decision on a model."""
    if stage == "declined":
        raise PolicyError(f"the job was declined. {cause}")
    if stage == "failed":
        raise RunError(f"the job failed. {cause}")
    if stage == "cancelled":
        raise RunError(f"the job was {cause}")
