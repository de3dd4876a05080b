"""A PDF's text, with a form feed after each page. Headings are told by their size and weight."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from reticent.errors import InputError
from reticent.retrieval.files import markdown
from reticent.retrieval.files.limits import MAX_PAGES, check_characters
from reticent.retrieval.files.markdown import Block, Cell, Content
from reticent.retrieval.files.pdf_layout import ITEM, Line, Region, regions
from reticent.retrieval.files.pdf_page import Page, read_page
from reticent.retrieval.words import UNSPACED

_HYPHENS = "-\u2010\u00ad"
_WORD = re.compile(r"[^\W\d]+(?:-[^\W\d]+)*")
_BROKEN_WORD = re.compile(r"([^\W\d]+)-\n([^\W\d]+)")
_BOTH_UNSPACED = re.compile(f"[{UNSPACED}、。，]{{2}}")
_RARELY_HYPHENATE = re.compile("Microsoft|Skia|LibreOffice")  # they break a line at a word's own hyphen
_STAMP = 200  # characters, such as a fax machine adds to a scan
_NO_TEXT = "have no text, and may be scans; run OCR on them"


def read_pdf(data: bytes) -> Content:
    pages: list[list[Region]] = []
    fields: list[list[str]] = []
    faults: dict[str, list[int]] = {}
    characters = 0
    with closing(_open(data)) as document:
        properties = document.get_metadata_dict()
        for number in range(len(document)):
            with closing(document[number]) as drawn:
                page = read_page(drawn)
            check_characters(characters := characters + len(page.glyphs))
            pages.append(regions(page))
            fields.append(page.fields)
            for fault in _faults(page):
                faults.setdefault(fault, []).append(number + 1)
        warnings = [f"page(s) {_listed(numbers)} {fault}" for fault, numbers in faults.items()]
        if document.count_attachments():
            warnings.append("files are attached to it, which are not read")
    if len(faults.get(_NO_TEXT, ())) == len(pages):
        raise InputError("it has no text, and may be a scan; run OCR on it")
    writer = _Writer(
        [one for page in pages for one in page], not _RARELY_HYPHENATE.search(properties["Producer"])
    )
    text = ""
    for parts, values in zip(pages, fields, strict=True):
        blocks = [block for part in parts for block in writer.blocks(part)]
        text += markdown.render(blocks + markdown.paragraph("\n".join(values))) + "\f"
    return Content(text, markdown.confirmed_title(properties["Title"], text), warnings)


def _open(data: bytes) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError("it needs a password; save a copy without one") from None
        raise
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise InputError("it is an XFA form, whose fields are not read; print it to a PDF")
    document.init_forms()
    if len(document) > MAX_PAGES:
        raise InputError(f"it passes the limit of {MAX_PAGES:,} pages; split it")
    return document


def _faults(page: Page) -> list[str]:
    is_empty = not page.glyphs and not any(page.fields)
    is_stamped = page.is_picture and len(page.glyphs) < _STAMP and not is_empty
    is_garbled = page.is_garbled or any(glyph.text == "\ufffd" for glyph in page.glyphs)
    faults = {
        _NO_TEXT: is_empty,
        "are pictures with little text, and may be scans; run OCR on them": is_stamped,
        "have a font that does not name its characters, so some may be wrong; run OCR on them": is_garbled,
        "have text that is struck out, which is not read": page.has_struck_text,
    }
    return [fault for fault, holds in faults.items() if holds]


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:10])) + (f" and {len(numbers) - 10} more" if len(numbers) > 10 else "")


class _Writer:
    """Writes regions as blocks. The whole document tells the headings' sizes, and how words are spelt."""

    def __init__(self, parts: list[Region], hyphenates: bool) -> None:
        lines = [line for part in parts for line in part.lines]
        lines += (line for part in parts for cell in part.cells for line in cell.lines)
        sizes: Counter[float] = Counter()
        for line in lines:
            sizes[line.font.size] += len(line.text)
        self._body = max(sizes, key=sizes.__getitem__, default=0)
        self._levels = sorted({round(one.lines[0].font.size) for one in parts if self._is_heading(one.lines)})
        whole = _BROKEN_WORD.sub(" ", "\n".join(line.text for line in lines).lower())
        self._words = set(_WORD.findall(whole))
        self._hyphenates = hyphenates

    def blocks(self, part: Region) -> list[Block]:
        if part.cells:
            cells = (
                Cell(one.rows, one.columns, markdown.paragraph(self._text(one.lines))) for one in part.cells
            )
            return markdown.table(cells)
        text = self._text(part.lines)
        if self._is_heading(part.lines):
            return markdown.heading(
                text, len(self._levels) - self._levels.index(round(part.lines[0].font.size))
            )
        if (found := ITEM.match(text)) and found[0] not in ("– ", "* ") and not part.lines[0].has_columns:
            return markdown.item(text[found.end() :], found[1] or "-")
        return markdown.paragraph(text)

    def _is_heading(self, lines: Sequence[Line]) -> bool:
        text = " ".join(line.text for line in lines)
        if not 0 < len(lines) <= 3 or len(text) > 200 or not re.search(r"[^\W\d]{2}", text):
            return False
        if text.endswith((".", ",", ";")) or any(line.has_columns for line in lines):
            return False
        size = lines[0].font.size
        return size > 1.15 * self._body or (size >= self._body and len(lines) == 1 and lines[0].bold)

    def _text(self, lines: Sequence[Line]) -> str:
        """A line break stays where the next word would have fitted, or where the lines are rows."""
        margin = max(line.right for line in lines)
        is_narrow = margin - lines[0].left < 20 * lines[0].font.size  # as a list or an address is
        parts = []
        for above, line in pairwise(lines):
            runs_on = line.text[0].islower() and line.left < above.left + 1
            if above.has_columns or line.has_columns:
                parts += [above.text, "\n"]
            elif above.text[-1] in _HYPHENS and above.text[-2:-1].isalnum():
                parts += [above.text[:-1], self._hyphen(above.text, line.text)]
            elif above.right + line.first_word + line.font.size < margin or (is_narrow and not runs_on):
                parts += [above.text, "\n"]
            else:
                parts += [above.text, "" if _BOTH_UNSPACED.match(above.text[-1] + line.text[0]) else " "]
        return "".join([*parts, lines[-1].text])

    def _hyphen(self, above: str, below: str) -> str:
        """What is left of a hyphen at a line's end: nothing in `anti-coagulant`, itself in `5-10`."""
        found = _BROKEN_WORD.search(f"{above[-60:-1].rpartition(' ')[2]}-\n{below}")
        if above[-1] == "\u00ad":
            return ""
        if not found:
            return "-"
        start, end = found[1].lower(), found[2].lower()
        if end in ("and", "or"):  # pre- and post-operative
            return "" if start + end in self._words else "- "
        if f"{start}-{end}" in self._words or start + end in self._words:
            return "-" if f"{start}-{end}" in self._words else ""
        is_compound = len(start) < 2 or not found[2].islower() or {start, end} <= self._words
        return "-" if is_compound or (above[-1] == "-" and not self._hyphenates) else ""
