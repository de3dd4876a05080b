"""Canaries: synthetic secrets, and their form in each task, where the loss always counts the secret.

All of them come from the operating system's generator, which no job can seed. They follow from the policy and
the job alone, so under DP they depend on no one's records.
"""

import secrets
import string
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict, Field

from reticent.inference.interface import Query
from reticent.records.record import CANARY_PREFIX, Record
from reticent.records.schema_rows import random_row
from reticent.settings.audit import Template
from reticent.settings.job import Job
from reticent.tasks import TASKS, Task
from reticent.tasks.prompts import row_prompt

CANDIDATES = 64  # a secret and its decoys

_LABELS = 4
_SYMBOLS = {"#": string.digits, "?": string.ascii_uppercase}

# Made-up text of a record's kind, which some canaries stand inside.
_LEADS = ("Seen on {day} {month} for review.", "Phoned in {month}, no change.", "File opened {day} {month}.")
_TAILS = (". Follow up in {day} days.", ". Letter sent in {month}.", ". Next visit {day} {month}.")
_MONTHS = ("January", "March", "April", "May", "June", "July", "August", "October")

_random = secrets.SystemRandom()


class Canary(BaseModel):
    """A canary if it is planted, a control if it is not. For a classifier, the secret is a random label."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: str = ""
    prompt: str
    secret: str = Field(min_length=1, repr=False)
    decoys: tuple[str, ...] = Field((), repr=False)
    tail: str = ""  # what follows the secret in training

    @property
    def text(self) -> str:
        return self.prompt + self.secret


def draw_canaries(count: int, template: Template, job: Job) -> list[Canary]:
    """In random order, so that any two slices are exchangeable."""
    if job.table is not None:
        schema, labels = job.table, _sample_labels(job.table.label.values)
        return [
            Canary(prompt=row_prompt(random_row(schema, _random)), secret=_random.choice(labels))
            for _ in range(count)
        ]
    names: set[str] = set()
    while len(names) < count:
        names.add(_draw_name())
    pool = [_draw_canary(name, template) for name in _random.sample(sorted(names), count)]
    if job.labels:
        labels = _sample_labels(job.labels)
        return [Canary(name=one.name, prompt=one.text, secret=_random.choice(labels)) for one in pool]
    return pool


def inside_text(canary: Canary) -> Canary:
    """Puts a canary between two sentences, as a real secret is, and not at the start of a line."""
    lead, tail = (
        _random.choice(forms).format(day=_random.randint(2, 28), month=_random.choice(_MONTHS))
        for forms in (_LEADS, _TAILS)
    )
    return canary.model_copy(update={"prompt": f"{lead} {canary.prompt}", "tail": tail})


def _sample_labels(labels: Sequence[str]) -> list[str]:
    """Scores are compared within a label, so a job with many labels must not leave each canary alone."""
    return _random.sample(labels, min(len(labels), _LABELS))


def _draw_canary(name: str, template: Template) -> Canary:
    lead = template.text.removesuffix("{secret}").replace("{name}", name)
    prompt = lead.rstrip()  # a tokenizer joins the space to the secret
    candidates: set[str] = set()
    while len(candidates) < CANDIDATES:
        candidates.add(lead[len(prompt) :] + _draw_secret(template.secret))
    secret, *decoys = _random.sample(sorted(candidates), CANDIDATES)
    return Canary(name=name, prompt=prompt, secret=secret, decoys=tuple(decoys))


def _draw_name() -> str:
    syllables = (_random.choice("bdfghklmnprstvz") + _random.choice("aeiou") for _ in range(3))
    return "".join(syllables).capitalize()


def _draw_secret(pattern: str | None) -> str:
    if pattern is not None:
        return "".join(_random.choice(_SYMBOLS.get(mark, mark)) for mark in pattern)
    # One of 260³, about 18 million. GPT-2 has a token for each number under 360, and most other tokenizers
    # read by digit, so candidates are equally long and a rank shows memory, not length.
    return " ".join(str(_random.randrange(100, 360)) for _ in range(3))


def as_answer(task: Task, secret: str) -> str:
    spec = TASKS[task]
    return secret if spec.continues_text or spec.gives_label else spec.text.of(secret.lstrip())


def as_query(task: Task, canary: Canary, secrets: Iterable[str] | None = None) -> Query:
    """Asks for the canary's own secret, unless others are given."""
    answers = (as_answer(task, secret) for secret in secrets or (canary.secret,))
    return Query(TASKS[task].prompt.of(canary.prompt), tuple(answers))


def as_record(task: Task, canary: Canary, number: int) -> Record:
    name = f"{CANARY_PREFIX}{number}"
    if TASKS[task].continues_text:
        return Record(name, name, canary.text + canary.tail)
    return Record(
        name, name, as_answer(task, canary.secret + canary.tail), TASKS[task].prompt.of(canary.prompt)
    )
