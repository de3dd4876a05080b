"""A canary in each task's form. Its secret is always in the part that the loss counts."""

from collections.abc import Iterable

from reticent.audit.canaries import Canary
from reticent.inference.interface import Query
from reticent.records.record import CANARY_PREFIX, Record
from reticent.tasks import Task
from reticent.tasks.prompts import chat_prompt, texts_prompt

LABELLED: tuple[Task, ...] = ("classification", "table")
WRITTEN: tuple[Task, ...] = ("text", "instruction")  # whose records' texts are prose


def as_prompt(task: Task, text: str) -> str:
    if task == "instruction":
        return chat_prompt([{"role": "user", "content": text}])
    return texts_prompt(text) if task in ("classification", "retrieval_qa") else text


def as_answer(task: Task, secret: str) -> str:
    if task == "instruction":
        return secret.lstrip()
    return texts_prompt(secret.lstrip()) if task == "retrieval_qa" else secret


def as_query(task: Task, canary: Canary, secrets: Iterable[str] | None = None) -> Query:
    """Of the canary's own secret, unless others are given."""
    answers = (as_answer(task, secret) for secret in secrets or (canary.secret,))
    return Query(as_prompt(task, canary.prompt), tuple(answers))


def as_record(task: Task, canary: Canary, number: int) -> Record:
    name = f"{CANARY_PREFIX}{number}"
    if task == "text":
        return Record(name, name, canary.text + canary.tail)
    return Record(name, name, as_answer(task, canary.secret + canary.tail), as_prompt(task, canary.prompt))
