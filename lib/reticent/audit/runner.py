"""One audit, from probes to verdict."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from reticent.audit.advice import advise, caution, explain
from reticent.audit.attack import AttackResult
from reticent.audit.attacks import ATTACKS, BOUNDED, METRICS
from reticent.audit.gate import decide, judge_metrics, worst
from reticent.audit.interim import SINGLE_AUDIT, InterimAudit
from reticent.audit.probes import Probes
from reticent.audit.result import HEADLINE_FIGURES, Audit, Counts, EarlierAudit, Metrics, Plots
from reticent.audit.samples import RecordProbe, count_subjects
from reticent.audit.stats.bounds import highest
from reticent.audit.target_model import FULL_ACCESS, AnswerError, BaseScores, ModelAccess, TargetModel
from reticent.inference.interface import Inference
from reticent.progress import Progress, silent
from reticent.settings.audit import AuditPolicy

SUITE = 3  # raise it whenever an attack gets stronger, so that served models are probed again


def suite_fingerprint(policy: AuditPolicy) -> str:
    """Changes when the policy or the attacks do, which makes served models due for another audit."""
    return _digest(str(SUITE), policy.model_dump_json())


def run_audit(
    inference: Inference,
    probes: Probes,
    policy: AuditPolicy,
    progress: Progress = silent,
    interim: InterimAudit = SINGLE_AUDIT,
    access: ModelAccess = FULL_ACCESS,
    base_scores: BaseScores | None = None,
) -> Audit:
    """Runs every attack that applies, and judges the figures by the policy's limits.

    Malformed answers leave their metrics unmeasured, which never passes. Errors of `inference` propagate.
    `base_scores` keeps the base model's answers from one audit to the next on that same base.
    """
    base_scores = {} if base_scores is None else base_scores

    def attack(own: Probes) -> Audit:
        target = TargetModel(inference, progress, interim.alpha, access, base_scores)
        return _attack(target, own, policy)

    audit = attack(probes.model_copy(update={"claim": interim.claim or probes.claim}))
    for job, earlier in probes.earlier.items():
        audit = _with_earlier(audit, job, attack(earlier))
    return audit


def _with_earlier(audit: Audit, job: str, again: Audit) -> Audit:
    """Each release's probes must pass on their own: pooled, the new would dilute a leak of the old."""
    found = EarlierAudit(job=job, **{key: value for key, value in again if key in EarlierAudit.model_fields})
    return audit.model_copy(
        update={
            "verdict": max(audit.verdict, again.verdict, key=("pass", "inconclusive", "fail").index),
            "earlier": (*audit.earlier, found),
            "findings": (
                *audit.findings,
                *(f"On the probes of release {job}: {one}" for one in again.findings),
            ),
            "advice": audit.advice or again.advice,
            "leaked_records": tuple(sorted({*audit.leaked_records, *again.leaked_records})),
            "exposed_subjects": tuple(sorted({*audit.exposed_subjects, *again.exposed_subjects})),
        }
    )


def _attack(target: TargetModel, probes: Probes, policy: AuditPolicy) -> Audit:
    results: list[AttackResult] = []
    faults: dict[str, str] = {}
    for attack in ATTACKS:
        if attack.applies(probes, policy):
            try:
                results.append(attack.run(target, probes, policy))
                fault = results[-1].incomplete
            except AnswerError as error:
                fault = str(error)
            if fault:
                faults |= {metric.name: fault for metric in attack.metrics}

    leaked = {name for result in results for name in result.extracted}
    audit = Audit(
        verdict="inconclusive",
        enforced=policy.enforce,
        membership_auc=None,
        exposure_bits=None,
        extraction_rate=None,
        limits=policy.limits,
        parts=_worst_metrics([result.parts for result in results]),
        counts=_count(probes),
        task=probes.task,
        alpha=target.alpha,
        standard=suite_fingerprint(policy),
        canaries_digest=_digest(*(canary.prompt for canary in probes.canaries)),
        not_applicable=probes.not_applicable,
        leaked_records=tuple(sorted(leaked)) if policy.name_records else (),
        plots=Plots(**_set_fields(result.plots for result in results)),
        **_set_fields(result.details for result in results),
    )
    return _with_verdict(audit, faults, probes)


def _with_verdict(audit: Audit, faults: dict[str, str], probes: Probes) -> Audit:
    judged = judge_metrics(audit)
    missing = {name: one.missing for name, one in BOUNDED.items() if name in judged and not one.figure(audit)}
    left_out = missing | {name: why for name, why in faults.items() if name in judged or name not in BOUNDED}
    skipped = {name: why for name, why in audit.not_applicable.items() if name in METRICS.keys() - judged}
    audit = audit.model_copy(update={"left_out": left_out, "not_applicable": skipped})
    figures = {name: worst(audit, name) for name in HEADLINE_FIGURES}
    needed = {name: count for name, metric in BOUNDED.items() if (count := metric.needed(audit))}
    audit = audit.model_copy(update={"verdict": decide(audit), "needed": needed, **figures})
    warnings = (*probes.warnings, *caution(audit))
    return audit.model_copy(
        update={"findings": explain(audit), "advice": advise(audit, probes), "warnings": warnings}
    )


def _worst_metrics(results: Sequence[Metrics]) -> Metrics:
    """Where two attacks measure one metric, the worse figure counts."""
    measured = {
        name: [figure for one in results if (figure := getattr(one, name))] for name in Metrics.model_fields
    }
    return Metrics(**{name: highest(figures) for name, figures in measured.items()})


def _set_fields(models: Iterable[BaseModel]) -> dict[str, Any]:
    return {name: getattr(model, name) for model in models for name in model.model_fields_set}


def _digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def _count(probes: Probes) -> Counts:
    def short(records: Iterable[RecordProbe]) -> int:
        return sum(not record.extractable for record in records) if probes.spec.writes_prose else 0

    return Counts(
        canaries=len(probes.canaries),
        controls=len(probes.controls),
        repeats=probes.repeats,
        cut_canaries=probes.cut_canaries,
        members=len(probes.members),
        member_subjects=count_subjects(probes.members),
        short_members=short(probes.members),
        held_out=len(probes.held_out),
        held_out_subjects=count_subjects(probes.held_out),
        short_held_out=short(probes.held_out),
        people_with_secrets=probes.people.with_secrets if probes.people else 0,
    )
