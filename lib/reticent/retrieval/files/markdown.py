"""What every format is read into: Markdown's headings, lists and tables, around words left as they are."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from reticent.normalization import fold
from reticent.retrieval.files.limits import check_characters

_RAISED = re.compile("\x0e([^\x0e\x0f]*)\x0f(?=(\\w?))")
_UNPRINTED = re.compile("[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u2060\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_FALSE_MARKUP = re.compile(r"^(?=#{1,6}( |$)|```|~~~)", re.MULTILINE)
_NOT_EXPONENTS = {"", "st", "nd", "rd", "th", "®", "™", "©"}


@dataclass(frozen=True, repr=False)
class Content:
    """What was read from one file. Each warning says what may be missing, and quotes nothing."""

    text: str
    title: str = ""
    warnings: Sequence[str] = ()


@dataclass(frozen=True, repr=False)
class Block:
    """A paragraph, heading, list item or table. `plain` is its form in a table's cell."""

    kind: Literal["paragraph", "heading", "item", "table"]
    markdown: str
    plain: str


@dataclass(frozen=True, repr=False)
class Cell:
    """A cell of a table, and the rows and columns that it covers."""

    rows: range
    columns: range
    blocks: Sequence[Block]


def superscript(text: str) -> str:
    """Marks it until its block is made, since one superscript may come in several pieces."""
    return f"\x0e{text}\x0f"


def paragraph(text: str) -> list[Block]:
    text = _tidy(text)
    # A no-break space keeps `# of doses` from being a heading.
    return [Block("paragraph", _FALSE_MARKUP.sub("\u00a0", text), _one_line(text))] if text else []


def heading(text: str, level: int) -> list[Block]:
    text = _one_line(_tidy(text))
    return [Block("heading", f"{'#' * min(level, 6)} {text}", text)] if text else []


def item(text: str, marker: str = "-", depth: int = 0) -> list[Block]:
    text = _one_line(_tidy(text))
    return [Block("item", f"{'  ' * min(depth, 8)}{marker} {text}", text)] if text else []


def table(cells: Iterable[Cell]) -> list[Block]:
    """A merged cell is repeated, so that each row can be read alone. The first row is the header."""
    filled = [cell for cell in cells if cell.blocks]
    rows = sorted({cell.rows.start for cell in filled})
    columns = sorted({cell.columns.start for cell in filled})
    holds_sections = any(len(one.blocks) > 1 and one.blocks[0].kind == "heading" for one in filled)
    if len(rows) < 2 or len(columns) < 2 or holds_sections:  # it only lays out the page
        blocks = [block for cell in filled for block in cell.blocks]
        if len(rows) == 1 and len(blocks) == len(filled) and all(one.kind == "paragraph" for one in blocks):
            return paragraph(" ".join(block.plain for block in blocks))
        return blocks
    check_characters(len(rows) * len(columns))
    grid = {row: dict.fromkeys(columns, "") for row in rows}
    size = 0
    for cell in filled:
        text = " ".join(block.plain for block in cell.blocks).replace("|", "¦")
        covered = [column for column in columns if column in cell.columns]
        for row in grid.keys() & cell.rows:
            for column in covered[:1] if covered == columns else covered:
                check_characters(size := size + len(text))
                grid[row][column] = f"{grid[row][column]} {text}".lstrip()
    header, *body = texts = [list(row.values()) for row in grid.values()]
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
    return [Block("table", "\n".join(lines), "; ".join(", ".join(filter(None, row)) for row in texts))]


def render(blocks: Sequence[Block]) -> str:
    parts = []
    for number, block in enumerate(blocks):
        parts += ["\n" if block.kind == blocks[number - 1].kind == "item" else "\n\n", block.markdown]
    return "".join(parts[1:])


def confirmed_title(title: str, text: str) -> str:
    """A file's title property is often its template's, or another patient's. The text must bear it out."""
    title = _one_line(_tidy(title))
    found = re.search(rf"(?<!\w){re.escape(fold(title))}(?!\w)", fold(text[:1000]))
    return title if found else ""


def _tidy(text: str) -> str:
    text = _UNPRINTED.sub("", _RAISED.sub(_exponent, text.replace("\x0f\x0e", "")))
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return "\n".join(filter(None, map(_one_line, text.splitlines())))


def _exponent(found: re.Match[str]) -> str:
    raised, following = found.groups()
    if raised.strip() in _NOT_EXPONENTS:
        return raised
    return f"^{raised.lstrip()}{' ' if following else ''}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
