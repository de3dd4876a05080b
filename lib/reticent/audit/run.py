"""One audit, from probes to verdict."""

from reticent.audit.canary_attacks import CanaryEvidence, attack_canaries
from reticent.audit.examiner import AnswerError, Examiner
from reticent.audit.findings import advise, explain
from reticent.audit.gate import decide, worst
from reticent.audit.probes import Probes
from reticent.audit.record_attacks import RecordEvidence, attack_records
from reticent.audit.result import Audit, Counts, ExtractedCanary, Parts, Plots
from reticent.inference.interface import Inference
from reticent.progress import Progress, silent
from reticent.settings.audit import AuditPolicy

_EXAMPLES = 5


def run_audit(
    inference: Inference, probes: Probes, policy: AuditPolicy, progress: Progress = silent
) -> Audit:
    """Malformed answers leave their parts unmeasured, which never passes. Errors of `inference` propagate."""
    examiner = Examiner(inference, progress)
    canaries, canaries_left_out = _try_canaries(examiner, probes)
    records, records_left_out = _try_records(examiner, probes)
    left_out = canaries_left_out | records_left_out
    parts = Parts(
        canary_auc=canaries.auc if canaries else None,
        canary_exposure=canaries.exposure if canaries else None,
        canary_extraction=canaries.extraction if canaries else None,
        control_extraction=canaries.control_extraction if canaries else None,
        record_auc=records.auc if records else None,
        record_extraction=records.extraction if records else None,
        member_extraction=records.member_extraction if records else None,
        held_out_extraction=records.held_out_extraction if records else None,
    )
    return Audit(
        verdict=decide(parts, policy.limits, cut_canaries=probes.cut_canaries),
        enforced=policy.enforce,
        membership_auc=worst(parts, "membership_auc"),
        exposure_bits=worst(parts, "exposure_bits"),
        extraction_rate=worst(parts, "extraction_rate"),
        limits=policy.limits,
        parts=parts,
        counts=_count(probes),
        left_out=left_out,
        findings=explain(parts, policy.limits, left_out, cut_canaries=probes.cut_canaries),
        advice=advise(parts, policy.limits, cut_canaries=probes.cut_canaries),
        extracted_canaries=tuple(
            ExtractedCanary(prompt=canary.prompt, secret=canary.secret)
            for canary in (canaries.extracted[:_EXAMPLES] if canaries else ())
        ),
        plots=Plots(
            canary_roc=canaries.roc if canaries else (),
            top_ranks=canaries.top_ranks if canaries else (),
            record_roc=records.roc if records else (),
        ),
    )


def _try_canaries(examiner: Examiner, probes: Probes) -> tuple[CanaryEvidence | None, dict[str, str]]:
    parts = ("canary_auc", "canary_exposure", "canary_extraction")
    if not (probes.canaries and probes.controls):
        return None, dict.fromkeys(parts, "no canaries were planted")
    try:
        return attack_canaries(examiner, probes), {}
    except AnswerError as error:
        return None, dict.fromkeys(parts, str(error))


def _try_records(examiner: Examiner, probes: Probes) -> tuple[RecordEvidence | None, dict[str, str]]:
    parts = ("record_auc", "record_extraction")
    if not probes.members:
        return None, dict.fromkeys(parts, "there are no training records")
    try:
        evidence = attack_records(examiner, probes)
    except AnswerError as error:
        return None, dict.fromkeys(parts, str(error))
    left_out = {}
    if evidence.auc is None:
        left_out["record_auc"] = "it needs both training and held-out records"
    if evidence.extraction is None:
        left_out["record_extraction"] = "no training record is long enough"
    return evidence, left_out


def _count(probes: Probes) -> Counts:
    return Counts(
        canaries=len(probes.canaries),
        controls=len(probes.controls),
        repeats=probes.repeats,
        cut_canaries=probes.cut_canaries,
        members=len(probes.members),
        member_subjects=len({record.subject for record in probes.members}),
        short_members=sum(not record.extractable for record in probes.members),
        held_out=len(probes.held_out),
        held_out_subjects=len({record.subject for record in probes.held_out}),
        short_held_out=sum(not record.extractable for record in probes.held_out),
    )
