"""Inputs with several right outputs: the shapes of E2E and DART, and of Natural Questions and SQuAD."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from reticent.errors import InputError
from reticent.evaluation.fields import column, listed, text_of, texts_of
from reticent.records import Record
from reticent.records.table import Cell, Row, Table
from reticent.tasks.prompts import read_chat


@dataclass(frozen=True, repr=False)
class ContextPassage:
    """A passage that a benchmark gives with a question."""

    title: str
    text: str


@dataclass(frozen=True, repr=False)
class Case:
    """An input or a question, with every output that counts as right."""

    source: str
    references: tuple[str, ...]
    passages: tuple[ContextPassage, ...] = ()


def has_references(table: Table) -> bool:
    return all(_reference_columns(table))


def read_references(table: Table) -> list[Case]:
    """Rows that give one reference each are grouped by their input. A row with a list stands alone."""
    source, reference = _reference_columns(table)
    assert source and reference
    cases: dict[str | int, Case] = {}
    for number, row in enumerate(table):
        given = _linearised(row, row.cells[source])
        key = number if isinstance(row.cells[reference], list) else given
        earlier = cases[key].references if key in cases else ()
        cases[key] = Case(given, earlier + texts_of(row, row.cells[reference], "the reference"))
    return list(cases.values())


def cases_of(records: Iterable[Record]) -> list[Case]:
    """Instructions with their responses, grouped by instruction."""
    references: dict[str, list[str]] = {}
    for record in records:
        turns = read_chat(record.prompt)
        if len(turns) != 1:
            raise InputError("generation is measured on single instructions; for chats, measure perplexity")
        references.setdefault(turns[0]["content"], []).append(record.text)
    return [Case(source, tuple(texts)) for source, texts in references.items()]


def has_answers(table: Table) -> bool:
    return bool(
        column(table, "paragraphs") or (column(table, "question") and column(table, "answers", "answer"))
    )


def read_answers(table: Table) -> list[Case]:
    if paragraphs := column(table, "paragraphs"):
        return [case for row in table for case in _article(row, row.cells[paragraphs])]
    question, answer = column(table, "question"), column(table, "answers", "answer")
    if not (question and answer):
        raise InputError(
            f"{table.source}: short answers need the columns `question` and `answer` or `answers`"
        )
    passages, title = column(table, "ctxs", "passages", "context"), column(table, "title")
    return [
        Case(
            text_of(row, row.cells[question], "the question"),
            texts_of(row, row.cells[answer], "the answer"),
            _passages(row, row.cells[passages], row.cells[title] if title else None) if passages else (),
        )
        for row in table
    ]


def _reference_columns(table: Table) -> tuple[str | None, str | None]:
    return (
        column(table, "mr", "meaning_representation", "tripleset", "input", "source", "prompt"),
        column(table, "references", "refs", "annotations", "ref", "reference", "human_reference"),
    )


def _linearised(row: Row, cell: Cell) -> str:
    """DART's triples become `subject : relation : object | ...`."""
    if isinstance(cell, list) and cell:
        return " | ".join(" : ".join(texts_of(row, triple, "a triple")) for triple in cell)
    return text_of(row, cell, "the input")


def _article(row: Row, paragraphs: Cell) -> Iterator[Case]:
    for paragraph in _objects(row, paragraphs, "paragraphs"):
        passages = _passages(row, paragraph.get("context"), row.cells.get("title"))
        for asked in _objects(row, paragraph.get("qas"), "qas"):
            question = text_of(row, asked.get("question"), "a question")
            yield Case(question, texts_of(row, asked.get("answers"), "a question's answer"), passages)


def _objects(row: Row, cell: Cell, name: str) -> list[dict[str, Cell]]:
    objects = [item for item in listed(cell) if isinstance(item, dict)]
    if len(objects) != len(listed(cell)):
        raise InputError(f"{row.where}: `{name}` is not a list of objects, as in SQuAD; mend it")
    return objects


def _passages(row: Row, cell: Cell, title: Cell) -> tuple[ContextPassage, ...]:
    entries = [
        item if isinstance(item, dict) else {"title": title, "text": item} for item in listed(cell) if item
    ]
    return tuple(
        ContextPassage(str(entry.get("title") or ""), text_of(row, entry.get("text"), "a passage"))
        for entry in entries
    )
