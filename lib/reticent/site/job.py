"""One job at one site, alone or federated: prepare it, train a round, and have the candidate audited."""

import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from reticent.audit import Audit
from reticent.audit.interim import Claim, InterimAudit
from reticent.audit.probes import Probes
from reticent.errors import PolicyError
from reticent.evaluation.result import Utility
from reticent.federation.journal import Checkpoint, Journal, Weights
from reticent.inference import Inference
from reticent.models.manifest import ADAPTER_FORMAT
from reticent.privacy.budget import LedgerEntry
from reticent.progress import Progress, silent
from reticent.records import Prepared, Record
from reticent.records.repeats import cap_repeats
from reticent.release.decision import is_audited
from reticent.release.evidence import model_digest
from reticent.report.model import DataReport
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.account import Keep, LedgerAccount
from reticent.site.admission import admit_job, population_of
from reticent.site.forgetting import NO_CONSENT, note_names, record_subjects
from reticent.site.job_folder import JobFolder
from reticent.site.outcome import Outcome
from reticent.site.parent import Parent, go_on_from, inherit, unseen
from reticent.site.plan import Inheritance, Plan, at_this_site, make_plan
from reticent.site.plan_upgrade import from_records
from reticent.site.state import SiteState, Sketch, sketch
from reticent.site.trainers import open_trainer
from reticent.site.usefulness import AnswerScorer
from reticent.storage.files import full_disk_errors, private_folder, sync
from reticent.training.omissions import warn_of, warn_of_masks
from reticent.training.steps import ObserveStep, StepLog, StepReport, unobserved
from reticent.training.trainer import TrainingStats, TriesStep
from reticent.v1.statement_pb2 import Candidate, Signed

log = logging.getLogger(__name__)


class AskAuditor(Protocol):
    """Gets a signed verdict on a candidate, from the auditor service or from an auditor in this process."""

    def __call__(
        self, candidate: Candidate, probes: Probes, inference: Inference, *, interim: InterimAudit
    ) -> tuple[Signed, Audit]: ...


class SiteJob:
    """The only code that trains on a site's records, or shows a candidate to its auditor."""

    def __init__(
        self,
        job: Job,
        policy: SitePolicy,
        site: SiteState,
        folder: JobFolder,
        journal: Journal,
        silos: int = 1,
        observe: Callable[[TrainingStats], None] = lambda _: None,
        observe_step: ObserveStep = unobserved,
        progress: Progress = silent,
        parent: Parent | None = None,
        parent_plan: Path | None = None,
    ) -> None:
        """Prepares the job, or takes it up where it stopped. No round has fewer than `silos`.

        A job with `from` needs its `parent`, and where this site would have kept its plan for that one.
        """
        assert (job.parent is None) == (parent is None)
        dataset = admit_job(policy, job)
        _require_ledger(site, folder.job, journal)
        job = at_this_site(job, policy, silos)
        self._job, self._site, self._folder, self._journal = job, site, folder, journal
        self.audits_every_round, self._observe = policy.audit.every_round, observe
        self._observe_step, plan = observe_step, Plan.read(folder.plan)
        version = ADAPTER_FORMAT if plan is None else plan.adapter_format
        self._trainer = open_trainer(job, index=dataset.index, adapter_format=version)
        if parent is not None:
            go_on_from(parent, self._trainer)
        self.initial = self._trainer.weights()
        with full_disk_errors(folder.root):
            if plan is None:
                if (entry := site.ledger.entry(folder.job, site.name)) and entry.charged:
                    raise PolicyError(
                        "the site has trained for this job and has since lost its canaries, as in a restore, "
                        "so no audit could be trusted; submit a new job"
                    )
                private_folder(folder.records)  # from now on, whoever forgets a person waits for this job
                inherited = inherit(parent, parent_plan, policy, site) if parent else Inheritance()
                sources = dataset, site.holdout_key(), folder.records, site.subjects.forgotten.read()
                plan = make_plan(job, self._trainer, policy, *sources, inherited)
                plan.write(folder.plan)
            if plan.base != self._trainer.identity:
                raise PolicyError(
                    f"{job.model} has changed since this job began; restore it, or submit a new job"
                )
            if parent and plan.lineage[-1].model_digest != parent.release.candidate.model_digest:
                raise PolicyError(
                    "the release that this job goes on from has been replaced; submit a new job"
                )
            prepared = self._prepared = Prepared.open(folder.records)
            record_subjects(site, folder.job, prepared, plan)
            self._require_consent()
            self._controls = prepared.held_out
            if parent is not None:
                self._controls = unseen(prepared.held_out, parent.release.job, plan.probes.earlier, site)
            if plan.probes.people is None:
                probes = from_records(plan.probes, job, policy, prepared.train, prepared.held_out)
                plan = plan.model_copy(
                    update={"format": Plan.model_fields["format"].default, "probes": probes}
                )
                plan.write(folder.plan)
            self.plan = plan
            unit = job.privacy.unit if job.privacy else None
            self._capped = (
                cap_repeats(prepared.train, plan.probes.repeats, unit, job.task) if plan.cap_repeats else None
            )
            self._examples = self._encode("train", chain(self._capped or prepared.train, plan.probes.planted))
            warn_of(self._examples.omissions, len(prepared.train), self._examples.longest)
            if self._capped:
                warn_of_masks(self._capped.masked_words, self._capped.words)
            stops_early = job.defences.early_stopping is not None
            self._validation = self._encode("validation", self._prepared.validation) if stops_early else None
        name, population = population_of(policy, dataset, job)
        entry = LedgerEntry(folder.job, site.name, job.name, name, plan.mechanism, job.rounds)
        self._account = LedgerAccount(site, entry, population, folder.updates)
        if (held := journal.checkpoint()) is None:
            held = journal.advance(self.initial, 0, parent.contributors if parent else ())
        # Before the site accepts the job, so that no site is charged for a round that cannot run.
        if plan.mechanism and held.round < job.rounds and isinstance(self._trainer, TriesStep):
            self._trainer.try_step(plan.mechanism, folder.scratch / "trial", progress)

    def train(self, start: Checkpoint, progress: Progress, keep: Keep = lambda _: None) -> Weights:
        """The update: how far one round on this site's records moves the weights."""
        number = start.round + 1
        if number > self._job.rounds:
            raise PolicyError(f"the site accepted {self._job.rounds} rounds, and was asked for more")
        self._require_consent()
        return self._account.charge_and_train(start, partial(self._train, start, number, progress), keep)

    def _train(self, start: Checkpoint, number: int, progress: Progress) -> Weights:
        before = self._journal.weights(start)
        self._trainer.load(before)
        log_step, checkpoints = StepLog(), self._folder.checkpoints / start.digest.hex()
        for earlier in set(self._folder.checkpoints.glob("*")) - {checkpoints}:
            shutil.rmtree(earlier)

        def observe(report: StepReport) -> None:
            log_step(report)
            self._observe_step(report)

        stats = self._trainer.train(
            self._examples,
            number,
            progress,
            mechanism=self.plan.mechanism,
            validation=self._validation,
            observe=observe,
            checkpoints=checkpoints,
        )
        log.info("job %s: trained round %d", self._folder.job, number)
        self._observe(stats)
        return self._trainer.weights() - before

    def audits(self, number: int) -> bool:
        """Whether this round's model goes to the auditor: for the job's sake, or by the site's own policy."""
        return is_audited(self._job, number) or (number > 0 and self.audits_every_round)

    def audit(self, model: Checkpoint, ask: AskAuditor, progress: Progress, passed: int = 0) -> Outcome:
        """Has a round's model audited, once. Of earlier candidates, only round `passed`'s is kept."""
        job, folder = self._job, self._folder
        if not self.audits(model.round):
            raise PolicyError(f"the site accepted {job.rounds} rounds, and was asked to audit earlier")
        if (outcome := Outcome.read(folder.outcome(model.round))) is not None:
            return outcome
        self._require_consent()
        self._trainer.load(self._journal.weights(model))
        privacy = self._account.guarantee(job.privacy.delta) if job.privacy else None
        claim = Claim(epsilon=privacy.epsilon, delta=privacy.delta) if privacy else None
        interim = InterimAudit(
            round=model.round,
            rounds=job.rounds,
            may_stop=job.stop_on_leak,
            in_order=job.fall_back,
            claim=claim,
        )
        with full_disk_errors(folder.root):
            candidate = self._save_candidate(model, passed)
            earlier = self._site.attempts.begin(folder.job, self._sketch)
            verdict, audit = ask(candidate, self.plan.probes, self._trainer.inference(), interim=interim)
            note_names(self._site, folder.job, audit, self.plan.probes)
            outcome = Outcome(
                round=model.round,
                candidate=candidate.SerializeToString(),
                verdict=verdict.SerializeToString(),
                audit=audit,
                base_model=asdict(self.plan.base),
                utility=self._utility(progress),
                data=self._data(),
                privacy=privacy,
                earlier_withheld=earlier,
                max_length=self._trainer.max_length,
                interim=interim,
                lineage=self.plan.lineage,
            )
            private_folder(folder.outcomes)
            outcome.write(folder.outcome(model.round))
        return outcome

    def _require_consent(self) -> None:
        if self._site.subjects.holds_forgotten(self._folder.job):
            raise PolicyError(NO_CONSENT)

    @cached_property
    def _answers(self) -> AnswerScorer:
        return AnswerScorer(self._trainer, self._controls, self.plan.long_records)

    @cached_property
    def _sketch(self) -> Sketch:
        return sketch(chain(self._prepared.train, self._prepared.held_out), self._site.holdout_key())

    def _save_candidate(self, model: Checkpoint, passed: int) -> Candidate:
        base, folder, target = self.plan.base, self._folder, self._folder.candidate(model.round)
        for earlier in private_folder(folder.candidates).iterdir():
            if earlier == target or earlier != folder.candidate(passed):
                shutil.rmtree(earlier)
        self._trainer.save(target)
        for path in (*target.iterdir(), target, folder.candidates):
            sync(path)
        return Candidate(
            model_digest=model_digest(target),
            base_model=base.name,
            base_revision=base.revision,
            base_digest=base.weights_digest,
            tokenizer_digest=base.tokenizer_digest,
            contributors=model.contributors,
        )

    def _utility(self, progress: Progress) -> Utility | None:
        utility = self._trainer.utility(self._encode("held-out", self._controls), progress)
        if utility is None or not self._job.spec.is_chat:
            return utility
        return utility.model_copy(
            update={"rouge_l": self._answers.score(self._trainer.inference(), progress)}
        )

    def _encode(self, side: str, records: Iterable[Record]) -> Any:
        return self._trainer.encode(records, self.plan.long_records, self._folder.scratch / side)

    def _data(self) -> DataReport:
        return DataReport(
            declared_size=self.plan.declared_size,
            training_records=len(self._prepared.train),
            held_out_records=len(self._prepared.held_out),
            duplicates=self._prepared.duplicates,
            split_records=self._examples.split_records,
            truncated_records=self._examples.truncated_records,
            words=self._capped.words if self._capped else None,
            masked_words=self._capped.masked_words if self._capped else None,
            identifiers=self.plan.identifiers,
            deidentified=self.plan.deidentified,
            digest=self.plan.data_digest,
        )


def _require_ledger(site: SiteState, job: str, journal: Journal) -> None:
    """ε is derived from the ledger's charges, so one that lacks some would understate it."""
    if (held := journal.checkpoint()) is None:
        return
    trained = [held.round] * (site.name in held.roster) + [held.round + 1] * bool(journal.update_id())
    paid = all(site.ledger.is_charged(job, site.name, number) for number in trained)
    if not paid or site.ledger.entry(job, site.name) is None:
        raise PolicyError(
            "the site's ledger lacks what this job has spent so far; restore the ledger that it began "
            "with, or submit a new job"
        )
