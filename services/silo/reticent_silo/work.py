"""One job at one site: prepare, train a round, have the candidate audited. Alone or federated, it is this."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict
from itertools import chain

from prometheus_client import Counter, Gauge

from reticent.audit import Audit, Probes
from reticent.errors import PolicyError
from reticent.inference import Inference
from reticent.progress import Progress
from reticent.records import Prepared
from reticent.release import model_digest
from reticent.report import DataReport, Utility
from reticent.rounds.journal import Checkpoint, Journal, Weights
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.storage.files import needing_space, sync
from reticent.training.tasks import open_learner
from reticent.v1.statement_pb2 import Candidate, Signed
from reticent_silo.admission import admit_work
from reticent_silo.job_folder import JobFolder
from reticent_silo.outcome import Outcome
from reticent_silo.plan import Plan, make_plan
from reticent_silo.site_state import SiteState

log = logging.getLogger(__name__)
ROUNDS = Counter("reticent_rounds_trained", "Rounds that this silo has trained")
SPEED = Gauge("reticent_training_tokens_per_second", "In the latest round")

AskAuditor = Callable[[Candidate, Probes, Inference], tuple[Signed, Audit]]


class Work:
    def __init__(
        self, job: Job, policy: SitePolicy, site: SiteState, folder: JobFolder, journal: Journal
    ) -> None:
        """Prepares the job, or takes it up where it stopped."""
        dataset = admit_work(policy, job)
        self._job, self._site, self._folder, self._journal = job, site, folder, journal
        self._engine = open_learner(job)
        self.initial = self._engine.weights()
        with needing_space(folder.root):
            plan = Plan.read(folder.plan)
            if plan is None:
                plan = make_plan(job, self._engine, policy, dataset, site.holdout_key(), folder.records)
                plan.write(folder.plan)
            if plan.base != self._engine.identity:
                raise PolicyError(
                    f"{job.model} has changed since this job began; restore it, or submit a new job"
                )
            self.plan = plan
            self._prepared = Prepared.open(folder.records)
            texts = chain(self._prepared.train, plan.probes.planted)
            self._sequences = self._engine.encode(texts, plan.long_records, folder.scratch / "train")
        if journal.checkpoint() is None:
            journal.advance(self.initial, 0)

    def train(self, start: Checkpoint, progress: Progress) -> Weights:
        """The update: how far one round on this site's records moves the weights."""
        number = start.round + 1
        if number > self._job.rounds:
            raise PolicyError(f"the site accepted {self._job.rounds} rounds, and was asked for more")
        self._site.record_training(self._folder.job, number, self.plan.population)
        before = self._journal.weights(start)
        self._engine.load(before)
        stats = self._engine.train(self._sequences, number, progress)
        log.info("job %s: trained round %d", self._folder.job, number)
        ROUNDS.inc()
        SPEED.set(stats.tokens / stats.seconds)
        return self._engine.weights() - before

    def examine(self, final: Checkpoint, ask: AskAuditor, progress: Progress) -> Outcome:
        if final.round != self._job.rounds:
            raise PolicyError(f"the site accepted {self._job.rounds} rounds, and was asked to audit earlier")
        self._engine.load(self._journal.weights(final))
        base, folder = self.plan.base, self._folder
        with needing_space(folder.root):
            shutil.rmtree(folder.candidate, ignore_errors=True)
            self._engine.save(folder.candidate)
            for path in (*folder.candidate.iterdir(), folder.candidate):
                sync(path)
            candidate = Candidate(
                model_digest=model_digest(folder.candidate),
                base_model=base.name,
                base_revision=base.revision,
                base_digest=base.weights_digest,
                tokenizer_digest=base.tokenizer_digest,
                contributors=final.contributors,
            )
            verdict, audit = ask(candidate, self.plan.probes, self._engine.inference())
            outcome = Outcome(
                candidate=candidate.SerializeToString(),
                verdict=verdict.SerializeToString(),
                audit=audit,
                base_model=asdict(base),
                utility=self._utility(progress),
                data=self._data(),
            )
            outcome.write(folder.outcome)
        return outcome

    def _utility(self, progress: Progress) -> Utility | None:
        scratch = self._folder.scratch / "held-out"
        held_out = self._engine.encode(self._prepared.held_out, self.plan.long_records, scratch)
        return self._engine.utility(held_out, progress)

    def _data(self) -> DataReport:
        return DataReport(
            declared_size=self.plan.declared_size,
            training_records=len(self._prepared.train),
            held_out_records=len(self._prepared.held_out),
            duplicates=self._prepared.duplicates,
            split_records=self._sequences.split_records,
            truncated_records=self._sequences.truncated_records,
        )
