"""YAML or JSON text as a tree that keeps its lines, with every scalar still text.

YAML's own guesses at types turn `no` into false and `007` into 7, so types are left to the settings model.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

MAX_CHARACTERS = 2**20
MAX_DEPTH = 32
MAX_VALUES = 10_000  # an alias counts as all that it stands for


@dataclass(frozen=True, order=True)
class Fault:
    line: int
    message: str


class UnreadableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.fault = Fault(line, message)


@dataclass(frozen=True)
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node]"
    quoted: bool = False
    size: int = 1
    depth: int = 0


def printable_key(key: str) -> str:
    """A key as a message may print it. A file of records given by mistake has record text for keys."""
    return (
        key if len(key) <= 64 and key.isprintable() and key.count(" ") <= 1 else "(a key that is not a name)"
    )


def parse(text: str) -> tuple[Node, list[Fault]]:
    """Returns the tree with its repeated keys as faults, or raises UnreadableError."""
    if len(text) > MAX_CHARACTERS:
        raise UnreadableError(1, "it is larger than the limit of 1 MiB for settings")
    text = text.removeprefix("\ufeff")
    if "\t" in text and _is_json(text):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
    try:
        builder = _Builder(yaml.parse(text, Loader=yaml.SafeLoader))
        return builder.document(), builder.faults
    except yaml.MarkedYAMLError as error:
        # The parser's full message quotes the line, which may be a record's.
        mark = error.problem_mark or error.context_mark
        problem = (error.problem or "").split(", but")[0]
        if "'\\t'" in problem:
            problem = "it holds a tab; indent with spaces"
        elif "\u00a0" in text:
            problem = "the file holds no-break spaces, as pasted text does; retype them as spaces"
        elif "escape" in problem:
            problem = "a backslash in double quotes starts an escape; put the value in single quotes"
        elif "'" in problem or "%" in problem:
            problem = "check its indentation, colons, brackets and quotes"
        since = f" (in what begins on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise UnreadableError(mark.line + 1 if mark else 1, f"not valid YAML{since}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise UnreadableError(
            text.count("\n", 0, error.position) + 1, "it holds a control character"
        ) from None
    except (ValueError, OverflowError):
        raise UnreadableError(1, "not valid YAML: an escape or a directive is out of range") from None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self.faults: list[Fault] = []
        self._events = events
        self._anchors: dict[str | None, Node] = {}
        self._values = 0

    def document(self) -> Node:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if node.value == "":
                    continue
                if found is not None:
                    raise UnreadableError(node.line, "a second document begins here; keep one to a file")
                found = node
        return found or Node(1, {})

    def _node(self, event: yaml.Event, depth: int) -> Node:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UnreadableError(
                    line, "an alias has no finished anchor; quote a value that begins with *"
                )
            node = self._anchors[event.anchor]
            self._count(line, node.size, depth + node.depth)
            return node
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise UnreadableError(line, "YAML tags are not read; quote a value that begins with !")
        before = self._values
        self._count(line, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            # JSON escapes a character beyond U+FFFF as two halves, which YAML leaves apart.
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self._count(line, len(text) // 128, depth)  # or aliases could multiply one long text
            node = Node(line, text, bool(event.style or event.tag), self._values - before)
        else:
            value = (
                self._mapping(depth)
                if isinstance(event, yaml.MappingStartEvent)
                else list(self._items(depth))
            )
            children = value.values() if isinstance(value, dict) else value
            deepest = max((child.depth for child in children), default=0)
            node = Node(line, value, size=self._values - before, depth=deepest + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        items = self._items(depth)
        for key in items:
            value = next(items)
            if not isinstance(key.value, str):
                raise UnreadableError(key.line, "a key must be text")
            if key.value in own:
                first = own[key.value].line
                self.faults.append(
                    Fault(key.line, f"{printable_key(key.value)}: repeats the key on line {first}; keep one")
                )
            else:
                own[key.value] = Node(key.line, value.value, value.quoted, value.size, value.depth)
        if merged := own.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise UnreadableError(merged.line, "<< takes a mapping, or a list of them")
                own = source.value | own
        return own

    def _count(self, line: int, values: int, depth: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise UnreadableError(line, f"it passes the limit of {MAX_VALUES:,} values, aliases included")
        if depth > MAX_DEPTH:
            raise UnreadableError(line, f"it is nested beyond the limit of {MAX_DEPTH} levels")
