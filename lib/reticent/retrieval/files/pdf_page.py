"""What one page of a PDF shows, as PDFium reads it: characters, ruled lines and the values of fields."""

import ctypes
import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from reticent.retrieval.files.symbols import as_shown, checkbox

_THIN = 3  # points; a filled box that is thinner is a ruled line
_BOLD = re.compile("bold|black|demi|cmbx|-medi$", re.IGNORECASE)
_SIGN_FONT = re.compile("symbol|wingdings", re.IGNORECASE)
_LINE_END_HYPHEN = 2  # PDFium's code for one
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_INVISIBLE


class Box(NamedTuple):
    """In points, with y growing down the page."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, *points: tuple[float, float]) -> "Box":
        xs, ys = zip(*points, strict=True)
        return cls(min(xs), -max(ys), max(xs), -min(ys))

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom

    def turned(self, quarters: int) -> "Box":
        """As it lies once text that runs at that angle is upright."""
        box = self
        for _ in range(quarters):
            box = Box(box.top, -box.right, box.bottom, -box.left)
        return box


@dataclass(frozen=True)
class Font:
    """How a run of characters is drawn. `quarters` is its angle, in quarter turns clockwise."""

    size: float
    quarters: int
    bold: bool
    signs: str
    is_unseen: bool  # white or transparent


class Glyph(NamedTuple):
    """A character, placed as if its own text were upright."""

    text: str
    left: float
    right: float
    baseline: float
    font: Font
    spaced: bool  # from the one before

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, self.baseline - 0.3 * self.font.size


@dataclass(repr=False)
class Page:
    """One page. `glyphs` are in the order in which the file draws them, which is mostly that of reading."""

    glyphs: list[Glyph] = field(default_factory=list)
    rules: list[Box] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    is_picture: bool = False  # for the most part
    is_garbled: bool = False
    has_struck_text: bool = False


def read_page(page: pdfium.PdfPage) -> Page:
    found = Page()
    left, bottom, right, top = page.get_bbox()
    bounds = Box.around((left, bottom), (right, top))
    backdrops = []
    for drawn, matrix in _objects(page, None, pdfium.PdfMatrix()):
        left, bottom, right, top = matrix.on_rect(*drawn.get_bounds())
        box = Box.around((left, bottom), (right, top))
        if drawn.type == raw.FPDF_PAGEOBJ_PATH:
            found.rules += _rules(drawn, drawn.get_matrix().multiply(matrix))
        if drawn.type != raw.FPDF_PAGEOBJ_PATH or not _is_white(drawn):
            backdrops.append(box)
        found.is_picture |= drawn.type == raw.FPDF_PAGEOBJ_IMAGE and _area(box) > _area(bounds) / 2
    struck = _read_annotations(page, found)
    with closing(page.get_textpage()) as text:
        glyphs = _glyphs(text.raw, found)
    frames = [(bounds.turned(n), [one.turned(n) for one in backdrops]) for n in range(4)]
    for glyph in glyphs:
        within, behind = frames[glyph.font.quarters]
        # The text of a scan is transparent, and lies over its picture.
        if within.holds(*glyph.middle) and (
            not glyph.font.is_unseen or any(box.holds(*glyph.middle) for box in behind)
        ):
            found.glyphs.append(glyph)
    _drop_struck(found, struck)
    return found


def _objects(page: pdfium.PdfPage, form: Any, matrix: Any) -> Iterator[tuple[Any, Any]]:
    """All that is drawn but text, each with the matrix that takes it to the page."""
    for drawn in page.get_objects(max_depth=1, form=form):
        if drawn.type == raw.FPDF_PAGEOBJ_FORM:
            yield from _objects(page, drawn, drawn.get_matrix().multiply(matrix))
        elif drawn.type != raw.FPDF_PAGEOBJ_TEXT:
            yield drawn, matrix


def _rules(path: Any, matrix: Any) -> Iterator[Box]:
    parts: list[list[tuple[float, float]]] = []
    for number in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, number)
        if not parts or raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_LINETO:
            parts.append([])
        parts[-1].append(
            matrix.on_point(*_outputs(raw.FPDFPathSegment_GetPoint, [segment], ctypes.c_float, 2))
        )
    filled, stroked = _outputs(raw.FPDFPath_GetDrawMode, [path], ctypes.c_int, 2)
    for part in parts:
        for points in pairwise(part) if stroked else [part] if filled else []:
            box = Box.around(*points)
            across, along = sorted((box.right - box.left, box.bottom - box.top))
            if across < _THIN < along:
                yield box


def _glyphs(text: Any, page: Page) -> list[Glyph]:
    glyphs: list[Glyph] = []
    fonts: dict[int | None, Font] = {}
    rectangle, x, y = raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    spaced, unmapped = False, 0
    for index in range(raw.FPDFText_CountChars(text)):
        code = raw.FPDFText_GetUnicode(text, index)
        if code in (0x0A, 0x0D) and raw.FPDFText_IsGenerated(text, index):
            continue  # it comes before a superscript too
        is_unmapped = raw.FPDFText_HasUnicodeMapError(text, index) == 1
        unmapped += is_unmapped
        if code == _LINE_END_HYPHEN and raw.FPDFText_IsHyphen(text, index):
            code = ord("-")
        elif (code < 0x20 and is_unmapped) or code > 0x10FFFF:
            code = 0xFFFD
        if (character := chr(code)).isspace():
            spaced = True
            continue
        run = ctypes.cast(raw.FPDFText_GetTextObject(text, index), ctypes.c_void_p).value
        font = fonts.get(run) or fonts.setdefault(run, _font(text, index))
        if 0xF020 <= code <= 0xF0FF:
            character = as_shown(character, font.signs)
        raw.FPDFText_GetLooseCharBox(text, index, rectangle)
        raw.FPDFText_GetCharOrigin(text, index, x, y)
        box = Box(rectangle.left, -rectangle.top, rectangle.right, -rectangle.bottom).turned(font.quarters)
        baseline = (-y.value, -x.value, y.value, x.value)[font.quarters]
        glyphs.append(Glyph(character, box.left, box.right, baseline, font, spaced))
        spaced = False
    page.is_garbled = unmapped > len(glyphs) / 10
    return glyphs


def _font(text: Any, index: int) -> Font:
    matrix, name = raw.FS_MATRIX(), ctypes.create_string_buffer(256)
    raw.FPDFText_GetMatrix(text, index, matrix)
    raw.FPDFText_GetFontInfo(text, index, name, len(name), None)
    run, family = raw.FPDFText_GetTextObject(text, index), name.value.decode("latin-1")
    mode = raw.FPDFTextObj_GetTextRenderMode(run)
    return Font(
        size=max(round(abs(raw.FPDFText_GetFontSize(text, index)) * math.hypot(matrix.c, matrix.d), 1), 0.1),
        quarters=round(math.atan2(-matrix.b, matrix.a) / (math.pi / 2)) % 4,
        bold=bool(_BOLD.search(family)),
        signs=found[0] if (found := _SIGN_FONT.search(family)) else "",
        is_unseen=mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        or (mode == raw.FPDF_TEXTRENDERMODE_FILL and _is_white(run)),
    )


def _drop_struck(page: Page, marked: list[Box]) -> None:
    """A line strikes text out if it begins and ends with that text. A chart's grid runs on past a label."""
    rows: dict[tuple[int, int], list[int]] = {}
    for index, glyph in enumerate(page.glyphs):
        rows.setdefault((glyph.font.quarters, round(glyph.middle[1])), []).append(index)
    struck: set[int] = set()
    for quarters in {quarters for quarters, _ in rows}:
        for rule in (one.turned(quarters) for one in page.rules):
            y = round((rule.top + rule.bottom) / 2)
            near = (index for row in range(y - 4, y + 5) for index in rows.get((quarters, row), ()))
            crossed = {index: page.glyphs[index] for index in near if _crosses(rule, page.glyphs[index])}
            if crossed:
                first, last = crossed[min(crossed)], crossed[max(crossed)]
                if max(first.left - rule.left, rule.right - last.right) < 0.6 * first.font.size:
                    struck.update(crossed)
    kept = []
    for index, glyph in enumerate(page.glyphs):
        if index not in struck and not any(
            one.turned(glyph.font.quarters).holds(*glyph.middle) for one in marked
        ):
            kept.append(glyph)
    page.has_struck_text, page.glyphs = len(kept) < len(page.glyphs), kept


def _crosses(rule: Box, glyph: Glyph) -> bool:
    x, y = glyph.middle
    is_level = (
        rule.bottom - rule.top < _THIN and abs((rule.top + rule.bottom) / 2 - y) < 0.15 * glyph.font.size
    )
    return is_level and rule.left < x < rule.right


def _read_annotations(page: pdfium.PdfPage, found: Page) -> list[Box]:
    """Adds the fields to `found`, and gives the areas that are marked as struck out or to be redacted."""
    struck = []
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, number)
        kind = None if raw.FPDFAnnot_GetFlags(note) & _UNSEEN else raw.FPDFAnnot_GetSubtype(note)
        if kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
            found.fields.append(_field(page.formenv, note))
        elif kind == raw.FPDF_ANNOT_FREETEXT:
            found.fields.append(_string(raw.FPDFAnnot_GetStringValue, note, b"Contents"))
        elif kind in (raw.FPDF_ANNOT_STRIKEOUT, raw.FPDF_ANNOT_REDACT):
            struck += _areas(note)
        raw.FPDFPage_CloseAnnot(note)
    return struck


def _areas(note: Any) -> list[Box]:
    areas, quad, whole = [], raw.FS_QUADPOINTSF(), raw.FS_RECTF()
    for number in range(raw.FPDFAnnot_CountAttachmentPoints(note)):
        raw.FPDFAnnot_GetAttachmentPoints(note, number, quad)
        areas.append(
            Box.around((quad.x1, quad.y1), (quad.x2, quad.y2), (quad.x3, quad.y3), (quad.x4, quad.y4))
        )
    raw.FPDFAnnot_GetRect(note, whole)
    return areas or [Box.around((whole.left, whole.top), (whole.right, whole.bottom))]


def _field(form: Any, widget: Any) -> str:
    label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
    label = label or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    match raw.FPDFAnnot_GetFormFieldType(form, widget):
        case raw.FPDF_FORMFIELD_CHECKBOX:
            return checkbox(raw.FPDFAnnot_IsChecked(form, widget)) + label
        case raw.FPDF_FORMFIELD_RADIOBUTTON if not raw.FPDFAnnot_IsChecked(form, widget):
            return ""
        case raw.FPDF_FORMFIELD_COMBOBOX | raw.FPDF_FORMFIELD_LISTBOX:
            options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
            chosen = (one for one in options if raw.FPDFAnnot_IsOptionSelected(form, widget, one))
            value = (
                ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, widget, one) for one in chosen) or value
            )
    return f"{label.rstrip(': ')}: {value}" if value.strip() else ""


def _is_white(drawn: Any) -> bool:
    red, green, blue, alpha = _outputs(raw.FPDFPageObj_GetFillColor, [drawn], ctypes.c_uint, 4)
    return bool(red == green == blue == alpha == 255)


def _area(box: Box) -> float:
    return (box.right - box.left) * (box.bottom - box.top)


def _outputs(function: Callable[..., int], arguments: list[Any], kind: Any, count: int) -> list[Any]:
    outputs = [kind() for _ in range(count)]
    function(*arguments, *outputs)
    return [output.value for output in outputs]


def _string(function: Callable[..., int], *arguments: Any) -> str:
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    function(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
