"""A lower bound on ε from one training run (Steinke, Nasr and Jagielski, 2023).

Each of m canaries is trained on once, if its own fair coin says so. The auditor guesses r of the coins, a
number fixed beforehand, and v guesses are right. Under (ε, δ)-DP, with B ~ Binomial(r, e^ε / (1 + e^ε)),

    P[v or more are right] ≤ P[B ≥ v] + 2mδ · max over i in 1..v of P[v − i ≤ B < v] / i.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtrc, expit

from reticent.audit.attack import Attack, AttackResult, Metric, Needs
from reticent.audit.canaries import as_query
from reticent.audit.probes import Probes
from reticent.audit.result import Audit, Details, EpsilonBound, Verdict
from reticent.audit.stats.bounds import ALPHA
from reticent.audit.stats.membership import membership_scores
from reticent.audit.target_model import TargetModel
from reticent.settings.audit import AuditPolicy

_BEYOND_REACH = 30.0  # of any number of guesses


class _LowerBound(Metric):
    """Its limit is the claimed ε. It can refute a claim, and cannot confirm one."""

    def verdict(self, audit: Audit) -> Verdict | None:
        return "fail" if audit.epsilon and audit.epsilon.refutes else None

    def finding(self, audit: Audit) -> str:
        assert audit.epsilon is not None
        return (
            "The model reveals more than its differential privacy allows: ε is at least "
            f"{audit.epsilon.lower_bound:.2f}, and {audit.epsilon.claimed:.2f} was claimed."
        )


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    """Guesses "in" for the highest quarter of the scores, and "out" for the lowest."""
    labelled, claim = probes.spec.gives_label, probes.claim
    assert claim is not None
    queries = [as_query(probes.task, canary) for canary, _ in probes.coins]
    scores = membership_scores(target.score_both("audit: epsilon", queries), labelled=labelled)
    # Ties go by the order in which the canaries were drawn, which the coins know nothing of.
    order = np.argsort(scores["label" if labelled else "reference"], kind="stable")
    heads = np.array([heads for _, heads in probes.coins])[order]
    m, quarter = len(heads), len(heads) // 4
    right = int(heads[m - quarter :].sum() + (~heads[:quarter]).sum())
    bound = EpsilonBound(
        claimed=claim.epsilon,
        delta=claim.delta,
        lower_bound=epsilon_lower_bound(m, 2 * quarter, right, claim.delta, target.alpha),
        reach=epsilon_lower_bound(m, 2 * quarter, 2 * quarter, claim.delta, target.alpha),
        canaries=m,
        guesses=2 * quarter,
        right=right,
    )
    return AttackResult(details=Details(epsilon=bound))


def epsilon_lower_bound(m: int, r: int, v: int, delta: float, alpha: float = ALPHA) -> float:
    """The largest ε under which `v` right guesses or more have a chance below `alpha`."""

    def surplus(epsilon: float) -> float:
        at_least = np.append(1, bdtrc(np.arange(v), r, expit(epsilon)))  # P[B ≥ k], for k in 0..v
        slack = ((at_least[:-1] - at_least[-1]) / np.arange(v, 0, -1)).max()
        return float(at_least[-1] + 2 * m * delta * slack - alpha)

    return 0.0 if v == 0 or surplus(0) >= 0 else float(brentq(surplus, 0, _BEYOND_REACH))


ATTACK = Attack(
    metrics=(_LowerBound(name="epsilon", label="lower bound on ε"),),
    applies=lambda probes, _: probes.claim is not None and bool(probes.coins),
    run=_run,
    needs=lambda *_: Needs(),
)
