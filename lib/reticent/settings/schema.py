"""A table's public schema."""

from typing import Literal

from reticent.settings.base import Name, Settings


class Feature(Settings):
    type: Literal["number", "category"]
    range: tuple[float, float] | None = None
    values: tuple[str, ...] = ()
    description: str = ""


class Label(Settings):
    name: str
    values: tuple[str, ...]


class Schema(Settings):
    name: Name
    description: str = ""
    features: dict[str, Feature]
    label: Label
