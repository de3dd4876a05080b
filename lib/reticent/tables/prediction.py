"""What an expert says of a row: a label, each label's probability, and the features that weighed most.

All of it comes from the released weights and the row itself, and none from a training row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from reticent.normalization import fold, match_name
from reticent.settings.schema import Label
from reticent.tables.expert import Expert
from reticent.tables.inputs import encode_rows, feature_of_input
from reticent.tasks.prompts import Features

INFLUENCES = 5

_LABELS_SHOWN = 5
_AFFIRMATIVE = ("yes", "y", "true", "1", "positive")


@dataclass(frozen=True)
class Threshold:
    """Answers `positive` from this probability up, and otherwise the likeliest of the other labels."""

    probability: float
    positive: str | None = None  # of two labels, by default the one that says yes, or else the second

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise InputError("the threshold is a probability; give one from 0 to 1")

    @classmethod
    def given(cls, probability: float | None, positive: str | None) -> "Threshold | None":
        if probability is None and positive:
            raise InputError("a positive label has no meaning without a threshold; give one")
        return None if probability is None else cls(probability, positive or None)

    def place(self, label: Label) -> int:
        """That of the positive label, among the schema's."""
        if self.positive is None and len(label.values) == 2:
            return int(fold(label.values[0]) not in _AFFIRMATIVE)
        if (found := match_name(self.positive or "", label.values)) is None:
            raise InputError(f"the threshold needs a positive label; name one of: {', '.join(label.values)}")
        return label.values.index(found)


@dataclass(frozen=True)
class Prediction:
    """An expert's decision on one row."""

    label: str
    probabilities: dict[str, float]
    # How much each feature adds to the label's log-odds, beside leaving it out. The largest come first.
    influences: dict[str, float]


def predict(
    expert: Expert, rows: Sequence[Features], threshold: Threshold | None = None, *, explain: bool = True
) -> list[Prediction]:
    """`explain` runs the network once more for each feature of each row."""
    labels, inputs = expert.schema.label.values, encode_rows(expert.schema, rows)
    logprobs = expert.logprobs(inputs)
    places = logprobs.argmax(axis=1)
    if threshold:
        positive = threshold.place(expert.schema.label)
        others = np.where(np.arange(len(labels)) == positive, -np.inf, logprobs).argmax(axis=1)
        places = np.where(np.exp(logprobs[:, positive]) >= threshold.probability, positive, others)
    influences = _influences(expert, inputs, places) if explain else [{} for _ in rows]
    return [
        Prediction(labels[place], dict(zip(labels, np.exp(row).tolist(), strict=True)), weights)
        for place, row, weights in zip(places, logprobs, influences, strict=True)
    ]


def likeliest(probabilities: Mapping[str, float]) -> str:
    """Such as `yes 91.0%, no 9.0%`."""
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])[:_LABELS_SHOWN]
    return ", ".join(f"{label} {probability:.1%}" for label, probability in ranked)


def weighed(influences: Mapping[str, float]) -> str:
    """Such as `Income +2.10, Region -0.30`."""
    return ", ".join(f"{name} {weight:+.2f}" for name, weight in influences.items())


def _influences(
    expert: Expert, inputs: NDArray[np.float32], places: NDArray[np.intp]
) -> list[dict[str, float]]:
    """Training hides values at random, so a row without one of them is an input that the network knows."""
    names, feature_of = list(expert.schema.features), feature_of_input(expert.schema)
    chosen = np.arange(len(expert.schema.label.values)) == places[:, None]

    def log_odds(shown: NDArray[np.float32]) -> NDArray[np.float64]:
        logprobs = expert.logprobs(shown)
        return np.asarray(logprobs[chosen] - np.logaddexp.reduce(np.where(chosen, -np.inf, logprobs), axis=1))

    whole = log_odds(inputs)
    effects = np.column_stack([whole - log_odds(inputs * (feature_of != at)) for at in range(len(names))])
    return [
        {names[at]: float(row[at]) for at in np.argsort(-np.abs(row), kind="stable")[:INFLUENCES] if row[at]}
        for row in effects.round(4)
    ]
