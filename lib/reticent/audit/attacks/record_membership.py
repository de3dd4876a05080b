"""Membership inference on real records: those that were trained on, against held-out people's."""

from dataclasses import replace

import numpy as np

from reticent.audit.attack import Attack, AttackResult, BoundedMetric, Needs
from reticent.audit.probes import Probes
from reticent.audit.record_answers import completed_records, measurable, scored_records
from reticent.audit.result import Details, Metrics, Plots
from reticent.audit.stats.auc import auc_bounds, subjects_for_auc
from reticent.audit.stats.membership import MembershipResult, membership_scores
from reticent.audit.target_model import TargetModel
from reticent.settings.audit import AuditPolicy, Limits

AUC = BoundedMetric(
    name="record_auc",
    limit="membership_auc",
    label="membership AUC on real records",
    heading="Membership AUC, real records",
    meaning="An attacker can tell which real records were in the training data",
    style="{:.3f}",
    chance=0.5,
    missing="it needs both training and held-out records",
    unit="subjects on each side",
    remedy="give the audit {count} subjects on each side, with more data or with `audit.holdout` and "
    "`audit.canaries`",
    sample_size=lambda audit: min(audit.counts.member_subjects, audit.counts.held_out_subjects),
    projected=lambda audit, figure, n: auc_bounds(figure.value, n, n, 0, audit.alpha),
)
# These have no limit unless the site sets one. Each is the worse of canaries and real records.
_OPTIONAL = replace(
    AUC, meaning="An attacker can tell what was in the training data", unit="probes on each side"
)
OPTIONAL_METRICS = (
    replace(
        _OPTIONAL,
        name="zlib_auc",
        limit="zlib_auc",
        label="membership AUC by zlib",
        heading="Membership AUC by zlib",
    ),
    replace(
        _OPTIONAL,
        name="min_k_auc",
        limit="min_k_auc",
        label="membership AUC by Min-K%++",
        heading="Membership AUC by Min-K%++",
        missing="the model does not give the mean and variance of its log-probabilities",
    ),
)


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    sides, incomplete = (probes.members, probes.held_out), ""
    if target.access.scores:
        scored = scored_records(target, probes)
        members, others = ([record for record in side if record in scored] for side in sides)
        scores = membership_scores([scored[r] for r in (*members, *others)], labelled=probes.spec.gives_label)
    else:
        completions = completed_records(target, probes)
        members, others = ([record for record in side if record in completions.found] for side in sides)
        scores = {"completion": np.array([completions.found[r].bleu for r in (*members, *others)])}
        incomplete = completions.incomplete
    found = MembershipResult.of(
        scores, [r.subject for r in members], [r.subject for r in others], target.alpha
    )
    return AttackResult(
        Metrics(record_auc=found.auc, zlib_auc=found.auc_of("zlib"), min_k_auc=found.auc_of("min_k")),
        Details(record_membership=found.attacks),
        Plots(record_roc=found.roc),
        incomplete,
    )


def strictest_auc(probes: Probes, limits: Limits) -> float:
    others = () if "zlib_auc" in probes.not_applicable else (limits.zlib_auc, limits.min_k_auc)
    return min(limit for limit in (limits.membership_auc, *others) if limit is not None)


def _needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Needs:
    return Needs(subjects=subjects_for_auc(strictest_auc(probes, policy.limits), alpha))


ATTACK = Attack(
    metrics=(AUC, *OPTIONAL_METRICS), applies=lambda probes, _: measurable(probes), run=_run, needs=_needs
)
