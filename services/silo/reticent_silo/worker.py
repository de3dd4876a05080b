"""The silo's one loop: ask the aggregator what is new, and act on it."""

import logging
import threading
from contextlib import suppress

from reticent.errors import (
    AuditorUnavailableError,
    DiskFullError,
    LinkError,
    ReticentError,
    StaleError,
    UnavailableError,
)
from reticent.federation.link import GrpcLink, poll_request
from reticent.federation.phases import UNFINISHED, stage_name
from reticent.monitoring.logs import log_fault
from reticent.storage.state_folder import is_unreconciled
from reticent.v1.aggregator_pb2 import Activity, JobStatus, Obstacle, Phase, PollResponse, RoundSummary, Stage
from reticent_silo import metrics
from reticent_silo.federated_job import FederatedJob
from reticent_silo.silo import Silo

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
_RETRY_SECONDS = 0.5


class Worker:
    """Takes part in one federated job at a time, and takes an unfinished one up again after a restart."""

    def __init__(self, silo: Silo, link: GrpcLink) -> None:
        self._silo = silo
        self._link = link
        self._jobs, self._config = silo.stores.jobs, silo.stores.config
        self._noted = JobStatus()
        self._federated_job: FederatedJob | None = None
        self._resumed = self._held_back = False
        self._version = 0
        self._obstacle = Obstacle.OBSTACLE_UNSPECIFIED

    def run(self, stop: threading.Event) -> None:
        complaint = ""
        while not stop.is_set():
            try:
                self._turn()
                complaint = ""
                continue
            except StaleError:
                stop.wait(0.05)
            except ReticentError as error:
                self._note_obstacle(error)
                if str(error) != complaint:
                    log.warning("%s; trying again", complaint := str(error))
                stop.wait(_RETRY_SECONDS)
            except Exception as error:
                self._note_obstacle(error)
                log_fault(log, error)
                stop.wait(10 * _RETRY_SECONDS)
            self._version = 0

    def _note_obstacle(self, error: Exception) -> None:
        """The next polls say what kind of fault holds this silo up, so that the job can say so."""
        if isinstance(error, AuditorUnavailableError):
            restored = is_unreconciled(self._config.state)
            self._obstacle = Obstacle.OBSTACLE_RESTORED if restored else Obstacle.OBSTACLE_AUDITOR
        elif not isinstance(error, LinkError):
            self._obstacle = (
                Obstacle.OBSTACLE_DISK if isinstance(error, DiskFullError) else Obstacle.OBSTACLE_OTHER
            )

    def _turn(self) -> None:
        if not self._resumed:
            stored = self._jobs.unfinished()
            self._federated_job, self._resumed = (
                FederatedJob(self._silo, stored.invitation) if stored else None,
                True,
            )
        if self._federated_job is not None:
            self._federated_job.obey_site()
        witness = self._silo.witness
        try:
            witness.require()
        except UnavailableError:
            self._held_back = True
            if self._obstacle:
                with suppress(LinkError):
                    self._poll("", 0)
            raise
        if self._held_back:
            self._held_back, self._obstacle = False, Obstacle.OBSTACLE_UNSPECIFIED
        self._act()
        # A task that has only begun again, or a step that needs no auditor, does not show the fault mended.
        task = self._federated_job.task if self._federated_job else None
        unmended = self._obstacle == Obstacle.OBSTACLE_AUDITOR and not witness.in_step
        if not unmended and (task is None or task.has_progressed):
            self._obstacle = Obstacle.OBSTACLE_UNSPECIFIED

    def _act(self) -> None:
        if (federated_job := self._federated_job) is None:
            self._look_for_a_job()
            return
        task = federated_job.task
        if task is not None:
            task.wait(HEARTBEAT_SECONDS)
        activity = None if task is None else task.activity(detailed=self._config.share_progress)
        response = self._poll(federated_job.id, 0 if task else self._version, activity)
        self._version, status = response.version, response.view.status
        if not response.HasField("view"):
            status = JobStatus(stage=Stage.STAGE_FAILED, cause="the aggregator does not know it")
        self._note(federated_job.id, status)
        if status.stage not in UNFINISHED or self._silo.name in status.left:
            self._finish(federated_job, status)
        else:
            federated_job.obey_site()  # the poll may have taken a while
            federated_job.step(response.view)

    def activity(self) -> Activity | None:
        """What the silo is doing now, for its own console."""
        task = job.task if (job := self._federated_job) else None
        return task.activity(detailed=True) if task else None

    def _note(self, job: str, status: JobStatus) -> None:
        """Keeps what an officer sees of a job. Its phases change too often to be worth a write."""
        brief = JobStatus(
            id=job,
            stage=status.stage,
            cause=status.cause[:2000],
            left=status.left,
            sign_off_round=status.sign_off_round,
            rounds=[RoundSummary(round=one.round) for one in status.rounds],
            waiting_for=() if status.phase > Phase.PHASE_JOIN else status.waiting_for,
        )
        if brief != self._noted:
            with suppress(UnavailableError):  # a full disk must not keep the job from ending
                self._jobs.note_status(job, brief)
                self._noted = brief

    def _poll(self, job: str, version: int, activity: Activity | None = None) -> PollResponse:
        response, waits = None, bool(self._federated_job and self._federated_job.awaits_approval)
        try:
            return (response := self._link.poll(poll_request(job, version, activity, self._obstacle, waits)))
        finally:
            metrics.REACHABLE.set(response is not None)

    def _look_for_a_job(self) -> None:
        response = self._poll("", self._version)
        self._version, status = response.version, response.view.status
        if self._silo.name in status.invited and self._jobs.find(status.id) is None:
            invitation = JobStatus(
                id=status.id,
                spec=status.spec,
                submitter=status.submitter,
                invited=status.invited,
                submission=status.submission,
            )
            federated_job = FederatedJob(self._silo, invitation)
            self._jobs.add(invitation)
            self._federated_job, self._version = federated_job, 0

    def _finish(self, federated_job: FederatedJob, status: JobStatus) -> None:
        federated_job.finish(status)
        self._jobs.finish(federated_job.id)
        metrics.JOBS.labels(
            metrics.LEFT if self._silo.name in status.left else stage_name(status.stage)
        ).inc()
        log.info(
            "job %s: over for this silo (%s) %s", federated_job.id, stage_name(status.stage), status.cause
        )
        self._federated_job, self._resumed = None, False
