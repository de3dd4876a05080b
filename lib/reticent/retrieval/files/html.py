"""An HTML page as a browser shows it, without running its scripts or fetching what it links to."""

import re
from collections import defaultdict

from selectolax.lexbor import LexborHTMLParser, LexborNode

from reticent.errors import InputError
from reticent.retrieval.files import markdown
from reticent.retrieval.files.css import Style, Styles
from reticent.retrieval.files.markdown import Block, Cell, Content
from reticent.retrieval.files.symbols import as_shown, checkbox

# An element of neither kind separates words, even one that no browser knows.
_INLINE = re.compile(
    "a|abbr|b|bd[io]|big|cite|code|em|font|i|ins|mark|nobr|small|span|strong|su[bp]|tt|u|wbr"
)
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|caption|center|d[dlt]|details|div|fieldset|figcaption|figure"
    "|footer|form|h[1-6r]|header|legend|li|main|nav|[ou]l|p|pre|section|summary|table|t[dhr]"
)
_UNSHOWN = {"annotation", "datalist", "desc", "noscript", "rp", "rt", "script", "style", "template", "title"}
_STRUCK = {"del", "s", "strike"}
_EMBEDDED = {"embed", "iframe", "object"}
# A browser shows a page that declares Latin-1 as Windows-1252, which has quotes and dashes at these codes.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}
_NO_TITLE = re.compile(r"(untitled|new)?\s*(document|page|title)?\s*\d*|.*\.\w{3,4}|.{300,}", re.IGNORECASE)


def read_html(data: bytes) -> Content:
    page = LexborHTMLParser(data, encoding=True)
    if b"\0" in page.raw_html or data.startswith((b"%PDF-", b"MIME-Version:")):
        raise InputError("it is not HTML, whatever its name says; save it again as a web page")
    reader = _Reader(Styles(page))
    text = markdown.render(reader.blocks(page.body) if page.body else [])
    named = page.css_first("head > title")
    title = " ".join(named.text().translate(_WINDOWS).split()) if named else ""
    warnings = []
    if "\ufffd" in text:
        warnings.append(
            "some characters are lost, since its <meta> charset is missing or wrong; save it as UTF-8"
        )
    if reader.met_embedded:
        warnings.append("it shows another file in a frame, which is not read")
    return Content(text, "" if _NO_TITLE.fullmatch(title) else title, warnings)


class _Reader:
    """Turns the elements of one page into blocks."""

    def __init__(self, styles: Styles) -> None:
        self._styles = styles
        self.met_embedded = False

    def blocks(self, node: LexborNode) -> list[Block]:
        # A page that hides its whole body shows it by a script.
        return _joined(self._inside(node, self._styles.of(node), preformatted=False))

    def _inside(self, node: LexborNode, style: Style, preformatted: bool) -> list[str | Block]:
        preformatted |= node.tag in ("pre", "textarea") or style.may_be("white-space", "pre", "pre-wrap")
        are_boxes = style.may_be("display", "flex", "inline-flex", "grid")
        pieces: list[str | Block] = []
        for child in node.iter(include_text=True):
            if child.is_text_node:
                text = (child.text_content or "").translate(_WINDOWS)
                pieces.append(text if preformatted else re.sub(r"\s+", " ", text))
            elif child.is_element_node:
                pieces += [*self._element(child, preformatted), " " * are_boxes]
        texts = [piece for piece in pieces if isinstance(piece, str)]
        return ["".join(texts)] if len(texts) == len(pieces) else pieces

    def _element(self, node: LexborNode, preformatted: bool) -> list[str | Block]:
        tag, style = node.tag or "", self._styles.of(node)
        if tag in _UNSHOWN or _is_hidden(node, style):
            return []
        if tag in _STRUCK or style.is_struck:
            return [" "]
        if tag in _EMBEDDED:
            self.met_embedded = True
            return [" "]
        if tag in ("br", "img", "input", "select"):
            return [_shown_for(node)]
        if tag == "table":
            return ["\n", *self._table(node)]
        if tag in ("ol", "ul"):
            return ["\n", *self._list(node)]
        pieces = self._inside(node, style, preformatted)
        if re.fullmatch("h[1-6]", tag):
            return ["\n", *markdown.heading(" ".join(one.plain for one in _joined(pieces)), int(tag[1]))]
        if _BLOCK.fullmatch(tag) or style.may_be("display", "block", "flex", "grid"):
            return [*_joined(pieces)] or ["\n"]
        for font in style.values.get("font-family", {node.attributes.get("face") or ""}):
            pieces = [as_shown(one, font) if isinstance(one, str) else one for one in pieces]
        if tag == "sup" or _is_exponent(node) or style.only("vertical-align", "super"):
            return [markdown.superscript(one) if isinstance(one, str) else one for one in pieces]
        return pieces if _INLINE.fullmatch(tag) and not style.is_set_apart else [" ", *pieces, " "]

    def _list(self, node: LexborNode) -> list[Block]:
        blocks: list[Block] = []
        is_numbered = node.tag == "ol" and node.attributes.get("type", "1") == "1"
        number = _number(node, "start", 1)
        for child in node.iter(include_text=True):
            inner = _joined(
                self._element(child, False) if child.is_element_node else [child.text_content or ""]
            )
            if child.tag == "li" and inner and inner[0].kind == "paragraph":
                number = _number(child, "value", number)
                blocks += markdown.item(inner.pop(0).plain, f"{number}." if is_numbered else "-")
            number += child.tag == "li" and not _is_hidden(child, self._styles.of(child))
            blocks += (
                Block("item", f"  {one.markdown}", one.plain) if one.kind == "item" else one for one in inner
            )
        return blocks

    def _table(self, node: LexborNode) -> list[Block]:
        parts = sorted(self._shown(node), key=lambda part: {"thead": 0, "tfoot": 2}.get(part.tag or "", 1))
        captions = [block for part in parts if part.tag == "caption" for block in self.blocks(part)]
        cells = []
        number = 0
        for part in parts:
            rows = [row for row in self._shown(part) if row.tag == "tr"]
            end = number + len(rows)
            free_from: dict[int, int] = defaultdict(int)  # for each column, the row below a cell that spans
            for row in rows:
                column = 0
                for cell in self._shown(row):
                    while free_from[column] > number:
                        column += 1
                    columns = range(column, column + min(_number(cell, "colspan", 1) or 1, 1000))
                    below = min(number + (_number(cell, "rowspan", 1) or end), end)
                    free_from.update(dict.fromkeys(columns, below))
                    is_struck = self._styles.of(row).is_struck or self._styles.of(cell).is_struck
                    cells.append(Cell(range(number, below), columns, [] if is_struck else self.blocks(cell)))
                number += 1
        if node.attributes.get("role") == "presentation":
            return captions + [block for cell in cells for block in cell.blocks]
        return captions + markdown.table(cells)

    def _shown(self, parent: LexborNode) -> list[LexborNode]:
        elements = (node for node in parent.iter() if node.is_element_node and node.tag not in _UNSHOWN)
        return [node for node in elements if not _is_hidden(node, self._styles.of(node))]


def _is_hidden(node: LexborNode, style: Style) -> bool:
    return style.is_hidden or node.attributes.get("hidden", "until-found") != "until-found"


def _is_exponent(node: LexborNode) -> bool:
    """In MathML."""
    parent = node.parent
    return parent is not None and parent.tag == "msup" and node.mem_id != next(parent.iter()).mem_id


def _shown_for(node: LexborNode) -> str:
    attributes = node.attributes
    match node.tag, (attributes.get("type") or "").lower():
        case "br", _:
            return "\n"
        case "img", _:
            return f" {attributes.get('alt') or ''} "
        case "select", _:
            chosen = node.css("option[selected]") or node.css("option")[: "multiple" not in attributes]
            return f" {', '.join(option.text() for option in chosen)} "
        case _, "checkbox" | "radio":
            return checkbox("checked" in attributes)
        case _, "hidden" | "password":
            return " "
        case _:
            return f" {attributes.get('value') or ''} "


def _number(node: LexborNode, attribute: str, default: int) -> int:
    found = re.match(r"\s*(\d{1,9})", node.attributes.get(attribute) or "")
    return int(found[1]) if found else default


def _joined(pieces: list[str | Block]) -> list[Block]:
    """The text between two blocks is a paragraph."""
    blocks: list[Block] = []
    texts: list[str] = []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        else:
            blocks += [*markdown.paragraph("".join(texts)), piece] if texts else [piece]
            texts = []
    return blocks + markdown.paragraph("".join(texts))
