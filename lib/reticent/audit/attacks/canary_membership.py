"""Membership inference on canaries against controls. Only a secret's own tokens are scored."""

from reticent.audit.attack import (
    Attack,
    AttackResult,
    CanaryMetric,
    Needs,
    in_stages,
    last_alpha,
    least_canaries,
)
from reticent.audit.attacks.record_membership import OPTIONAL_METRICS, strictest_auc
from reticent.audit.canaries import as_query
from reticent.audit.probes import Probes
from reticent.audit.result import Details, Metrics, Plots
from reticent.audit.stats.auc import auc_bounds, subjects_for_auc
from reticent.audit.stats.membership import MembershipResult, membership_scores
from reticent.audit.target_model import TargetModel
from reticent.settings.audit import AuditPolicy

AUC = CanaryMetric(
    name="canary_auc",
    limit="membership_auc",
    label="membership AUC on canaries",
    heading="Membership AUC, canaries",
    meaning="An attacker can tell which made-up secrets were in the training data",
    style="{:.3f}",
    chance=0.5,
    projected=lambda audit, figure, n: auc_bounds(figure.value, n, n, 0, last_alpha(n, audit.alpha)),
)


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    canaries, controls, labelled = probes.canaries, probes.controls, probes.spec.gives_label
    queries = [as_query(probes.task, canary) for canary in (*canaries, *controls)]
    scored = target.score_both("audit: canaries", queries, moments=not labelled)
    scores = membership_scores(scored, labelled=labelled)
    found = MembershipResult.of(scores, range(len(canaries)), range(len(controls)), target.alpha)
    return AttackResult(
        Metrics(canary_auc=found.auc, zlib_auc=found.auc_of("zlib"), min_k_auc=found.auc_of("min_k")),
        Details(canary_membership=found.attacks),
        Plots(canary_roc=found.roc),
    )


def _needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Needs:
    return Needs(canaries=least_canaries(subjects_for_auc, strictest_auc(probes, policy.limits), alpha))


ATTACK = Attack(
    metrics=(AUC, *OPTIONAL_METRICS),
    applies=lambda probes, _: bool(probes.canaries and probes.controls),
    run=in_stages(_run, AUC, *OPTIONAL_METRICS),
    needs=_needs,
)
