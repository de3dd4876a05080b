"""What runs under differential privacy. It is stored as it is, and ε is derived from it."""

from dataclasses import dataclass

from reticent.settings.job import Unit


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
