"""A table's public schema. Nothing in it is covered by differential privacy."""

import hashlib
import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from reticent.normalization import fold
from reticent.settings.base import Name, Settings

MAX_FEATURES = 200
MAX_VALUES = 256  # of one category, or of the label
MAX_INPUTS = 2000  # numbers, and categories' values and synonyms, together

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)]
Bound = Annotated[float, Field(ge=-1e15, le=1e15)]


def in_years(day: date) -> float:
    """A date as a model reads it: 2 July 2021 is about 2021.5."""
    return round(day.year + (day.timetuple().tm_yday - 1) / 366, 4)


class Feature(Settings):
    """One input column: a number or a date in a range, or one of a list of categories."""

    type: Literal["number", "date", "category"]
    range: tuple[Bound, Bound] | None = None
    values: tuple[Word, ...] = Field((), max_length=MAX_VALUES)
    description: Description = ""
    # Other ways to say a value, for questions: {nonprob: [free of problems]}
    synonyms: dict[Word, Annotated[tuple[Word, ...], Field(max_length=20)]] = Field(default_factory=dict)
    # Codes that stand for no value, such as -999. Unset, it is no part of the schema's digest.
    missing: tuple[Word, ...] = Field((), max_length=20, exclude_if=lambda codes: not codes)
    # A question that does not state it gets no label. Unset, it is no part of the digest either.
    required: bool = Field(False, exclude_if=lambda required: not required)

    @model_validator(mode="before")
    @classmethod
    def _codes_and_dates(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        if isinstance(codes := written.get("missing"), list | tuple):
            written = written | {"missing": list(map(str, codes))}
        if written.get("type") == "date" and isinstance(bounds := written.get("range"), list | tuple):
            try:
                years = [
                    b if isinstance(b, int | float) else in_years(date.fromisoformat(str(b))) for b in bounds
                ]
            except ValueError:
                raise ValueError("a date's range is written [2015-01-01, 2025-01-01]") from None
            written = written | {"range": years}
        return written

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type != "category":
            if self.values or self.synonyms:
                raise ValueError(f"a {self.type} has a `range`, and neither `values` nor `synonyms`")
            if self.range is None or self.range[0] >= self.range[1]:
                raise ValueError(f"a {self.type} needs `range: [low, high]`, with low below high")
            return self
        if self.range is not None or not self.values:
            raise ValueError("a category has `values: [a, b]`, and no `range`")
        _require_distinct(
            "values and codes for missing" if self.missing else "values", (*self.values, *self.missing)
        )
        if unknown := set(self.synonyms) - set(self.values):
            raise ValueError(f"`synonyms` names {min(unknown)}, which is not among `values`")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        assert self.range is not None
        return self.range


class Label(Settings):
    """The column that a table model predicts, and its classes."""

    name: Word
    values: tuple[Word, ...] = Field(max_length=MAX_VALUES)
    description: Description = ""

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        if len(self.values) < 2:
            raise ValueError("a label needs at least two `values`")
        _require_distinct("values", self.values)
        return self


class Schema(Settings):
    """A table's features and label. It is public, and fixes the model's inputs and outputs."""

    name: Name
    description: Description = ""
    features: dict[Word, Feature] = Field(min_length=1, max_length=MAX_FEATURES)
    label: Label

    @model_validator(mode="after")
    def _columns_are_distinct(self) -> Self:
        _require_distinct("features and the label", [*self.features, self.label.name], ignored=r"[\s_.-]")
        features = self.features.values()
        synonyms = sum(len(words) for feature in features for words in feature.synonyms.values())
        if sum(len(feature.values) or 1 for feature in features) + synonyms > MAX_INPUTS:
            raise ValueError(f"over the limit of {MAX_INPUTS:,} numbers, values and synonyms; merge some")
        return self

    @property
    def digest(self) -> str:
        """Order counts, since it fixes the model's inputs and outputs."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


def _require_distinct(what: str, names: Iterable[str], ignored: str = r"(?!)") -> None:
    seen: set[str] = set()
    for name in names:
        key = re.sub(ignored, "", fold(name))
        if key in seen:
            raise ValueError(f"{name} is repeated among the {what}, where case and spacing do not count")
        seen.add(key)
