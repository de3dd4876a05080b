"""This silo's part in one federated job, from the invitation to the run's folder."""

import copy
import logging
from contextlib import suppress
from dataclasses import astuple
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from reticent.digests import digest, digest_of_all
from reticent.errors import (
    DivergenceError,
    InputError,
    PolicyError,
    ProtocolError,
    ReticentError,
    StaleError,
    SumCheckError,
    UnavailableError,
)
from reticent.federation.journal import Checkpoint, Weights
from reticent.federation.pacing import TRANSFER_THREADS
from reticent.federation.participant import Participant
from reticent.federation.terms import Terms
from reticent.identity.statements import has_lapsed, sign
from reticent.monitoring.logs import log_fault
from reticent.progress import Progress
from reticent.release.withdrawal import withdraw
from reticent.report.model import Withdrawal
from reticent.rpc.transport import MAX_MESSAGE_BYTES
from reticent.secagg import Encoding
from reticent.settings.policy import SitePolicy
from reticent.site.admission import least_contributors
from reticent.site.forgetting import NO_CONSENT
from reticent.site.job import SiteJob
from reticent.site.job_folder import JobFolder
from reticent.site.outcome import Outcome
from reticent.storage.files import private_folder, write_atomic
from reticent.v1.aggregator_pb2 import JobStatus, Stage, View
from reticent.v1.statement_pb2 import Leave, Reseed, Statement
from reticent_silo.background_task import BackgroundTask
from reticent_silo.forgetting import delete_kept
from reticent_silo.invitation import admit, job_digest, job_of
from reticent_silo.job_ending import JobEnding
from reticent_silo.metrics import FAILED_CHECKS, observe_round, observe_step
from reticent_silo.recovery import WitnessedJournal
from reticent_silo.review import DRAFT
from reticent_silo.silo import Silo

log = logging.getLogger(__name__)

_NEEDS_SEED = "the site needs a seed of this job's own, and it is too late for that; submit the job again"
_REFUSALS = {"rejected": "its officer rejected it", "left": "its officer took it out of the job"}


class FederatedJob:
    """`invitation` is the job as this silo first saw it. Later views cannot change its terms."""

    def __init__(self, silo: Silo, invitation: JobStatus) -> None:
        self.id = invitation.id
        self.task: BackgroundTask | None = None
        self.awaits_approval = False
        self._silo, self._stores = silo, silo.stores
        self._invitation = invitation
        self._folder = JobFolder(silo.stores.config.state, self.id)
        self._out = silo.stores.runs / self.id
        self._journal = WitnessedJournal(silo.journal, self.id, self._folder.weights, silo.witness)
        self._ending = JobEnding(silo, invitation, self._folder)
        self._ready: tuple[SiteJob, Participant] | None = None
        self._task_round = 0
        self._leaving: Leave | None = None
        self._admitted_by: SitePolicy | None = None
        self._lost_consent = False

    def obey_site(self) -> None:
        """Stops work for an officer's refusal or a forgotten person, whether or not anyone can be told."""
        if self._leaving is None and (refusal := self._stores.jobs.refusal(self.id)):
            if refusal.decision == "left":  # the command may have been cut short
                withdraw(
                    self._out,
                    Withdrawal(institution=self._silo.name, time=refusal.time, reason=refusal.reason),
                )
            self._leave(PolicyError(f"{_REFUSALS[refusal.decision]}: {refusal.reason}"))
        if not self._lost_consent and self._stores.site.subjects.holds_forgotten(self.id):
            if self._leaving is None:
                self._leave(PolicyError(NO_CONSENT))
            self._clear()
            self._lost_consent = True

    def step(self, view: View) -> None:
        if self._leaving is None:
            try:
                self._step(view)
                return
            except (StaleError, UnavailableError):
                raise
            except Exception as error:
                self._leave(error)
        if self._lost_consent:  # the site's pass may have been sent already
            withdraw(
                self._out, Withdrawal(institution=self._silo.name, time=datetime.now(UTC), reason=NO_CONSENT)
            )
        self._silo.link.post(sign(self._silo.credential, Statement(job=self.id, leave=self._leaving)))

    def finish(self, status: JobStatus) -> None:
        """Writes the run's folder if the job came to a decision, then clears up. Safe to repeat."""
        self._stop()
        self._stores.site.ledger.close(self.id, self._silo.name)
        try:
            self._ending.conclude(status)
        except UnavailableError:
            raise
        except ReticentError as error:
            log.error("job %s: nothing is released here, and its files are kept: %s", self.id, error)
            (self._out / DRAFT).unlink(missing_ok=True)
            return
        self._clear()

    def _clear(self) -> None:
        (self._out / DRAFT).unlink(missing_ok=True)
        self._journal.close()
        self._folder.clear(keep_probes=(self._out / "model").exists())
        delete_kept(self._stores, self.id)

    def _leave(self, error: Exception) -> None:
        self._leaving, self.awaits_approval = self._explain(error), False
        self._silo.try_record("declined" if self._leaving.refusal else "left", job=self.id)
        self._stop()

    def _step(self, view: View) -> None:
        status = view.status
        if status.sign_off_round:
            self._stop()  # the wait may be days long, and needs no model in memory
            self._ending.await_sign_off(status)
            return
        if (task := self.task) is not None:
            if task.wait(0):
                self.task = None
                task.raise_error()
            elif self._ready is None:
                return
            elif status.round != self._task_round:
                task.cancel()  # left behind; it must end before the catch-up replaces its starting model
                return
        if status.reseeded and not self._invitation.reseeded:
            self._reseed()
        if self._ready is None:
            if status.stage != Stage.STAGE_QUEUED and (policy := self._policy_to_begin_by(status)):
                self.task = BackgroundTask("preparing", partial(self._prepare, policy))
            return
        site_job, participant = self._ready
        held = participant.act(view)
        if held is None or self.task is not None:
            return
        self._task_round = status.round
        if status.stage == Stage.STAGE_TRAINING:
            self.task = BackgroundTask("training", partial(self._train, site_job, held, status.passed_round))
        elif (outcome := Outcome.read(self._folder.outcome(held.round))) is None:
            self.task = BackgroundTask("auditing", partial(self._audit, site_job, held, status.passed_round))
        elif has_lapsed(self._silo.credential.trust, outcome.signed):
            self._folder.outcome(held.round).unlink()  # the auditor keeps its finding, and signs it again
        else:
            self._ending.send_verdict(outcome)

    def _policy_to_begin_by(self, status: JobStatus) -> SitePolicy | None:
        """None while no record may be read yet. A job that has been prepared was let in before."""
        stores = self._stores
        if self._folder.plan.exists():
            return stores.policy()
        policy = self._silo.present_policy() if self.awaits_approval else stores.policy()
        if policy != self._admitted_by:
            admit(self._invitation, policy, stores)
            self._admitted_by = policy
        if self._needs_seed():
            if status.stage != Stage.STAGE_INVITING:
                raise PolicyError(_NEEDS_SEED)
            self._silo.link.post(sign(self._silo.credential, Statement(job=self.id, reseed=Reseed())))
            return None
        approved = stores.jobs.has_decided(self.id, "approved", job_digest(self._invitation, policy))
        waits = policy.approval.jobs == "manual" and not approved
        stores.jobs.note_awaited(self.id, "approval" if waits else None)
        if waits and not self.awaits_approval:
            log.info("job %s: it waits for an officer's approval", self.id)
        self.awaits_approval = waits
        return None if waits else policy

    def _needs_seed(self) -> bool:
        """From an earlier job's seed, the two sums would differ by little but what the forgotten added."""
        return bool(self._stores.site.subjects.forgotten.read()) and not self._invitation.reseeded

    def _reseed(self) -> None:
        """To a silo this is as if the job had named another seed, so the aggregator's word will do."""
        if (entry := self._stores.site.ledger.entry(self.id, self._silo.name)) and entry.charged:
            raise ProtocolError("the job's seed was changed after this silo had trained")
        self._stop()
        self._journal.close()
        reseeded = copy.deepcopy(self._invitation)
        reseeded.reseeded = True
        self._stores.jobs.replace_invitation(reseeded)
        self._invitation.CopyFrom(reseeded)

    def _prepare(self, policy: SitePolicy, progress: Progress) -> None:
        silo, job, invited = self._silo, job_of(self._invitation), frozenset(self._invitation.invited)
        parent, is_new = admit(self._invitation, policy, self._stores), not self._folder.plan.exists()
        site_job = SiteJob(
            job,
            policy,
            self._stores.site,
            self._folder,
            self._journal,
            policy.min_contributors,
            observe_round,
            observe_step,
            progress,
            parent,
            self._kept_plan(parent.release.job) if parent else None,
        )
        if is_new and self._needs_seed():  # someone was forgotten while the model loaded
            raise PolicyError(_NEEDS_SEED)
        if len(site_job.plan.probes.model_dump_json().encode()) > 0.99 * MAX_MESSAGE_BYTES:
            raise PolicyError(
                "the probes would not fit in one message to the auditor; lower `audit.canaries` or "
                "`audit.people`"
            )
        start = digest(site_job.initial.data)
        origin = digest_of_all(
            start if parent else site_job.plan.base.weights_digest.encode(), str(job.seed).encode()
        )
        self._journal.check_new_job(origin, invited, silo.name, site_job.plan.declared_size)
        agreed = [self._invitation.spec, *sorted(invited), *astuple(site_job.plan.base)]
        if site_job.plan.adapter_format > 1:  # the same weights would be saved as different files
            agreed.append(f"adapter format {site_job.plan.adapter_format}")
        if self._invitation.reseeded:
            agreed.append(f"seed {job.seed}")
        if parent is not None:
            agreed += [parent.release.candidate.model_digest, *parent.contributors]
        terms = Terms(
            job=self.id,
            digest=digest_of_all(start, *(part.encode() for part in agreed)),
            origin=origin,
            members=invited,
            values=site_job.initial.size,
            value_range=job.aggregation.value_range,
            min_contributors=least_contributors(policy),
            declared_size=site_job.plan.declared_size,
            max_share=policy.max_share,
            inherited=parent.contributors if parent else (),
            reseeded=self._invitation.reseeded,
        )
        parts = silo.credential, terms, self._journal, silo.link
        self._ready = site_job, Participant(*parts, TRANSFER_THREADS, self._note_abandoned)
        log.info("job %s: accepted", self.id)
        silo.try_record(
            "accepted",
            job=self.id,
            submitter=self._invitation.submitter,
            invited=",".join(sorted(invited)),
            task=job.task,
            dataset=job.dataset,
            epsilon=f"{job.privacy.epsilon:g}" if job.privacy else None,
        )

    def _kept_plan(self, job: str) -> Path:
        config = self._stores.config
        return (
            self._stores.site.kept_plan(job) if config.simulated_parent else JobFolder(config.state, job).plan
        )

    def _note_abandoned(self, error: ReticentError) -> None:
        log.warning("job %s: this attempt is given up: %s", self.id, error)
        if isinstance(error, SumCheckError):
            FAILED_CHECKS.inc()
            self._silo.try_record("refused a sum", job=self.id)

    def _train(self, site_job: SiteJob, start: Checkpoint, passed: int, progress: Progress) -> None:
        if start.round and site_job.audits_every_round and self._silo.name in start.contributors:
            self._audit(site_job, start, passed, progress)
        site_job.train(start, progress, self._keep)
        self._silo.try_record("trained", job=self.id, round=start.round + 1)

    def _keep(self, update: Weights) -> None:
        try:
            Encoding(job_of(self._invitation).aggregation.value_range, len(self._invitation.invited)).check(
                update
            )
        except InputError as error:
            raise DivergenceError(
                f"training diverged ({error}); lower `training.learning_rate`, "
                "or raise `aggregation.value_range`"
            ) from None
        self._journal.keep_update(update)

    def _audit(self, site_job: SiteJob, model: Checkpoint, passed: int, progress: Progress) -> None:
        site_job.audit(model, partial(self._silo.auditor.ask, self.id, progress), progress, passed)

    def _explain(self, error: Exception) -> Leave:
        """What the consortium is told. Most errors may name the site's files, rows or columns, and stay."""
        cause = str(error) if isinstance(error, ReticentError) else log_fault(log, error)
        log.error("job %s: leaving: %s", self.id, cause)
        with suppress(UnavailableError):
            write_atomic(private_folder(self._out) / "error.txt", cause.encode(errors="replace"))
        if isinstance(error, PolicyError | ProtocolError | DivergenceError):
            return Leave(reason=cause, refusal=isinstance(error, PolicyError))
        if isinstance(error, InputError):
            return Leave(
                reason="the site cannot load the model, its policy or its data; its log says why",
                refusal=True,
            )
        return Leave(reason="a fault at the site; its log says why")

    def _stop(self) -> None:
        if self.task is not None:
            self.task.cancel()
            self.task.wait(None)
        if self._ready is not None:
            self._ready[1].close()
        self.task, self._ready = None, None
