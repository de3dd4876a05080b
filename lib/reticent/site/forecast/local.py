"""Prepares a job as `train_local` would, in scratch space, and goes on past whatever would decline it."""

import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from reticent.audit.gate import check_auditable
from reticent.errors import DivergenceError, InputError, MemoryShortError
from reticent.normalization import fold
from reticent.privacy.accountant import epsilon
from reticent.privacy.mechanism import Mechanism
from reticent.progress import JobProgress, Progress, silent_job
from reticent.records import Prepared, Record
from reticent.records.partition import read_partition
from reticent.records.repeats import cap_repeats
from reticent.release.decision import is_audited
from reticent.report.model import PrivacyReport
from reticent.settings.base import LOCAL
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.forecast.cost import Trials
from reticent.site.forecast.lengths import cut_records, token_lengths
from reticent.site.forecast.memory import within_free_memory
from reticent.site.forecast.objections import ledger_objections, policy_objections
from reticent.site.forecast.result import Forecast, TimeParts
from reticent.site.local_policy import local_policy
from reticent.site.local_release import local_parent, with_absolute_parent
from reticent.site.local_run import LocalRun
from reticent.site.local_training import copy_records
from reticent.site.parent import go_on_from, inherit
from reticent.site.plan import Inheritance, Plan, at_this_site, make_plan
from reticent.site.state import SiteState
from reticent.site.trainers import open_trainer
from reticent.storage.files import full_disk_errors
from reticent.training.omissions import warn_of, warn_of_masks
from reticent.training.trainer import Trainer


def forecast_local(
    job: Job,
    policy: SitePolicy,
    dataset: Dataset,
    state: Path,
    show: JobProgress = silent_job,
    *,
    allow_unenforced: bool = False,
) -> Forecast:
    """Raises if the records cannot be read. What would decline the job is one of the result's `problems`."""
    progress, job = partial(show, LOCAL), with_absolute_parent(job)
    with tempfile.TemporaryDirectory(prefix="reticent-plan-") as name, full_disk_errors(Path(name)):
        progress("reading", 0, 1)
        run, began = LocalRun(Path(name)), time.perf_counter()
        own = local_policy(policy, job, run.records(LOCAL), [LOCAL], dataset.index)
        records = copy_records(run, job, dataset, state)
        _, job = run.claim("train", job, policy, (state, dataset.index), [LOCAL])
        reading = time.perf_counter() - began
        found = Forecast(
            records=records,
            subjects=len({fold(record.subject) for record in read_partition(run.records(LOCAL))}),
            rounds=job.rounds,
            audits=sum(is_audited(job, n + 1) or own.audit.every_round for n in range(job.rounds)),
            problems=policy_objections(own, job),
        )
        forecaster = _Forecaster(
            at_this_site(job, own), own, SiteState(state, LOCAL), run.work, progress, found
        )
        return forecaster.forecast(reading, allow_unenforced)


class _Forecaster:
    """Adds to a forecast step by step, so that a problem keeps all that was found before it."""

    def __init__(
        self, job: Job, policy: SitePolicy, site: SiteState, work: Path, progress: Progress, found: Forecast
    ) -> None:
        self._job, self._policy, self._site, self._work = job, policy, site, work
        self._progress, self._found, self._dataset = progress, found, policy.datasets[job.dataset]
        self._problems = list(found.problems)
        self._mechanism: Mechanism | None = None

    def forecast(self, reading: float, allow_unenforced: bool) -> Forecast:
        # The policy's objections have named a missing index already.
        if self._job.spec.trainer != "retrieval" or self._dataset.index is not None:
            with self._noting_problem():
                self._prepare_and_try(reading, allow_unenforced)
        objections, budget = ledger_objections(self._site, self._policy, self._job, self._mechanism)
        self._note(budget=budget, problems=[*self._problems, *objections])
        return self._found

    def _prepare_and_try(self, reading: float, allow_unenforced: bool) -> None:
        job = self._job
        self._progress("loading the model", 0, 1)
        wall, cpu = time.perf_counter(), time.process_time()
        trainer = open_trainer(job, index=self._dataset.index)
        inherited = Inheritance()
        with self._noting_problem():
            if parent := local_parent(job, self._site, [LOCAL], allow_unenforced=allow_unenforced):
                go_on_from(parent, trainer)
                inherited = inherit(
                    parent, self._site.kept_plan(parent.release.job), self._policy, self._site
                )
        # What this process waited for, such as a download, the run will find in a cache.
        loading = min(time.perf_counter() - wall, time.process_time() - cpu)

        self._progress("preparing", 0, 1)
        began = time.perf_counter()
        plan, prepared = self._prepare(trainer, inherited)
        examples = self._encode_training(trainer, plan, prepared)
        preparing = reading + time.perf_counter() - began
        self._note(tokens=token_lengths(job, examples, prepared.train))

        trials = Trials(
            job, trainer, plan, prepared, partial(self._encode, trainer), self._work, self._progress
        )
        with within_free_memory():
            cost = trials.cost(examples, self._policy.audit, self._found.audits)
        parts = {"loading": loading, "preparing": preparing}
        parts |= {name: getattr(cost, name) for name in TimeParts.model_fields.keys() - parts}
        self._note(
            steps=cost.steps,
            seconds_by_part=TimeParts(**{name: round(seconds, 2) for name, seconds in parts.items()}),
            peak_mib=cost.peak_bytes >> 20,
            gpu_peak_mib=cost.gpu_peak_bytes and cost.gpu_peak_bytes >> 20,
        )

    def _prepare(self, trainer: Trainer[Any], inherited: Inheritance) -> tuple[Plan, Prepared]:
        job, policy, folder = self._job, self._policy, self._work / "prepared"
        # Waived, so that an audit which no model could pass does not hide the other figures.
        waived = policy.model_copy(update={"audit": policy.audit.model_copy(update={"enforce": False})})
        plan = make_plan(
            job, trainer, waived, self._dataset, self._site.holdout_key(), folder, inherited=inherited
        )
        prepared, self._mechanism = Prepared.open(folder), plan.mechanism
        # The open file stays readable. With no name, it goes with this process, even a killed one.
        shutil.rmtree(self._work)
        with self._noting_problem():
            check_auditable(plan.probes, policy.audit, audits=job.rounds if job.stop_on_leak else 1)
        self._note(
            training_records=len(prepared.train),
            held_out_records=len(prepared.held_out),
            validation_records=len(prepared.validation),
            duplicates=prepared.duplicates,
            declared_size=plan.declared_size,
            canaries=len(plan.probes.canaries),
            identifiers=plan.identifiers,
            deidentified=plan.deidentified,
            privacy=_guarantee(job, plan.mechanism),
        )
        return plan, prepared

    def _encode_training(self, trainer: Trainer[Any], plan: Plan, prepared: Prepared) -> Any:
        job, unit = self._job, self._job.privacy.unit if self._job.privacy else None
        capped = (
            cap_repeats(prepared.train, plan.probes.repeats, unit, job.task) if plan.cap_repeats else None
        )
        examples = self._encode(trainer, chain(capped or prepared.train, plan.probes.planted))
        warn_of(examples.omissions, len(prepared.train), examples.longest)
        if capped:
            warn_of_masks(capped.masked_words, capped.words)
            self._note(words=capped.words, masked_words=capped.masked_words)
        self._note(
            max_length=None if job.spec.is_tabular else trainer.max_length,
            max_length_to_keep_all=examples.longest or None,
            cut_records=cut_records(examples, trainer.max_length),
            split_records=examples.split_records,
            truncated_records=examples.truncated_records,
            omissions={kind.name.lower(): count for kind, count in examples.omissions.items() if count},
        )
        return examples

    def _encode(self, trainer: Trainer[Any], records: Iterable[Record]) -> Any:
        folder = self._work / "encoded"
        examples = trainer.encode(records, self._policy.data.long_records, folder)
        shutil.rmtree(folder, ignore_errors=True)  # what is mapped from it stays readable
        return examples

    def _note(self, **figures: object) -> None:
        self._found = self._found.model_copy(update=figures)

    @contextmanager
    def _noting_problem(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryShortError, DivergenceError) as error:
            self._problems.append(str(error))


def _guarantee(job: Job, mechanism: Mechanism | None) -> PrivacyReport | None:
    if job.privacy is None or mechanism is None:
        return None
    return PrivacyReport(
        unit=mechanism.unit,
        epsilon=epsilon(mechanism, job.rounds, job.privacy.delta),
        delta=job.privacy.delta,
        noise_multiplier=mechanism.noise_multiplier,
        sample_rate=mechanism.sample_rate,
        steps=job.rounds * mechanism.steps,
    )
