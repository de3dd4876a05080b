"""What a population's jobs cost together, and whether one more fits under its cap. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from reticent.privacy.accountant import epsilon, filter_epsilon, renyi
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Unit
from reticent.settings.policy import Population

UNASSIGNED = "(unassigned)"  # training without DP on no named population. No policy's name has brackets.


@dataclass(frozen=True)
class LedgerEntry:
    """One job at one site."""

    job: str
    site: str
    name: str
    population: str
    mechanism: Mechanism | None  # None: no differential privacy, and so no ε
    rounds: int  # that were reserved
    charged: int = 0  # rounds that began
    open: bool = True
    accepted: str = ""  # the time, in ISO 8601

    @property
    def held(self) -> int:
        """The rounds that count against the cap."""
        return self.rounds if self.open else self.charged


@dataclass(frozen=True)
class BudgetStatus:
    """Where one population's budget stands."""

    unit: Unit | None  # None: its jobs had no differential privacy
    epsilon: float
    delta: float
    epsilon_with_reserved: float
    cap: float | None
    jobs_without_dp: int  # or with it only for the other unit, on records that may be this population's
    jobs: tuple[LedgerEntry, ...]


Cost = list[tuple[Mechanism, int]]  # a job's, at each of its sites


def default_population(unit: Unit) -> str:
    """Whom a private job is charged to where the policy names no population."""
    return f"(all {unit}s)"


def entries_for(entries: Iterable[LedgerEntry], name: str, unit: Unit) -> list[LedgerEntry]:
    """Records of no named population may belong to any, so they count against each that is named later."""
    names = {name} if name == UNASSIGNED else {name, default_population(unit), UNASSIGNED}
    return [entry for entry in entries if entry.population in names]


def budget_status(entries: Sequence[LedgerEntry], name: str, population: Population) -> BudgetStatus:
    own = entries_for(entries, name, population.unit)
    others = (
        set()
        if name == UNASSIGNED
        else set(map(default_population, get_args(Unit))) - {default_population(population.unit)}
    )
    unbounded = [one for one in own if one.mechanism is None]
    unbounded += [one for one in entries if one.population in others]
    return BudgetStatus(
        unit=None if name == UNASSIGNED else population.unit,
        epsilon=spent(own, population.delta),
        delta=population.delta,
        epsilon_with_reserved=held(own, population.delta),
        cap=population.epsilon,
        jobs_without_dp=len({entry.job for entry in unbounded if entry.charged}),
        jobs=tuple(own),
    )


def spent(entries: Iterable[LedgerEntry], delta: float) -> float:
    return _composed_epsilon(_costs(entries, "charged"), delta)


def held(entries: Iterable[LedgerEntry], delta: float) -> float:
    """What is spent, and what unfinished jobs have reserved."""
    return _composed_epsilon(_costs(entries, "held"), delta)


def needed(entries: Sequence[LedgerEntry], delta: float) -> float:
    """The least cap under which all of these may run.

    A first job may be admitted on its tight ε. If the filter would have refused it, no job may follow
    it, even though it stopped early.
    """
    costs = _costs(entries, "held")
    if len(costs) < 2:
        return _composed_epsilon(costs, delta)
    reserved = _costs([entry for entry in entries if entry.held], "rounds")
    return max(_filter_epsilon(costs, delta), *(_filter_epsilon([job], delta) for job in reserved))


def _costs(entries: Iterable[LedgerEntry], rounds: str) -> list[Cost]:
    jobs: dict[str, Cost] = defaultdict(list)
    for entry in entries:
        if entry.mechanism and (count := getattr(entry, rounds)):
            jobs[entry.job].append((entry.mechanism, count))
    return list(jobs.values())


def _composed_epsilon(jobs: list[Cost], delta: float) -> float:
    if not jobs:
        return 0.0
    if len(jobs) > 1:
        return _filter_epsilon(jobs, delta)
    return max(epsilon(mechanism, rounds, delta) for mechanism, rounds in jobs[0])


def _filter_epsilon(jobs: list[Cost], delta: float) -> float:
    """The sites of one job hold different records, so the job is charged the largest cost of any site."""
    each = [np.max([renyi(mechanism, rounds) for mechanism, rounds in job], axis=0) for job in jobs]
    return filter_epsilon(np.sum(each, axis=0), delta)
