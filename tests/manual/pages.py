"""The manual's pages, and the parts of Markdown that the tests read from them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(text):
    """Each fenced block's language and code."""
    return _FENCE.findall(text)


def prose(text):
    return _FENCE.sub("", text)


def spans(text):
    return re.findall(r"`([^`]+)`", prose(text))


def code_words(text):
    """Every name and flag that is set as code."""
    code = [*spans(text), *(block for _, block in blocks(text))]
    return set(re.findall(r"[\w-]+", " ".join(code)))


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", prose(text))


def rows(text, *heads):
    """The cells of each row, in all tables whose first columns have these heads."""
    for table in re.findall(r"(?:^\|.*\n)+", prose(text), re.MULTILINE):
        head, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
        )
        if tuple(head[: len(heads)]) == heads:
            yield from body


def sections(text):
    """The text under each heading, up to the next, by the anchor that GitHub gives it."""
    text = _FENCE.sub(lambda block: re.sub(r"(?m)^#", " #", block[0]), text)
    _, *parts = re.split(r"(?m)^#+ (.*)\n", text)
    anchors = (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def follow(page, link):
    """The page or the section that a link leads to."""
    path, _, anchor = link.partition("#")
    text = (page.parent / path if path else page).read_text()
    return sections(text)[anchor] if anchor else text


def shell_commands(block):
    """A block's commands, each with its continued lines and its here-document."""
    return re.findall(r"(?m)^[^\n]*<<'EOF'\n(?s:.*?)^EOF$|^(?:.*\\\n)*.*\S.*", block)
