"""The end of a federated job at this silo: the verdict that it sends, its officer's sign-off, and the run."""

import logging

from reticent.errors import InputError, ProtocolError, UnavailableError
from reticent.identity.statements import has_lapsed, is_early
from reticent.progress import silent
from reticent.release.decision import decide
from reticent.release.withdrawal import show_in_report
from reticent.report.files import render_page
from reticent.report.model import Held, RoundReport
from reticent.settings.policy import SitePolicy
from reticent.site.job_folder import JobFolder
from reticent.site.outcome import Ending, Outcome, conclude, make_report
from reticent.site.plan import Plan
from reticent.storage.files import private_folder, write_atomic
from reticent.v1.aggregator_pb2 import JobStatus, Stage
from reticent.v1.statement_pb2 import Finding, Statement
from reticent_silo.invitation import job_of
from reticent_silo.review import DRAFT
from reticent_silo.silo import Silo

log = logging.getLogger(__name__)

_DECIDED = (Stage.STAGE_RELEASED, Stage.STAGE_WITHHELD, Stage.STAGE_UNENFORCED)
_MAY_RELEASE = (Stage.STAGE_AUDITING, Stage.STAGE_RELEASED, Stage.STAGE_UNENFORCED)


class JobEnding:
    """The only code that lets a verdict leave the site."""

    def __init__(self, silo: Silo, invitation: JobStatus, folder: JobFolder) -> None:
        self._silo, self._invitation, self._folder = silo, invitation, folder
        self._id, self._out = invitation.id, silo.stores.runs / invitation.id
        self._asked = ""  # the digest of the model whose draft has been written

    def send_verdict(self, outcome: Outcome) -> None:
        held = self._held(outcome, self._silo.present_policy())
        self._silo.link.post(outcome.to_send(held, self._silo.credential))

    def await_sign_off(self, status: JobStatus) -> None:
        """Asks the officer, and sends the verdict once they have answered."""
        silo, path = self._silo, self._folder.outcome(status.sign_off_round)
        if silo.name not in status.waiting_for:
            silo.stores.jobs.note_awaited(self._id, None)
            return
        if (outcome := Outcome.read(path)) is None:
            raise ProtocolError("a sign-off was asked for on a round that this site has not audited")
        model = outcome.statement.verdict.candidate.model_digest
        if self._held(outcome, silo.present_policy()) == "sign_off":
            if self._asked != model:
                draft = make_report(self._ending(outcome, status), as_signed_off=True)
                write_atomic(private_folder(self._out) / DRAFT, render_page(draft, draft=True).encode())
                silo.stores.jobs.note_awaited(self._id, "sign-off", model)
                log.info("job %s: its model waits for an officer's sign-off", self._id)
                self._asked = model
            return
        if has_lapsed(silo.credential.trust, outcome.signed):
            (outcome := self._signed_again(outcome)).write(path)
        self.send_verdict(outcome)

    def conclude(self, status: JobStatus) -> None:
        """Writes the run's folder, if the job came to a decision. Safe to repeat."""
        silo = self._silo
        if (self._out / "report.json").exists():
            return
        self._note_release_elsewhere(status)
        if status.stage not in _DECIDED:
            return
        outcome = Outcome.read(
            self._folder.outcome(status.sign_off_round or status.passed_round or status.round - 1)
        )
        if outcome is None:
            return
        for name, verdict in status.verdicts.items():
            if is_early(silo.credential.trust, verdict):
                raise UnavailableError(f"the verdict of {name} is not valid yet by the clock here; set it")
        report = conclude(self._ending(outcome, status), self._out)
        show_in_report(self._out)
        log.info("job %s: %s", self._id, report.verdict)
        silo.try_record("concluded", job=self._id, verdict=report.verdict, model=report.model_digest)

    def _held(self, outcome: Outcome, policy: SitePolicy) -> Held | None:
        jobs, model = self._silo.stores.jobs, outcome.statement.verdict.candidate.model_digest
        signed_off = jobs.has_decided(self._id, "signed off", model) and not jobs.refusal(self._id)
        return outcome.held(policy, signed_off=signed_off)

    def _ending(self, outcome: Outcome, status: JobStatus) -> Ending:
        """A verdict that has left stands, whatever the policy now says. The aggregator cannot forge one."""
        silo, policy = self._silo, self._silo.present_policy()
        sent = status.verdicts.get(silo.name)
        own = outcome.to_send(
            None if sent == outcome.signed else self._held(outcome, policy), silo.credential
        )
        if sent and Statement.FromString(sent.body).verdict.finding == Finding.FINDING_HELD:
            own = sent  # a sign-off that came too late must not release the model here alone
        return Ending(
            outcome=outcome,
            site=silo.stores.site,
            trust=silo.credential.trust,
            policy=policy,
            job=job_of(self._invitation),
            folder=self._folder,
            verdicts=[own, *(status.verdicts[name] for name in sorted(status.verdicts) if name != silo.name)],
            rounds=[
                RoundReport(
                    round=one.round, silos=list(one.silos), seconds=one.seconds, bytes_sent=one.bytes_up
                )
                for one in status.rounds
            ],
            declined=status.left,
            submitter=self._invitation.submitter,
            decisions=silo.stores.jobs.decisions(self._id),
        )

    def _signed_again(self, outcome: Outcome) -> Outcome:
        plan = Plan.read(self._folder.plan)
        assert plan is not None
        if outcome.interim is None:
            raise InputError("the verdict's certificate has lapsed, and an earlier version asked for it")
        candidate = outcome.statement.verdict.candidate
        verdict, _ = self._silo.auditor.ask(
            self._id, silent, candidate, plan.probes, None, interim=outcome.interim
        )
        return outcome.model_copy(update={"verdict": verdict.SerializeToString()})

    def _note_release_elsewhere(self, status: JobStatus) -> None:
        """Once the site's pass has left, its people may be in the peers' model, whether or not it has one."""
        name = self._silo.name
        if status.stage in _MAY_RELEASE and (own := status.verdicts.get(name)):
            verdict = Statement.FromString(own.body).verdict
            if decide([name], {name: verdict}) != "withheld":
                job, model = job_of(self._invitation), verdict.candidate.model_digest
                self._silo.stores.site.subjects.note_release(self._id, job.name, model)
