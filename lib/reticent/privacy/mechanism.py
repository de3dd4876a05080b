"""What runs under differential privacy. It is stored as it is, and ε is derived from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from reticent.settings.job import Privacy, Unit


@dataclass(frozen=True)
class Mechanism:
    """One round of DP-SGD. Every field follows from the job and the declared size, never from the data.

    Each of `steps` steps takes each unit with chance `sample_rate`, clips each unit's whole gradient to
    `clip`, adds Gaussian noise of deviation `noise_multiplier · clip` to the sum, and divides by
    `expected_batch`.
    """

    unit: Unit
    noise_multiplier: float
    sample_rate: float
    steps: int
    clip: float
    expected_batch: int


def composed(jobs: Sequence[Privacy | None]) -> Privacy | None:
    """Terms that hold for all these jobs together, by basic composition. None if there are none to state."""
    private = [one for one in jobs if one]
    if len(private) < len(jobs) or len({one.unit for one in private}) != 1:
        return None
    sums = {key: math.fsum(getattr(one, key) for one in private) for key in ("epsilon", "delta")}
    try:
        return Privacy.model_validate(dict(private[-1]) | sums)
    except ValidationError:  # past the largest ε or δ that a job may have
        return None
