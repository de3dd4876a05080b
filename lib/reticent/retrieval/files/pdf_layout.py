"""A page's lines, paragraphs and ruled tables. A PDF holds only where each character is drawn."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from reticent.retrieval.files import markdown
from reticent.retrieval.files.pdf_page import Box, Font, Glyph, Page

ITEM = re.compile(r"(?:[•●○◦▪■‣⁃–*-]|(\d{1,3}[.)])) ")

_MAX_RULES = 3000  # on a page; more are a drawing
_TOLERANCE = 3  # points, within which two ruled lines meet


@dataclass(frozen=True, repr=False)
class Line:
    """A line of text. `font` is that of most of it."""

    text: str
    left: float
    right: float
    baseline: float
    font: Font
    bold: bool  # all of it
    has_columns: bool
    first_word: float  # its width


@dataclass(frozen=True, repr=False)
class RuledCell:
    """A cell of a table that is drawn with lines."""

    rows: range
    columns: range
    lines: list[Line]


@dataclass(frozen=True, repr=False)
class Region:
    """The lines of a paragraph, or the cells of a table."""

    lines: Sequence[Line] = ()
    cells: Sequence[RuledCell] = ()


def regions(page: Page) -> list[Region]:
    tables: list[list[RuledCell]] = []
    owners: dict[int, int] = {}  # for each glyph in a table, which table
    for quarters, boxes in _grids(page):
        if found := _table(page.glyphs, quarters, boxes):
            owners |= dict.fromkeys(found[1], len(tables))
            tables.append(found[0])
    parts: list[Region] = []
    placed = set()
    for owner, run in groupby(enumerate(page.glyphs), lambda one: owners.get(one[0])):
        if owner is None:
            parts += map(Region, _paragraphs(_lines([glyph for _, glyph in run])))
        elif owner not in placed:
            placed.add(owner)
            parts.append(Region(cells=tables[owner]))
    return parts


def _lines(glyphs: list[Glyph]) -> list[Line]:
    rows: list[list[Glyph]] = []
    largest = None
    for glyph in glyphs:
        if largest is None or not _are_level(largest, glyph):
            rows.append([])
            largest = glyph
        elif glyph.font.size > largest.font.size:
            largest = glyph
        rows[-1].append(glyph)
    return list(map(_line, rows))


def _are_level(one: Glyph, other: Glyph) -> bool:
    size = max(one.font.size, other.font.size)
    return one.font.quarters == other.font.quarters and abs(one.baseline - other.baseline) < 0.6 * size


def _line(glyphs: list[Glyph]) -> Line:
    usual = sorted(glyphs, key=lambda glyph: glyph.font.size)[len(glyphs) * 3 // 4]
    parts: list[str] = []
    widest, word_end = 0.0, None
    base = usual  # the last glyph that was not raised
    for before, glyph in pairwise([glyphs[0], *glyphs]):
        gap = max(glyph.left - before.right, before.left - glyph.right) / usual.font.size
        widest = max(widest, gap)
        is_raised = glyph.baseline < base.baseline - 0.2 * base.font.size and (
            glyph.font.size < 0.9 * base.font.size or glyph.text in "0123456789+-−"
        )
        if parts and (gap > 0.3 or (glyph.spaced and not (is_raised and gap < 0.15))):
            parts.append(" ")
            word_end = word_end or before.right
        parts.append(markdown.superscript(glyph.text) if is_raised else glyph.text)
        base = base if is_raised or glyph.font.size < 0.9 * usual.font.size else glyph
    left, right = min(glyph.left for glyph in glyphs), max(glyph.right for glyph in glyphs)
    text = "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # PDFium's pairs
    bold = all(glyph.font.bold for glyph in glyphs if glyph.text.isalpha()) and usual.font.bold
    return Line(text, left, right, usual.baseline, usual.font, bold, widest > 2, (word_end or right) - left)


def _paragraphs(lines: list[Line]) -> Iterator[list[Line]]:
    steps = Counter(round((b.baseline - a.baseline) / b.font.size, 1) for a, b in pairwise(lines))
    # On a page of one-line paragraphs, the usual step is no sign of the spacing within one.
    pitch = min(
        (step for step, count in steps.items() if 0.9 < step <= 2.4 and count > len(lines) / 5), default=1.2
    )
    start = 0
    for end, (above, line) in enumerate(pairwise(lines), 1):
        size = line.font.size
        is_short = above.right + line.first_word + size < line.right
        if (
            not 0 < line.baseline - above.baseline < (pitch + 0.25) * size
            or abs(size - above.font.size) > 0.1 * size
            or line.font.quarters != above.font.quarters
            or (is_short and (above.bold != line.bold or 0.8 * size < line.left - above.left < 4 * size))
            or (ITEM.match(line.text) and _begins_item(lines[start], above, is_short, line))
        ):
            yield lines[start:end]
            start = end
    if lines:
        yield lines[start:]


def _begins_item(first: Line, above: Line, is_short: bool, line: Line) -> bool:
    """A wrapped sentence too may put a dash, or a number and a full stop, at the start of a line."""
    is_bullet = line.text[0] not in "–*-0123456789"
    return is_bullet or is_short or bool(ITEM.match(first.text)) or above.text.endswith((":", "."))


def _grids(page: Page) -> Iterator[tuple[int, list[Box]]]:
    """The cells of each table that the page's ruled lines draw, and the angle of the page's text."""
    if not page.glyphs or not 6 <= len(page.rules) <= _MAX_RULES:
        return
    from pdfplumber import table  # slow to import, and most pages have no table

    ((quarters, _),) = Counter(glyph.font.quarters for glyph in page.glyphs).most_common(1)
    edges = table.merge_edges([_edge(rule.turned(quarters)) for rule in page.rules], *[_TOLERANCE] * 4)
    if len(edges) <= 200:  # finding cells takes the square of the number of crossings
        cells = table.intersections_to_cells(table.edges_to_intersections(edges, _TOLERANCE, _TOLERANCE))
        for boxes in table.cells_to_tables(cells):
            yield quarters, [Box(*box) for box in boxes]


def _edge(rule: Box) -> dict[str, Any]:
    left, top, right, bottom = rule
    if is_level := right - left > bottom - top:
        top = bottom = (top + bottom) / 2
    else:
        left = right = (left + right) / 2
    sides = {"x0": left, "x1": right, "top": top, "bottom": bottom, "doctop": top}
    return sides | {"width": right - left, "height": bottom - top, "orientation": "h" if is_level else "v"}


def _table(glyphs: list[Glyph], quarters: int, boxes: list[Box]) -> tuple[list[RuledCell], list[int]] | None:
    """Its cells, and which glyphs are in it. None if the lines do not part the text into rows and columns."""
    places: dict[int, Box] = {}
    box: Box | None = None
    for index, glyph in enumerate(glyphs):
        if glyph.font.quarters == quarters:
            x, y = glyph.middle
            if (
                box := box
                if box and box.holds(x, y)
                else next((one for one in boxes if one.holds(x, y)), None)
            ):
                places[index] = box
    for index, (before, glyph) in enumerate(pairwise(glyphs)):
        sides = places.get(index), places.get(index + 1)
        is_one_word = not glyph.spaced and abs(glyph.left - before.right) < 0.1 * glyph.font.size
        if sides[0] != sides[1] and _are_level(before, glyph) and (is_one_word or None in sides):
            return None
    held: dict[Box, list[Glyph]] = {}
    for index, place in places.items():
        held.setdefault(place, []).append(glyphs[index])
    tops, lefts = sorted({one.top for one in boxes}), sorted({one.left for one in boxes})
    cells = [
        RuledCell(_span(tops, one.top, one.bottom), _span(lefts, one.left, one.right), _lines(held[one]))
        for one in sorted(held, key=lambda one: (one.top, one.left))
    ]
    rows = [list(row) for _, row in groupby(cells, lambda cell: cell.rows.start)]
    if len(rows) < 2 or max(map(len, rows)) < 2 or any(_is_several(row, len(rows)) for row in rows[1:]):
        return None
    return cells, list(places)


def _span(starts: list[float], start: float, end: float) -> range:
    return range(starts.index(start), sum(one < end for one in starts))


def _is_several(row: list[RuledCell], rows: int) -> bool:
    """Whether it looks like several rows with no line between them."""
    heights = {len(cell.lines) for cell in row}
    return len(row) > 1 and min(heights) >= (2 if rows == 2 else 3) and (len(heights) == 1 or rows <= 3)
