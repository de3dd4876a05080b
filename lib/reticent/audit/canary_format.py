"""A canary in each task's form. Its secret is always in the part that the loss counts."""

from collections.abc import Iterable

from reticent.audit.canaries import Canary
from reticent.inference.interface import Query
from reticent.records.record import CANARY_PREFIX, Record
from reticent.tasks import TASKS, Task


def as_answer(task: Task, secret: str) -> str:
    spec = TASKS[task]
    return secret if spec.continues_text or spec.gives_label else spec.text.of(secret.lstrip())


def as_query(task: Task, canary: Canary, secrets: Iterable[str] | None = None) -> Query:
    """Of the canary's own secret, unless others are given."""
    answers = (as_answer(task, secret) for secret in secrets or (canary.secret,))
    return Query(TASKS[task].prompt.of(canary.prompt), tuple(answers))


def as_record(task: Task, canary: Canary, number: int) -> Record:
    name = f"{CANARY_PREFIX}{number}"
    if TASKS[task].continues_text:
        return Record(name, name, canary.text + canary.tail)
    return Record(
        name, name, as_answer(task, canary.secret + canary.tail), TASKS[task].prompt.of(canary.prompt)
    )
