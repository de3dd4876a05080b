"""What is read from a question."""

from dataclasses import dataclass, field

from reticent.settings.schema import Schema

FEW_FEATURES = 4  # a doubt that is about no more names them, and a short reply is taken to be about them


@dataclass(frozen=True)
class Doubt:
    """A sentence for whoever asked. It quotes their words, so it is never logged."""

    text: str = field(repr=False)
    features: frozenset[str] = frozenset()  # stating one of these settles it
    withholds: bool = False  # no label is given while it stands


NOTHING_READ = Doubt("No feature has a value, so the answer is the same as for any case.")


@dataclass(frozen=True)
class Reading:
    """The row that a question states, the words that each value came from, and the doubts about it."""

    features: dict[str, float | str | None] = field(repr=False)
    sources: dict[str, str] = field(default_factory=dict, repr=False)
    doubts: tuple[Doubt, ...] = ()
    on_topic: bool = False  # it has a word close to the schema's name, description or label
    off_topic: bool = False  # it seems to ask for something other than the label
    is_reworded: bool = False  # it asks in words of its own, to which a bare "yes" may mean the opposite
    retracted: frozenset[str] = frozenset()  # features of which it denies a value, and gives none

    @property
    def stated(self) -> dict[str, float | str]:
        return {name: value for name, value in self.features.items() if value is not None}

    @property
    def evidence(self) -> float:
        """The number of values that were read, in which a doubted one counts half."""
        doubted = {name for doubt in self.doubts for name in doubt.features}
        return sum(0.5 if name in doubted else 1 for name in self.stated)


def missing_required(schema: Schema, stated: dict[str, float | str]) -> list[Doubt]:
    return [
        Doubt(f"{name} is required, and was not given.", frozenset({name}), withholds=True)
        for name, feature in schema.features.items()
        if feature.required and name not in stated
    ]


def reading_of_row(schema: Schema, row: dict[str, float | str | None]) -> Reading:
    """For a row that was sent as one, with the doubts that even such a row can raise."""
    reading = Reading(row)
    outside = [
        Doubt(
            f"{name} is outside its range, {shown(bounds[0])} to {shown(bounds[1])}; the nearer end was used."
        )
        for name, value in reading.stated.items()
        if (bounds := schema.features[name].range) and not bounds[0] <= float(value) <= bounds[1]
    ]
    empty = [] if reading.stated else [NOTHING_READ]
    return Reading(row, doubts=(*missing_required(schema, reading.stated), *outside, *empty))


def what_is_predicted(schema: Schema) -> str:
    return schema.description or schema.label.description or schema.label.name


def shown(value: float | str | None) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
