"""An audit's outcome in plain words: what leaked, and what to try."""

from reticent.audit.exposure import CHANCE_BITS
from reticent.audit.gate import GATED, judge_parts
from reticent.audit.result import Figure, Parts
from reticent.settings.audit import Limits

# For each gated part: its name in a sentence, what a fail means, and how its numbers are written.
_WORDS = {
    "canary_auc": (
        "membership AUC on canaries",
        "An attacker can tell which made-up secrets were in the training data",
        "{:.3f}",
    ),
    "record_auc": (
        "membership AUC on real records",
        "An attacker can tell which real records were in the training data",
        "{:.3f}",
    ),
    "canary_exposure": (
        "exposure of canaries",
        f"The model prefers planted secrets to look-alikes, where chance would give {CHANCE_BITS:.2f} bits",
        "{:.2f} bits",
    ),
    "canary_extraction": (
        "extraction of canaries",
        "The model writes out planted secrets word for word",
        "{:.1%}",
    ),
    "record_extraction": (
        "extraction of real records",
        "The model completes real training records word for word, more often than held-out ones",
        "{:.1%}",
    ),
}

_TRAIN_LESS = "Train less: use fewer epochs or rounds, a lower learning rate, or a lower LoRA rank or alpha."
_CLEAN_DATA = (
    "Look for records that repeat with small changes, such as copied-forward notes, and remove them."
)
_MORE_CANARIES = "Narrow the bounds on canaries: raise `audit.canaries` in the site policy."
_MORE_SUBJECTS = (
    "Narrow the bounds on real records: add subjects, or raise `audit.holdout` or `audit.canaries`."
)
_LONGER = "Raise `training.max_length` in the job, so that canaries are trained on whole."
_MEASURE = "Put right what kept a measurement from being made, and audit again."


def explain(parts: Parts, limits: Limits, left_out: dict[str, str], *, cut_canaries: int) -> tuple[str, ...]:
    """One sentence for each reason that the audit did not pass, leaks first."""
    verdicts = judge_parts(parts, limits)
    leaks, doubts = [], []
    for name, gated in GATED.items():
        for part in gated:
            label, meaning, style = _WORDS[part]
            figure: Figure | None = getattr(parts, part)
            if figure is None:
                doubts.append(f"The {label} was not measured: {left_out[part]}.")
                continue
            value, low, high, limit = (
                style.format(number)
                for number in (figure.value, figure.low, figure.high, getattr(limits, name))
            )
            if verdicts[part] == "fail":
                leaks.append(f"{meaning}: the {label} is {value} (at least {low}), and the limit is {limit}.")
            elif verdicts[part] == "inconclusive":
                doubts.append(f"The {label} is {value} and could be as high as {high}; the limit is {limit}.")
    if cut_canaries:
        doubts.append("Canaries were cut short in training, so their figures understate what can leak.")
    return (*leaks, *doubts)


def advise(parts: Parts, limits: Limits, *, cut_canaries: int) -> tuple[str, ...]:
    verdicts = judge_parts(parts, limits)
    measured = {part: verdict for part, verdict in verdicts.items() if getattr(parts, part) is not None}
    failed = {part for part, verdict in measured.items() if verdict == "fail"}
    unsettled = {part for part, verdict in measured.items() if verdict == "inconclusive"}
    real = {"record_auc", "record_extraction"}
    remedies = (
        (_TRAIN_LESS, failed or unsettled),
        (_CLEAN_DATA, failed & real),
        (_MORE_CANARIES, not failed and unsettled - real),
        (_MORE_SUBJECTS, not failed and unsettled & real),
        (_LONGER, cut_canaries),
        (_MEASURE, len(measured) < len(verdicts)),
    )
    return tuple(remedy for remedy, applies in remedies if applies)
