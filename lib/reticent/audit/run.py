"""One audit, from probes to verdict."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import TypeVar

from reticent.audit.bounds import highest
from reticent.audit.canary_attacks import CanaryEvidence, attack_canaries
from reticent.audit.examiner import FULL_ACCESS, Access, AnswerError, Examiner
from reticent.audit.findings import advise, caution, explain
from reticent.audit.forms import WRITTEN
from reticent.audit.gate import decide, gated_parts, worst
from reticent.audit.look import ONLY_LOOK, Look
from reticent.audit.one_run import bound_epsilon
from reticent.audit.probes import Probes
from reticent.audit.prompt_attacks import attack_prompts
from reticent.audit.record_attacks import RecordEvidence, attack_records
from reticent.audit.result import Audit, Counts, ExtractedCanary, Figure, Parts, Plots, ScoreName
from reticent.audit.samples import RecordProbe
from reticent.audit.settling import probes_needed
from reticent.audit.verbatim import VerbatimEvidence, attack_verbatim
from reticent.inference.interface import Inference
from reticent.progress import Progress, silent
from reticent.settings.audit import AuditPolicy

SUITE = 2  # raise it whenever an attack gets stronger, so that served models are probed again

_EXAMPLES = 5
# Why a part is missing, when nothing was wrong with the model's answers.
_MISSING = {
    **dict.fromkeys(("canary_auc", "canary_exposure", "canary_extraction"), "no canaries were planted"),
    **dict.fromkeys(("record_auc", "zlib_auc"), "it needs both training and held-out records"),
    "record_extraction": "no training record is long enough",
    "min_k_auc": "the model does not give the mean and variance of its log-probabilities",
    "prompt_leakage": "the canaries could not be attacked",
    "verbatim_extraction": "it needs whole training and held-out records of 60 tokens or more",
}

Evidence = TypeVar("Evidence")


def standard_of(policy: AuditPolicy) -> str:
    """It changes when the policy or the attacks do."""
    return _name(str(SUITE), policy.model_dump_json())


def run_audit(
    inference: Inference,
    probes: Probes,
    policy: AuditPolicy,
    progress: Progress = silent,
    look: Look = ONLY_LOOK,
    access: Access = FULL_ACCESS,
) -> Audit:
    """Malformed answers leave their parts unmeasured, which never passes. Errors of `inference` propagate."""
    examiner, claim = Examiner(inference, progress, look.alpha, access), look.claim or probes.claim
    faults: dict[str, str] = {}

    def attempt(attack: Callable[[], Evidence], *parts: str) -> Evidence | None:
        try:
            return attack()
        except AnswerError as error:
            faults.update(dict.fromkeys(parts, str(error)))
            return None

    canaries, records, verbatim, prompts, epsilon = (
        CanaryEvidence(),
        RecordEvidence(),
        VerbatimEvidence(),
        None,
        None,
    )
    if probes.canaries and probes.controls:
        names = ("canary_auc", "canary_exposure", "canary_extraction")
        canaries = attempt(lambda: attack_canaries(examiner, probes), *names) or canaries
    extractable = probes.task in WRITTEN and any(record.extractable for record in probes.members)
    if probes.members and (probes.held_out or extractable):  # or there is nothing to measure
        records = (
            attempt(lambda: attack_records(examiner, probes), "record_auc", "record_extraction") or records
        )
    if policy.prompt_attacks and canaries.answer_tokens:
        sizes = policy.prompt_attacks, canaries.answer_tokens
        prompts = attempt(lambda: attack_prompts(examiner, probes, *sizes), "prompt_leakage")
    if probes.whole:
        verbatim = attempt(lambda: attack_verbatim(examiner, probes), "verbatim_extraction") or verbatim
    if claim is not None and probes.coins:
        epsilon = attempt(lambda: bound_epsilon(examiner, probes, claim), "epsilon")

    def worse_auc(score: ScoreName) -> Figure | None:
        tables = (canaries.membership.attacks, records.membership.attacks)
        return highest([table[score].auc for table in tables if score in table])

    parts = Parts(
        canary_auc=canaries.membership.auc,
        canary_exposure=canaries.exposure,
        canary_extraction=canaries.extraction,
        control_extraction=canaries.control_extraction,
        record_auc=records.membership.auc,
        record_extraction=records.extraction,
        member_extraction=records.member_extraction,
        held_out_extraction=records.held_out_extraction,
        zlib_auc=worse_auc("zlib"),
        min_k_auc=worse_auc("min_k"),
        prompt_leakage=prompts.leakage_rate.canaries if prompts else None,
        verbatim_extraction=verbatim.extraction,
    )
    gated = gated_parts(parts, policy.limits, probes.not_applicable)
    left_out = {part: faults.get(part, _MISSING[part]) for part in gated if getattr(parts, part) is None}
    if "epsilon" in faults:
        left_out["epsilon"] = faults["epsilon"]
    leaked = dict.fromkeys((*records.extracted, *verbatim.extracted))
    measured = Audit(
        verdict="inconclusive",
        enforced=policy.enforce,
        membership_auc=None,
        exposure_bits=None,
        extraction_rate=None,
        limits=policy.limits,
        parts=parts,
        counts=_count(probes),
        task=probes.task,
        alpha=look.alpha,
        standard=standard_of(policy),
        canaries_digest=_name(*(canary.prompt for canary in probes.canaries)),
        left_out=left_out,
        not_applicable={part: why for part, why in probes.not_applicable.items() if part not in gated},
        canary_membership=canaries.membership.attacks,
        record_membership=records.membership.attacks,
        ranks=canaries.ranks,
        prompts=prompts,
        verbatim=verbatim.report,
        epsilon=epsilon,
        extracted_canaries=tuple(
            ExtractedCanary(prompt=canary.prompt, secret=canary.secret)
            for canary in canaries.extracted[:_EXAMPLES]
        ),
        leaked_records=tuple(sorted(leaked)) if policy.name_records else (),
        plots=Plots(
            canary_roc=canaries.membership.roc,
            top_ranks=canaries.top_ranks,
            record_roc=records.membership.roc,
        ),
    )
    return _judged(measured, private=claim is not None)


def _judged(audit: Audit, *, private: bool) -> Audit:
    figures = {name: worst(audit, name) for name in ("membership_auc", "exposure_bits", "extraction_rate")}
    audit = audit.model_copy(update={"verdict": decide(audit), "needed": probes_needed(audit), **figures})
    words = {"findings": explain(audit), "advice": advise(audit, private=private), "warnings": caution(audit)}
    return audit.model_copy(update=words)


def _name(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def _count(probes: Probes) -> Counts:
    def short(records: Iterable[RecordProbe]) -> int:
        return sum(not record.extractable for record in records) if probes.task in WRITTEN else 0

    return Counts(
        canaries=len(probes.canaries),
        controls=len(probes.controls),
        repeats=probes.repeats,
        cut_canaries=probes.cut_canaries,
        members=len(probes.members),
        member_subjects=len({record.subject for record in probes.members}),
        short_members=short(probes.members),
        held_out=len(probes.held_out),
        held_out_subjects=len({record.subject for record in probes.held_out}),
        short_held_out=short(probes.held_out),
    )
