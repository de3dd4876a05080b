"""Turns a file's rows into training examples, for each task: which columns are read, and how."""

import json
import logging
import re
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

from reticent.errors import InputError
from reticent.normalization import match_name
from reticent.records.columns import Column, column_key, find_column, require_column
from reticent.records.table import Row, Table
from reticent.records.values import is_missing
from reticent.settings.job import Job
from reticent.settings.policy import Dataset
from reticent.tasks import TASKS
from reticent.tasks.prompts import CHAT, Message, chat_prompt, texts_prompt

log = logging.getLogger(__name__)

_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("question", "sentence"),
)
_ROLES = sorted({role for spec in TASKS.values() for role in spec.columns})
_SPEAKERS = {
    "system": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}


class Example(NamedTuple):
    """What a model is trained on: given `prompt`, produce `text`."""

    text: str
    prompt: str = ""


class RowFormatter(NamedTuple):
    """How one file's rows become examples."""

    needs: str  # what a row must have, in a message
    example: Callable[[Row], Example | None]  # None for a row that lacks it
    reserved: Collection[str] = ()  # columns that are the id or the subject only if they are named so
    # The subject of a row that names none, given whether it has an id. By default, its content is.
    own_subject: Callable[[Row, bool], str] | None = None
    finish: Callable[[], None] = lambda: None


@lru_cache(maxsize=4096)
def match_value(spelling: str, values: tuple[str, ...]) -> str | None:
    """Case and spacing do not count, nor the `.0` that a data frame adds to a whole number."""
    return match_name(spelling, values) or match_name(_whole(spelling), values)


def _whole(spelling: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", spelling.strip())


def formatter_for(table: Table, dataset: Dataset, job: Job | None, lenient: bool) -> RowFormatter:
    """For any task but a table's, whose schema chooses the columns: see `schema_rows.py`."""
    task = job.task if job else "text"
    for role in _ROLES:
        if role not in TASKS[task].columns and getattr(dataset, role) is not None:
            raise InputError(f"{table.source}: `{role}` has no meaning for the task {task}; leave it out")
    if "prompt" in TASKS[task].columns:
        named = {"prompt": dataset.prompt or dataset.text, "response": dataset.response or dataset.label}
        dataset = dataset.model_copy(update=named)
    formatters: dict[str, Callable[[Table, Dataset], RowFormatter]] = {
        "text": _texts,
        "instruction": _instructions,
        "classification": partial(_classification, labels=job.labels if job else (), lenient=lenient),
        "retrieval_qa": _questions,
    }
    return formatters[task](table, dataset)


def _texts(table: Table, dataset: Dataset) -> RowFormatter:
    text = require_column(table, dataset, "text")
    return RowFormatter("text", lambda row: Example(body) if (body := text.prose(row, "text")) else None)


def _classification(table: Table, dataset: Dataset, labels: tuple[str, ...], lenient: bool) -> RowFormatter:
    label = require_column(table, dataset, "label")
    columns = _classified_columns(table, dataset, label)
    numbered = not any(re.fullmatch(r"[-+]?\d+", name) for name in labels)
    warned = False

    def example(row: Row) -> Example | None:
        nonlocal warned
        texts = [text for column in columns if (text := column.prose(row, "text"))]
        if len(texts) < len(columns) or (cell := label.scalar(row, "label")) is None:
            return None
        name, whole = match_value(cell[:1000], labels), _whole(cell)
        if name is None and numbered and re.fullmatch(r"[0-9]{1,5}", whole) and int(whole) < len(labels):
            name = labels[int(whole)]
            if not warned:
                log.warning(
                    "%s: labels are numbers, so 0 is taken as `%s`, and so on", table.source, labels[0]
                )
                warned = True
        if name is None and not is_missing(cell) and not lenient:
            raise InputError(f"{row.where}: the label is not among the job's `labels`; mend it, or list it")
        return Example(name, texts_prompt(*texts)) if name else None

    return RowFormatter("text and listed label", example)


def _classified_columns(table: Table, dataset: Dataset, label: Column) -> list[Column]:
    taken = (label, find_column(table, dataset, "id"), find_column(table, dataset, "subject"))
    others = {column_key(name): Column(name) for name in table.columns if Column(name) not in taken}
    if dataset.text is None and dataset.pair is None:
        for first, second in _PAIRS:
            if first in others and second in others:
                log.warning(
                    "%s: `%s` and `%s` are taken as a pair", table.source, others[first], others[second]
                )
                return [others[first], others[second]]
        if len(others) == 1:
            return list(others.values())
    pair = find_column(table, dataset, "pair")
    return [require_column(table, dataset, "text"), *([pair] if pair else [])]


def _instructions(table: Table, dataset: Dataset) -> RowFormatter:
    named = dataset.prompt or dataset.response
    if dataset.messages and (named or dataset.pair):
        raise InputError(f"{table.source}: name either `messages`, or `prompt` and `response`")
    if not named and (messages := find_column(table, dataset, "messages")):
        return RowFormatter("answered chat", lambda row: _chat(row, messages))
    prompt, response = (require_column(table, dataset, role) for role in ("prompt", "response"))
    about = find_column(table, dataset, "pair")
    if about is None and column_key(prompt.name) == "instruction":
        inputs = [name for name in table.columns if column_key(name) in ("input", "context")]
        about = next((Column(name) for name in inputs if name != response.name), None)

    def example(row: Row) -> Example | None:
        parts = (prompt.prose(row, "prompt"), about.prose(row, "pair") if about else None)
        prompt_text, answer = "\n\n".join(filter(None, parts)), response.prose(row, "response")
        return Example(answer, CHAT.of(prompt_text)) if prompt_text and answer else None

    return RowFormatter("prompt and response", example)


def _chat(row: Row, column: Column) -> Example | None:
    """The last answer, after all that was said before it."""
    cell: Any = column.of(row)
    if cell is None:
        return None
    turns: list[Message] = []
    try:
        for turn in json.loads(cell) if isinstance(cell, str) else cell:
            role = _SPEAKERS[(turn.get("role") or turn["from"]).lower()]
            content = turn.get("content") or turn.get("value") or ""
            if not isinstance(content, str):
                content = "".join(part["text"] for part in content)
            turns.append(Message(role=role, content=content))  # type: ignore[typeddict-item]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{row.where}: the messages must be a list of objects, each with a `role` (system, user or "
            "assistant) and a text as its `content`"
        ) from None
    while turns and turns[-1]["role"] != "assistant":
        turns.pop()
    if len(turns) < 2 or not turns[-1]["content"].strip():
        return None
    return Example(turns[-1]["content"], chat_prompt(turns[:-1]))


def _questions(table: Table, dataset: Dataset) -> RowFormatter:
    question, answer = (require_column(table, dataset, role) for role in ("prompt", "response"))

    def example(row: Row) -> Example | None:
        cell = answer.of(row)
        answers = [one for one in (cell if isinstance(cell, list) else [cell]) if one is not None]
        if not all(isinstance(one, str) for one in answers):
            raise InputError(
                f"{row.where}: the answer must be a text or a list of texts; name a key in it, "
                "as --response COLUMN.KEY"
            )
        prompt_text = question.prose(row, "prompt")
        return (
            Example(texts_prompt(*map(str, answers)), texts_prompt(prompt_text))
            if prompt_text and answers
            else None
        )

    return RowFormatter("question and answer", example)
