"""Rows drawn from a schema alone."""

import math
from random import Random

from reticent.settings.schema import Feature, Schema


def random_row(schema: Schema, rng: Random, missing: float = 0.0) -> dict[str, float | str | None]:
    """`missing` is each feature's chance of having no value."""
    return {
        name: None if rng.random() < missing else random_value(feature, rng)
        for name, feature in schema.features.items()
    }


def random_value(feature: Feature, rng: Random) -> float | str:
    if feature.type == "category":
        return rng.choice(feature.values)
    low, high = feature.bounds
    # Real amounts crowd the low end of a range that was set wide enough for the outliers.
    value = low + (high - low) * rng.random() ** rng.choice((1, 1, 3))
    decimals = max(0, 2 - math.floor(math.log10(high - low)))
    if high - low >= 2 and rng.random() < 0.7:
        decimals = 0
    return min(max(round(value, decimals + (rng.random() < 0.1)), low), high) + 0.0
