"""Where an identifier lies in a text, and what becomes of finds that overlap."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from reticent.records.record import IdentifierKind

_TRIMMED = re.compile(r"[^\W_](?:.*[^\W_])?", re.DOTALL)


class Span(NamedTuple):
    start: int
    end: int
    kind: IdentifierKind
    declared: bool = False


def disjoint(text: str, spans: Iterable[Span]) -> list[Span]:
    """Spans in the text's order that cover every letter and digit which any of `spans` covers.

    The longest find decides the kind, and of equal ones the first. Names that overlap become one.
    """
    taken = bytearray(len(text))
    kept = []
    for span in sorted(_joined(text, list(spans)), key=lambda one: one.start - one.end):
        if taken.find(1, span.start, span.end) < 0:
            kept.append(span)
        else:
            for gap in re.finditer(b"\0+", bytes(taken[span.start : span.end])):
                if rest := _TRIMMED.search(text, span.start + gap.start(), span.start + gap.end()):
                    kept.append(span._replace(start=rest.start(), end=rest.end()))
        taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept)


def _joined(text: str, spans: list[Span]) -> list[Span]:
    """Makes one span of names that overlap, or that only a space or a hyphen parts."""
    names: list[Span] = []
    for span in sorted(one for one in spans if one.kind == "name"):
        if names and text[names[-1].end : span.start] in ("", " ", "-"):
            last = names.pop()
            span = Span(last.start, max(last.end, span.end), "name", last.declared or span.declared)
        names.append(span)
    return [one for one in spans if one.kind != "name"] + names
