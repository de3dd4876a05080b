"""Records with their identifiers listed, or replaced."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reticent.identifiers.detector import Detector, subject_identifier
from reticent.identifiers.spans import Span
from reticent.identifiers.surrogates import Surrogates
from reticent.records.record import Identifier, Record
from reticent.settings.policy import DataPolicy
from reticent.tasks import TASKS, Task

log = logging.getLogger(__name__)


def identify(
    records: Iterable[Record], task: Task, data: DataPolicy, key: bytes | None = None
) -> Iterator[Record]:
    """Streams the records, with the distinct identifiers that stand in each, as they are spelt there.

    With `data.deidentify`, those are surrogates, keyed by the site's secret `key`. A record's result depends
    on no other record, as differential privacy needs. A table's rows are not searched, and list none.
    """
    if (spec := TASKS[task]).is_tabular:
        if data.deidentify:
            log.warning("a table's rows are not de-identified; keep identifiers out of its schema")
        return (replace(record, identifiers=()) for record in records)
    if data.deidentify and (key is None or len(key) < 16):
        raise ValueError("de-identification needs the site's secret key, of at least 16 bytes")
    detector = Detector(data, thorough=data.deidentify)

    def identified(record: Record) -> Record:
        asked = spec.prompt.texts(record.prompt) if record.prompt else []
        texts = [*asked, *spec.text.texts(record.text)]
        declared = [one for one in record.identifiers if one.declared]
        declared += subject_identifier(record.subject) if record.has_subject else []
        spans = detector.find(texts, declared)
        surrogates = None
        if data.deidentify and key:
            surrogates = surrogates_for(key, record.subject, declared, data)
        results = [rewrite(text, found, surrogates) for text, found in zip(texts, spans, strict=True)]
        if surrogates and any(spans):
            new = [text for text, _ in results]
            prompt = record.prompt and spec.prompt.with_texts(record.prompt, new[: len(asked)])
            record = replace(record, prompt=prompt, text=spec.text.with_texts(record.text, new[len(asked) :]))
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
