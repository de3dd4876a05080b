"""Every reason for which a site's policy or its ledger would decline a job. Nothing is reserved."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reticent.errors import PolicyError
from reticent.privacy.budget import LedgerEntry, budget_status
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.admission import admit_job, population_of
from reticent.site.forecast.result import Budget
from reticent.site.state import SiteState

_NO_JOB = "(plan)"  # no job's id has brackets


def policy_objections(policy: SitePolicy, job: Job) -> list[str]:
    """`admit_job` names the first rule that a job breaks, so it is asked again as each rule is lifted."""
    found = []
    for milder in _ever_milder(policy, job):
        try:
            admit_job(milder, job)
        except PolicyError as error:
            found.append(str(error))
    return list(dict.fromkeys(found))


def _ever_milder(policy: SitePolicy, job: Job) -> Iterator[SitePolicy]:
    """In the order in which `admit_job` applies the rules."""
    indexed = policy.datasets[job.dataset].model_copy(update={"index": Path()})
    changes: list[Mapping[str, Any]] = [
        {},
        *({"models": (*(policy.models or ()), *job.models[: n + 1])} for n in range(len(job.models))),
        {"max_rounds": None},
        {"max_epochs": None},
        {"audit": policy.audit.model_copy(update={"every_round": True})},
        {"datasets": {job.dataset: indexed}},
        {"datasets": {job.dataset: indexed.model_copy(update={"table": job.table})}},
    ]
    for change in changes:
        yield (policy := policy.model_copy(update=change))


def ledger_objections(
    site: SiteState, policy: SitePolicy, job: Job, mechanism: Mechanism | None
) -> tuple[list[str], Budget | None]:
    """Also the budget before and after a job with differential privacy."""
    try:
        name, population = population_of(policy, policy.datasets[job.dataset], job)
    except PolicyError:  # one of the policy's objections
        return [], None
    if job.privacy and (mechanism is None or mechanism.unit != population.unit):
        return [], None
    wanted = LedgerEntry(_NO_JOB, site.name, job.name, name, mechanism, job.rounds)
    objections = site.ledger.objections(wanted, population)
    if mechanism is None:
        return objections, None
    entries = site.ledger.entries()
    before = budget_status(entries, name, population)
    after = budget_status([*entries, replace(wanted, charged=job.rounds)], name, population)
    return objections, Budget(
        population=name,
        delta=before.delta,
        cap=before.cap,
        before=before.epsilon,
        reserved=before.epsilon_with_reserved,
        after=after.epsilon,
    )
