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


class WrittenAnswers(BaseModel):
    """ROUGE-L, from 0 to 1, of the answers that a chat model and its base write for held-out prompts."""

    model_config = ConfigDict(frozen=True)

    base: float
    tuned: float
    records: int


class Utility(BaseModel):
    """How useful the tuned model is beside its base, measured on held-out records."""

    model_config = ConfigDict(frozen=True)

    metric: Literal["perplexity", "accuracy", "exact_match"] = "perplexity"
    base: Perplexity
    tuned: Perplexity
    tokens: int = Field(ge=0)  # that were measured; records, unless the metric is perplexity
    rouge_l: WrittenAnswers | None = None
    # Of a table's tuned model, where enough held-out rows have different labels.
    auc: float | None = None
    balanced_accuracy: float | None = None

    def scores(self) -> dict[str, tuple[float, float]]:
        """The base's and the tuned model's, by each metric that was measured."""
        written = {"rouge_l": (self.rouge_l.base, self.rouge_l.tuned)} if self.rouge_l else {}
        return {self.metric: (self.base, self.tuned), **written}

    def not_improved(self) -> list[str]:
        """The metrics by which the tuned model is no better than its base."""
        return [name for name, (base, tuned) in self.scores().items() if not is_better(name, tuned, base)]


def is_better(metric: str, value: float, than: float) -> bool:
    return value < than if metric == "perplexity" else value > than
