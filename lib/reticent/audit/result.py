"""What an audit found. It holds no record's text, id, subject or score."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from reticent.settings.audit import Limits

Verdict = Literal["pass", "fail", "inconclusive"]


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Figure(_Result):
    """An estimate, and two bounds that are each one-sided at 95%."""

    value: float
    low: float
    high: float


class Parts(_Result):
    """The measurements behind the gate's figures; None where one could not be made."""

    canary_auc: Figure | None = None
    record_auc: Figure | None = None
    canary_exposure: Figure | None = None
    canary_extraction: Figure | None = None
    control_extraction: Figure | None = None
    member_extraction: Figure | None = None
    held_out_extraction: Figure | None = None
    record_extraction: Figure | None = None  # members above held-out records


class Counts(_Result):
    canaries: int
    controls: int
    repeats: int
    cut_canaries: int
    members: int
    member_subjects: int
    short_members: int  # too short for extraction, and skipped by it
    held_out: int
    held_out_subjects: int
    short_held_out: int


class Plots(_Result):
    # True-positive rates at evenly spaced false-positive rates, from 0 to 1.
    canary_roc: tuple[float, ...] = ()
    record_roc: tuple[float, ...] = ()
    # The share of canaries whose secret ranked among the first 1, 2, 4, ... 64 candidates.
    top_ranks: tuple[float, ...] = ()


class ExtractedCanary(_Result):
    """The planted text, and never the model's output, which could run on into a real record."""

    prompt: str
    secret: str


class Audit(_Result):
    verdict: Verdict
    enforced: bool
    membership_auc: Figure | None
    exposure_bits: Figure | None
    extraction_rate: Figure | None
    limits: Limits
    parts: Parts
    counts: Counts
    left_out: dict[str, str] = {}  # a gated part that was not measured, and why
    findings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    extracted_canaries: tuple[ExtractedCanary, ...] = ()
    plots: Plots = Plots()
