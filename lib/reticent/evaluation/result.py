"""The results of evaluating a model. They hold no record's text."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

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
