"""Records with their identifiers listed, or replaced."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from reticent.identifiers.detector import Detector, subject_identifier
from reticent.identifiers.spans import Span
from reticent.identifiers.surrogates import Surrogates
from reticent.records.record import Identifier, Record
from reticent.settings.policy import DataPolicy
from reticent.tasks import Task
from reticent.tasks.prompts import Message, chat_prompt, read_chat, read_texts, texts_prompt

log = logging.getLogger(__name__)


def identify(
    records: Iterable[Record], task: Task, data: DataPolicy, key: bytes | None = None
) -> Iterator[Record]:
    """Streams the records, with the distinct identifiers that stand in each, as they are spelt there.

    With `data.deidentify`, those are surrogates, keyed by the site's secret `key`. A record's result depends
    on no other record, as differential privacy needs. A table's rows are not searched, and list none.
    """
    if task == "table":
        if data.deidentify:
            log.warning("a table's rows are not de-identified; keep identifiers out of its schema")
        return (replace(record, identifiers=()) for record in records)
    if data.deidentify and (key is None or len(key) < 16):
        raise ValueError("de-identification needs the site's secret key, of at least 16 bytes")
    detector = Detector(data, thorough=data.deidentify)

    def identified(record: Record) -> Record:
        texts, rebuild = _texts(record, task)
        declared = [one for one in record.identifiers if one.declared]
        declared += subject_identifier(record.subject) if record.has_subject else []
        spans = detector.find(texts, declared)
        surrogates = None
        if data.deidentify and key:
            surrogates = surrogates_for(key, record.subject, declared, data)
        results = [rewrite(text, found, surrogates) for text, found in zip(texts, spans, strict=True)]
        if surrogates and any(spans):
            record = rebuild([text for text, _ in results])
        return replace(record, identifiers=_distinct(one for _, standing in results for one in standing))

    return map(identified, records)


def surrogates_for(key: bytes, subject: str, declared: Iterable[Identifier], data: DataPolicy) -> Surrogates:
    return Surrogates(key, subject, data.day_first, [one.value for one in declared if one.kind == "name"])


def rewrite(text: str, spans: Sequence[Span], surrogates: Surrogates | None) -> tuple[str, list[Identifier]]:
    """The text with a surrogate in each span, if there are any to give, and what then stands in the spans."""
    pieces, standing, done = [], [], 0
    for span in spans:
        one = Identifier(span.kind, text[span.start : span.end], span.declared)
        standing.append(replace(one, value=surrogates.of(one)) if surrogates else one)
        pieces += [text[done : span.start], standing[-1].value]
        done = span.end
    return "".join(pieces) + text[done:], standing


def _distinct(identifiers: Iterable[Identifier]) -> tuple[Identifier, ...]:
    first: dict[str, Identifier] = {}
    for one in identifiers:
        first.setdefault(one.value, one)
    return tuple(first.values())


def _texts(record: Record, task: Task) -> tuple[list[str], Callable[[list[str]], Record]]:
    """What people wrote in a record, the prompt first, and how to put such texts back."""
    if not record.prompt:
        return [record.text], lambda new: replace(record, text=new[0])
    if task == "instruction":
        chat = read_chat(record.prompt)

        def with_chat(new: list[str]) -> Record:
            turns = [Message(role=turn["role"], content=new[at]) for at, turn in enumerate(chat)]
            return replace(record, prompt=chat_prompt(turns), text=new[-1])

        return [*(turn["content"] for turn in chat), record.text], with_chat
    asked = read_texts(record.prompt)
    if task == "classification":
        return asked, lambda new: replace(record, prompt=texts_prompt(*new))
    return [*asked, *read_texts(record.text)], lambda new: replace(
        record, prompt=texts_prompt(*new[: len(asked)]), text=texts_prompt(*new[len(asked) :])
    )
