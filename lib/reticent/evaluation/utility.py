"""The one figure of usefulness that every trainer reports."""

import math
import sys
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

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
