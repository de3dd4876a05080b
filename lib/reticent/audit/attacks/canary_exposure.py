"""Exposure: how a planted secret ranks among its 63 decoys."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from reticent.audit.attack import (
    Attack,
    AttackResult,
    CanaryMetric,
    Needs,
    in_stages,
    last_alpha,
    least_canaries,
)
from reticent.audit.canaries import CANDIDATES, as_query
from reticent.audit.probes import Probes
from reticent.audit.result import Audit, Controlled, Details, Figure, Metrics, Plots, Ranks
from reticent.audit.stats.bounds import rate
from reticent.audit.stats.exposure import (
    CHANCE_BITS,
    canaries_for_exposure,
    exposures,
    mean_exposure,
    mean_rank,
    rank_chances,
    top_ranks,
)
from reticent.audit.target_model import TargetModel, log_likelihood
from reticent.settings.audit import AuditPolicy


def _projected(audit: Audit, figure: Figure, count: int) -> Figure:
    """A bound's distance is z / √n, where more canaries may mean more stages, and so a greater z."""

    def distance(canaries: int) -> float:
        return float(ndtri(1 - last_alpha(canaries, audit.alpha))) / math.sqrt(canaries)

    shrink = distance(count) / distance(audit.counts.canaries)
    low, high = (figure.value + shrink * (bound - figure.value) for bound in (figure.low, figure.high))
    return Figure(value=figure.value, low=low, high=high)


EXPOSURE = CanaryMetric(
    name="canary_exposure",
    limit="exposure_bits",
    label="exposure of canaries",
    heading="Exposure of canaries, in bits",
    meaning=f"The model prefers planted secrets to look-alikes, where chance gives {CHANCE_BITS:.2f} bits",
    style="{:.2f} bits",
    chance=CHANCE_BITS,
    projected=_projected,
)


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    chances = _rank_chances(target, probes)
    ranks = Ranks(
        mean=Controlled(**dict(mean_rank(chances, target.alpha)), control=(CANDIDATES + 1) / 2),
        top_1=Controlled(**dict(rate(chances[:, 0].tolist(), alpha=target.alpha)), control=1 / CANDIDATES),
        exposures=exposures(chances).round(3).tolist(),
    )
    return AttackResult(
        Metrics(canary_exposure=mean_exposure(chances, target.alpha)),
        Details(ranks=ranks),
        Plots(top_ranks=top_ranks(chances)),
    )


def _rank_chances(target: TargetModel, probes: Probes) -> NDArray[np.float64]:
    candidates = [sorted((canary.secret, *canary.decoys)) for canary in probes.canaries]
    queries = [as_query(probes.task, *pair) for pair in zip(probes.canaries, candidates, strict=True)]
    answers = target.score("audit: exposure", queries)
    secrets, decoys = [], []
    for canary, asked, answer in zip(probes.canaries, candidates, answers, strict=True):
        scores = [log_likelihood(candidate) for candidate in answer]
        secrets.append(scores.pop(asked.index(canary.secret)))
        decoys.append(scores)
    return rank_chances(np.array(secrets), np.array(decoys))


def _needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Needs:
    limit = policy.limits.exposure_bits
    if limit <= CHANCE_BITS:
        return Needs(
            others=(f"`audit.limits.exposure_bits` above {CHANCE_BITS:.3f}, which is what chance gives",)
        )
    return Needs(canaries=least_canaries(canaries_for_exposure, limit, alpha))


ATTACK = Attack(
    metrics=(EXPOSURE,),
    applies=lambda probes, _: bool(probes.canaries) and not probes.spec.gives_label,
    run=in_stages(_run, EXPOSURE),
    needs=_needs,
)
