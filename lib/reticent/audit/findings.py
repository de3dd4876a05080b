"""An audit's outcome in plain words: what leaked, and what to try."""

from typing import NamedTuple

from reticent.audit.exposure import CHANCE_BITS
from reticent.audit.gate import gated_parts, judge_parts
from reticent.audit.result import Audit, Figure


class Words(NamedTuple):
    label: str  # in a sentence
    meaning: str  # of a fail
    style: str  # of its numbers
    probes: str  # what it counts


_CANARIES, _SUBJECTS = "canaries", "subjects on each side"
_TELLS = "An attacker can tell {} in the training data"
WORDS = {
    "canary_auc": Words(
        "membership AUC on canaries", _TELLS.format("which made-up secrets were"), "{:.3f}", _CANARIES
    ),
    "record_auc": Words(
        "membership AUC on real records", _TELLS.format("which real records were"), "{:.3f}", _SUBJECTS
    ),
    "canary_exposure": Words(
        "exposure of canaries",
        f"The model prefers planted secrets to look-alikes, where chance would give {CHANCE_BITS:.2f} bits",
        "{:.2f} bits",
        _CANARIES,
    ),
    "canary_extraction": Words(
        "extraction of canaries", "The model writes out planted secrets word for word", "{:.1%}", _CANARIES
    ),
    "record_extraction": Words(
        "extraction of real records",
        "The model completes real training records word for word, more often than held-out ones",
        "{:.1%}",
        _SUBJECTS,
    ),
    "zlib_auc": Words("membership AUC by zlib", _TELLS.format("what was"), "{:.3f}", "probes on each side"),
    "min_k_auc": Words(
        "membership AUC by Min-K%++", _TELLS.format("what was"), "{:.3f}", "probes on each side"
    ),
    "prompt_leakage": Words(
        "leakage of canaries under many prompts",
        "The model gives planted secrets away when it is asked in several ways",
        "{:.1%}",
        "canaries in `audit.prompt_attacks`",
    ),
    "verbatim_extraction": Words(
        "verbatim extraction from long prefixes",
        "The model continues real training records almost word for word, more often than held-out ones",
        "{:.1%}",
        "records in `audit.verbatim_records`",
    ),
}

_MANY_NAMED = 0.1

_TRAIN_LESS = "Train less: use fewer epochs or rounds, a lower learning rate, or a lower LoRA rank or alpha."
_USE_DP = "Train with differential privacy, which bounds what any attack can learn of one record."
_CLEAN_DATA = (
    "Look for records that repeat with small changes, such as copied-forward notes, and remove them."
)
_MORE_CANARIES = "Narrow the bounds on canaries: raise `audit.canaries` in the site policy."
MORE_SUBJECTS = (
    "Narrow the bounds on real records: add subjects, or raise `audit.holdout` or `audit.canaries`."
)
_LONGER = "Raise `training.max_length` in the job, so that canaries are trained on whole."
_MEASURE = "Put right what kept a measurement from being made, and audit again."
_BROKEN_DP = (
    "Do not rely on this run's ε. Unless this is chance, the privacy mechanism has a fault: report it."
)


def explain(audit: Audit) -> tuple[str, ...]:
    """One sentence for each reason that the audit did not pass, leaks first."""
    verdicts = judge_parts(audit)
    leaks, doubts = [], []
    if (bound := audit.epsilon) and bound.refutes:
        leaks.append(
            f"The model reveals more than its differential privacy allows: ε is at least "
            f"{bound.lower_bound:.2f}, and {bound.claimed:.2f} was claimed."
        )
    for part, most in gated_parts(audit.parts, audit.limits, audit.not_applicable).items():
        label, meaning, style, probes = WORDS[part]
        figure: Figure | None = getattr(audit.parts, part)
        if figure is None:
            doubts.append(f"The {label} was not measured: {audit.left_out[part]}.")
            continue
        value, low, high, limit = map(style.format, (figure.value, figure.low, figure.high, most))
        over = f"just over {limit}"  # for a bound that is past the limit, and rounds to it
        if verdicts[part] == "fail":
            least = over if low == limit else low
            leaks.append(f"{meaning}: the {label} is {value} (at least {least}), and the limit is {limit}.")
        elif verdicts[part] == "inconclusive":
            outlook = "That is too near the limit for more probes to settle."
            if part in audit.needed:
                outcome = "a pass" if figure.value < most else "a fail"
                outlook = (
                    f"If the estimate holds, about {audit.needed[part]} {probes} would make it {outcome}."
                )
            reach = over if high == limit else f"as high as {high}"
            doubts.append(f"The {label} is {value} and could be {reach}; the limit is {limit}. {outlook}")
    if "epsilon" in audit.left_out:
        doubts.append(f"The lower bound on ε was not measured: {audit.left_out['epsilon']}.")
    if audit.counts.cut_canaries:
        doubts.append("Canaries were cut short or masked in training, so their figures understate leakage.")
    return (*leaks, *doubts)


def caution(audit: Audit) -> tuple[str, ...]:
    """An AUC is an average, and can be within its limit while some members are named with certainty."""
    rates = [
        attack.tpr_at_1_percent_fpr
        for table in (audit.canary_membership, audit.record_membership)
        for score, attack in table.items()
        if score != "base" and attack.tpr_at_1_percent_fpr.low > _MANY_NAMED
    ]
    if audit.verdict == "fail" or not rates:
        return ()
    return (
        f"an attacker can name {max(rate.value for rate in rates):.0%} of the probes that were trained on, "
        "while wrongly naming 1% of the others. The gate's averages do not judge this",
    )


def advise(audit: Audit, *, private: bool) -> tuple[str, ...]:
    measured = {part: v for part, v in judge_parts(audit).items() if part not in audit.left_out}
    failed = {part for part, verdict in measured.items() if verdict == "fail"}
    unsettled = {part for part, verdict in measured.items() if verdict == "inconclusive"}
    real = {"record_auc", "record_extraction", "verbatim_extraction"}
    remedies = (
        (_BROKEN_DP, audit.epsilon and audit.epsilon.refutes),
        (_TRAIN_LESS, failed or unsettled),
        (_CLEAN_DATA, failed & real),
        (_USE_DP, failed and not private and audit.task != "retrieval_qa"),
        (_MORE_CANARIES, not failed and unsettled - real and audit.counts.canaries),
        (MORE_SUBJECTS, not failed and unsettled & real),
        (_LONGER, audit.counts.cut_canaries),
        (_MEASURE, audit.left_out),
    )
    return tuple(remedy for remedy, applies in remedies if applies)
