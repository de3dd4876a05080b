"""The results of evaluating a model. They hold no record's text."""

import math
import sys
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Measure = Literal["perplexity", "accuracy", "choice", "generation", "answers"]


class Estimate(BaseModel):
    """A figure and its two-sided 95% interval, which is None where one unit is all that there is."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    value: float
    low: float | None
    high: float | None


class Evaluation(BaseModel):
    """What `reticent evaluate` prints for one measure."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    measure: Measure
    items: int  # records, questions or inputs that were scored
    figures: dict[str, Estimate]
    baselines: dict[str, float] = {}  # what needs no model
    details: dict[str, int | str] = {}


OVERFLOW = sys.float_info.max


# JSON has no infinity or NaN. The largest float still compares as worse than any real perplexity.
Perplexity = Annotated[float, AfterValidator(lambda value: value if math.isfinite(value) else OVERFLOW)]


class Utility(BaseModel):
    """How useful the tuned model is beside its base, measured on held-out records."""

    model_config = ConfigDict(frozen=True)

    metric: Literal["perplexity", "accuracy", "exact_match"] = "perplexity"
    base: Perplexity
    tuned: Perplexity
    tokens: int = Field(ge=0)  # that were measured; records, unless the metric is perplexity
