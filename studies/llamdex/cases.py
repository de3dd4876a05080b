"""A public table, split 80/20, with its test rows masked and put as questions."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import mode

import yaml

from studies.harness import Json, data_file
from studies.llamdex.settings import Settings

TABLES = Path(__file__).parent / "tables"
PHRASES: Json = yaml.safe_load((TABLES / "questions.yaml").read_text())

Row = dict[str, float | str | None]

# The file, its delimiter, and whether it has a header.
_FILES = {
    "titanic": ("titanic/titanic.csv", ",", True),
    "wine": ("wine_quality/winequality-white.csv", ";", True),
    "bank": ("bank_marketing/bank-full.csv", ";", True),
    "nursery": ("nursery/nursery.data", ",", False),
}
_SMALL_NUMBERS = {0.0: "zero", 1.0: "one", 2.0: "two", 3.0: "three"}


@dataclass(frozen=True)
class Case:
    name: str
    features: Json  # as in the schema
    label: str
    labels: list[str]
    train: list[Row]  # with the label
    rows: list[Row]  # for testing: masked, and without it
    truth: list[str]
    questions: list[str]

    @property
    def schema_file(self) -> Path:
        return TABLES / f"{self.name}.yaml"

    @property
    def majority(self) -> str:
        return str(mode(row[self.label] for row in self.train))

    def first(self, count: int | None) -> "Case":
        """With only that many test rows."""
        return replace(
            self, rows=self.rows[:count], truth=self.truth[:count], questions=self.questions[:count]
        )

    @classmethod
    def load(cls, name: str, settings: Settings) -> "Case":
        # Every scalar as text: to YAML 1.1, `no` is false.
        schema = yaml.load((TABLES / f"{name}.yaml").read_text(), yaml.BaseLoader)
        features, label = schema["features"], schema["label"]["name"]
        file, delimiter, headed = _FILES[name]
        with data_file(file).open(newline="") as lines:
            written = csv.DictReader(lines, None if headed else [*features, label], delimiter=delimiter)
            whole = [
                {key: value_of(features[key], row[key]) for key in features} | {label: row[label]}
                for row in written
            ]
        rng, cut = Random(settings.seed), len(whole) * 4 // 5
        rng.shuffle(whole)
        train, test = whole[:cut][: settings.train_rows], whole[cut:][: settings.test_rows]
        rows = [masked({key: row[key] for key in features}, settings.masked, rng) for row in test]
        truth, questions = [str(row[label]) for row in test], [phrased(name, row, rng) for row in rows]
        return cls(name, features, label, schema["label"]["values"], train, rows, truth, questions)


def value_of(feature: Json, text: str) -> float | str | None:
    """None for a value that the schema does not list, as the bank's `unknown`."""
    if feature["type"] == "number":
        return float(text)
    return text if text in feature["values"] else None


def masked(row: Row, share: float, rng: Random) -> Row:
    return {key: None if rng.random() < share else value for key, value in row.items()}


def phrased(table: str, row: Row, rng: Random) -> str:
    """A sentence for each value and an irrelevant one, in any order, and then the question."""
    phrases, sentences = PHRASES[table], []
    for name, value in row.items():
        ways = phrases["features"][name]
        if isinstance(value, str):
            said = rng.choice(phrases["values"].get(name, {}).get(value, [value]))
            sentences.append(rng.choice(ways[value] if isinstance(ways, dict) else ways).format(said))
        elif value is not None:
            spelt = value in _SMALL_NUMBERS and rng.random() < 0.5
            sentences.append(rng.choice(ways).format(_SMALL_NUMBERS[value] if spelt else f"{value:,.15g}"))
    sentences.append(rng.choice(PHRASES["asides"]))
    rng.shuffle(sentences)
    return " ".join([*sentences, rng.choice(phrases["asks"])])
