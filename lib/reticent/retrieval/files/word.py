"""A Word document as it would read with its tracked changes accepted.

python-docx opens the package. Its own `text` leaves out insertions, text boxes and content controls, so the
XML is walked here, and an element that is not known to be dead is read.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from reticent.errors import InputError
from reticent.records.sources.limits import FREE_EXPANSION, MAX_EXPANSION
from reticent.retrieval.files import markdown
from reticent.retrieval.files.limits import MAX_XML
from reticent.retrieval.files.markdown import Block, Cell, Content
from reticent.retrieval.files.symbols import as_shown, checkbox

Element: TypeAlias = Any  # lxml's

_DEAD = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "rt"}
_SIGNS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_EQUATION = {"num": "({})", "den": "/({})", "d": "({})", "rad": "√({})", "sup": markdown.superscript("{}")}
_EMBEDDED = {"altChunk", "OLEObject", "chart", "relIds"}  # the last is SmartArt


def read_word(data: bytes) -> Content:
    _check_archive(data)
    document = docx.Document(io.BytesIO(data))
    reader = _Reader(document)
    body = reader.blocks(document.element.body)
    text = markdown.render([*reader.margins("header"), *body, *reader.margins("footer")])
    title = markdown.confirmed_title(document.core_properties.title, text)
    unread = ["it holds a chart, a diagram or an embedded file, which is not read"]
    return Content(text, title, unread if reader.met_embedded else [])


def _check_archive(data: bytes) -> None:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it needs a password, or is an old .doc file; save it as .docx, without one")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sizes = {part.filename: part.file_size for part in archive.infolist()}  # zipfile holds parts to these
    if sum(sizes.values()) > max(FREE_EXPANSION, MAX_EXPANSION * len(data)):
        raise InputError(f"it expands beyond the limit of {MAX_EXPANSION} times its size; split it")
    if sum(size for name, size in sizes.items() if name.endswith(".xml")) > MAX_XML:
        raise InputError(f"unpacked, its XML passes the limit of {MAX_XML // 2**20} MiB; split it")


class _Reader:
    """Turns the parts of one document into blocks."""

    def __init__(self, document: Any) -> None:
        self._document = document
        self._styles = {style.get(qn("w:styleId")): style for style in document.styles.element}
        self._notes = {
            (kind, note.get(qn("w:id"))): note
            for link in document.part.rels.values()
            if (kind := link.reltype.rpartition("/")[2].removesuffix("s")) in ("footnote", "endnote")
            for note in parse_xml(link.target_part.blob)
        }
        self._notes_read = 0
        self.met_embedded = False

    def margins(self, side: str) -> list[Block]:
        """Each header, or each footer, that some page shows."""
        current: dict[str, str] = {}  # a section inherits from the one before
        shown: list[str] = []
        has_even = self._document.settings.odd_and_even_pages_header_footer
        for section in self._document.element.xpath("//w:sectPr[not(parent::w:sectPrChange)]"):
            for link in section.findall(qn(f"w:{side}Reference")):
                current[link.get(qn("w:type"))] = link.get(qn("r:id"))
            used = {"first": _is_on(_find(section, "titlePg")), "even": has_even}
            shown += (part for pages, part in current.items() if used.get(pages, True))
        parts = (self._document.part.related_parts[part].element for part in dict.fromkeys(shown))
        return list(dict.fromkeys(block for part in parts for block in self.blocks(part)))

    def blocks(self, parent: Element) -> list[Block]:
        blocks = []
        for element in _live(parent, "p", "tbl", "altChunk"):
            self.met_embedded |= _name(element) in _EMBEDDED
            blocks += self._paragraph(element) if _name(element) == "p" else self._table(element)
        return blocks

    def _paragraph(self, element: Element) -> list[Block]:
        styles = self._lineage(_value(element, "pPr/pStyle"))
        asides: list[Block] = []
        text = self._text(element, styles, asides)
        formats = [element, *styles]
        outline = int(_value(_first(formats, "pPr/outlineLvl")) or 9)  # 9 is body text
        # The file keeps the English names of the built-in styles, in any language.
        name = (_value(_first(styles, "name")) or "").lower()
        if named := re.fullmatch(r"heading (\d)|title", name):
            outline = int(named[1] or 1) - 1
        if outline < 9:
            return markdown.heading(text, outline + 1) + asides
        if _value(_first(formats, "pPr/numPr/numId")) not in (None, "0"):
            return markdown.item(text, depth=int(_value(_first(formats, "pPr/numPr/ilvl")) or 0)) + asides
        return markdown.paragraph(text) + asides

    def _text(self, element: Element, styles: list[Element], asides: list[Block]) -> str:
        """Text boxes and notes go to `asides`, which follow their paragraph."""
        name = _name(element)
        self.met_embedded |= name in _EMBEDDED
        match name:
            case _ if _is_dead(element):
                return ""
            case "t":
                return element.text or ""
            case "r":
                return self._run(element, styles, asides)
            case "sym":
                return as_shown(chr(int(element.get(qn("w:char")), 16)), element.get(qn("w:font"), ""))
            case "checkBox":
                return checkbox(_is_on(_first([element], "checked", "default")))
            case "ddList":
                chosen = int(_value(_first([element], "result", "default")) or 0)
                return "".join(_value(one) or "" for one in element.findall(qn("w:listEntry"))[chosen:][:1])
            case "txbxContent":
                asides += self.blocks(element)
                return ""
            case "footnoteReference" | "endnoteReference":
                note = self._notes.pop((name.removesuffix("Reference"), element.get(qn("w:id"))), ())
                self._notes_read += 1
                mark = f"[{self._notes_read}]"
                asides += markdown.paragraph(" ".join([mark, *(one.plain for one in self.blocks(note))]))
                return f" {mark}"
        inner = "".join(self._text(child, styles, asides) for child in _children(element))
        return _SIGNS.get(name) or (_EQUATION.get(name, "{}").format(inner) if inner else "")

    def _run(self, run: Element, styles: list[Element], asides: list[Block]) -> str:
        formats = [run, *self._lineage(_value(run, "rPr/rStyle")), *styles]
        if _is_on(_first(formats, "rPr/vanish")):
            return ""
        if _is_on(_first(formats, "rPr/strike")) or _is_on(_first(formats, "rPr/dstrike")):
            return " "
        text = "".join(self._text(child, styles, asides) for child in _children(run))
        if (fonts := _first(formats, "rPr/rFonts")) is not None and _find(run, "sym") is None:
            text = as_shown(text, fonts.get(qn("w:ascii"), ""))
        is_raised = _value(_first(formats, "rPr/vertAlign")) == "superscript"
        is_note = _first([run], "footnoteReference", "endnoteReference") is not None
        return markdown.superscript(text) if is_raised and not is_note else text

    def _table(self, table: Element) -> list[Block]:
        cells: list[Cell] = []
        above: dict[int, int] = {}  # for each column, the place in `cells` of the last that began there
        for number, row in enumerate(_live(table, "tr")):
            column = int(_value(row, "trPr/gridBefore") or 0)
            for cell in _live(row, "tc"):
                columns = range(column, column + int(_value(cell, "tcPr/gridSpan") or 1))
                blocks, merge = self.blocks(cell), _find(cell, "tcPr/vMerge")
                if merge is not None and _value(merge) != "restart" and column in above and not blocks:
                    top = cells[above[column]]
                    cells[above[column]] = replace(top, rows=range(top.rows.start, number + 1))
                else:
                    above[column] = len(cells)
                    cells.append(Cell(range(number, number + 1), columns, blocks))
                column = columns.stop
        return markdown.table(cells)

    def _lineage(self, name: str | None) -> list[Element]:
        """A style, and those that it is based on."""
        styles: list[Element] = []
        while name and (style := self._styles.get(name)) is not None and style not in styles:
            styles.append(style)
            name = _value(style, "basedOn")
        return styles


def _live(parent: Element, *names: str) -> Iterator[Element]:
    """The elements with those names, through content controls and whatever else wraps them."""
    for child in _children(parent):
        if not _is_dead(child):
            yield from [child] if _name(child) in names else _live(child, *names)


def _children(parent: Element) -> list[Element]:
    children = [child for child in parent if isinstance(child.tag, str)]  # no comments, and no entities
    if children and _name(parent) == "AlternateContent":  # the same thing, for newer and older programs
        return [child for child in children if child.find(f".//{qn('w:t')}") is not None][:1] or children[:1]
    return children


def _is_dead(element: Element) -> bool:
    match _name(element):
        case "sdt":  # "Click here to enter text"
            return _is_on(_find(element, "sdtPr/showingPlcHdr"))
        case "tr":
            return _find(element, "trPr/del") is not None
        case name:
            return name in _DEAD


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _find(element: Element, path: str) -> Element:
    for name in path.split("/"):
        if element is not None:
            element = next(element.iterchildren(qn(f"w:{name}")), None)
    return element


def _first(elements: list[Element], *paths: str) -> Element:
    found = (_find(element, path) for element in elements for path in paths)
    return next((one for one in found if one is not None), None)


def _value(element: Element, path: str = "") -> str | None:
    element = _find(element, path) if path else element
    return None if element is None else element.get(qn("w:val"))


def _is_on(switch: Element) -> bool:
    return switch is not None and _value(switch) not in ("0", "false", "off")
