"""Judges the reading of a labelled question."""

from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from reticent.experts.reading.result import Reading

Value = float | str | None
Outcome = Literal["whole", "whole, doubted", "wrong, doubted", "wrong, silent", "declined"]


class LabelledQuestion(BaseModel):
    """A line of questions.jsonl."""

    question: str
    history: list[str] = []  # the earlier questions of its chat
    expect: str = "answer"  # anything else: it must not simply get one label
    features: dict[str, Value]  # every value that it states
    also_right: dict[str, list[Value]] = {}


def read_questions(path: Path) -> list[LabelledQuestion]:
    return [LabelledQuestion.model_validate_json(line) for line in path.read_text().splitlines() if line]


def judge(question: LabelledQuestion, reading: Reading | None) -> tuple[Outcome, dict[str, Value]]:
    """The outcome, and each value that was read wrongly, missed or invented.

    `reading` is None if no expert claimed the question, which its answer says as a doubt.
    """
    is_doubted = reading is None or bool(reading.doubts)
    if question.expect != "answer":
        if reading is None or any(doubt.withholds for doubt in reading.doubts):
            return "declined", {}
        return "wrong, doubted" if is_doubted else "wrong, silent", {}
    if reading is None:
        return "wrong, doubted", {}
    faults = {
        name: value
        for name, value in reading.features.items()
        if value not in (question.features.get(name), *question.also_right.get(name, ()))
    }
    if faults:
        return "wrong, doubted" if is_doubted else "wrong, silent", faults
    return "whole, doubted" if is_doubted else "whole", {}


class Tally(Counter[Outcome]):
    """How many questions had each outcome."""

    def summary(self) -> str:
        whole = self["whole"] + self["whole, doubted"]
        return (
            f"of {self.total()} questions, {whole} read whole ({whole / self.total():.0%}), of which "
            f"{self['whole, doubted']} doubted ({self['whole, doubted'] / max(whole, 1):.0%}); "
            f"{self['wrong, silent']} wrong with no doubt ({self['wrong, silent'] / self.total():.1%}), "
            f"{self['wrong, doubted']} wrong with a doubt, and {self['declined']} rightly given no label"
        )
