"""YAML or JSON text as a tree that keeps its lines, with every scalar still text.

YAML's own guesses at types turn `no` into false and `007` into 7, so types are left to the settings model.
"""

import json
from typing import Any, NamedTuple

import yaml

from reticent.errors import InputError

MAX_CHARACTERS = 2**20
MAX_DEPTH = 32
MAX_VALUES = 10_000  # an alias counts as all that it stands for


class Fault(NamedTuple):
    """One thing wrong with a settings file."""

    line: int
    message: str


class Node(NamedTuple):
    """A value, with its aliases expanded. In a mapping, `line` is that of its key."""

    line: int
    value: "str | list[Node] | dict[str, Node]"
    quoted: bool = False


def printable_key(key: str) -> str:
    """A key as a message may print it. A file of records given by mistake has record text for keys."""
    is_name = len(key) <= 64 and key.isprintable() and key.count(" ") <= 1
    return key if is_name else "(a key that is not a name)"


def check_size(content: str | bytes, origin: str) -> None:
    if len(content) > MAX_CHARACTERS:
        raise InputError(f"{origin}: it is larger than the limit of 1 MiB for settings")


def parse(text: str, origin: str) -> tuple[Node, list[Fault]]:
    """The tree, and its repeated keys as faults. Text that gives no tree is refused at its first fault."""
    check_size(text, origin)
    text = text.removeprefix("\ufeff")
    if "\t" in text and _is_json(text):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
    try:
        composer = _Composer(text, origin)
        return composer.document(), composer.faults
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
        line, message = mark.line + 1 if mark else 1, f"not valid YAML{since}: {problem}"
    except yaml.reader.ReaderError as error:
        line, message = text.count("\n", 0, error.position) + 1, "it holds a control character"
    except (ValueError, OverflowError):
        line, message = 1, "not valid YAML: an escape or a directive is out of range"
    raise InputError(f"{origin}, line {line}: {message}")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


class _Composer(yaml.BaseLoader):
    """PyYAML's composer, which has no limits of its own, held to ours as it reads and as aliases expand."""

    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text)
        self.faults: list[Fault] = []
        self._origin = origin
        self._depth = self._written = self._expanded = 0

    def document(self) -> Node:
        nodes = (node for node in iter(self._next_document, None) if node.value != "")
        root = next(nodes, None)
        if second := next(nodes, None):
            raise self._refusal(second, "a second document begins here; keep one to a file")
        return self._expand(root, 0) if root else Node(1, {})

    def _next_document(self) -> yaml.Node | None:
        return self.get_node() if self.check_node() else None

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal(event, "YAML tags are not read; quote a value that begins with !")
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be set again, and PyYAML does not
        elif event.anchor not in self.anchors or self.anchors[event.anchor].end_mark is None:
            raise self._refusal(event, "an alias has no finished anchor; quote a value that begins with *")
        if tag:
            event.style = '"'
        self._written += 1
        self._check_limits(event, self._written, self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _expand(self, node: yaml.Node, depth: int) -> Node:
        is_scalar, line = isinstance(node, yaml.ScalarNode), node.start_mark.line + 1
        self._expanded += 1 + is_scalar * len(node.value) // 128  # or aliases could multiply one long text
        self._check_limits(node, self._expanded, depth)
        if isinstance(node, yaml.ScalarNode):
            # JSON escapes a character beyond U+FFFF as two halves, which YAML leaves apart.
            text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            return Node(line, text, bool(node.style))
        if isinstance(node, yaml.SequenceNode):
            return Node(line, [self._expand(item, depth + 1) for item in node.value])
        own: dict[str, Node] = {}
        for pair in node.value:
            key, value = (self._expand(part, depth + 1) for part in pair)
            if not isinstance(key.value, str):
                raise self._refusal(pair[0], "a key must be text")
            if first := own.get(key.value):
                message = f"{printable_key(key.value)}: repeats the key on line {first.line}; keep one"
                self.faults.append(Fault(key.line, message))
            own.setdefault(key.value, value._replace(line=key.line))
        if merged := own.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise InputError(
                        f"{self._origin}, line {merged.line}: << takes a mapping, or a list of them"
                    )
                own = source.value | own
        return Node(line, own)

    def _check_limits(self, at: yaml.Event | yaml.Node, values: int, depth: int) -> None:
        if values > MAX_VALUES:
            raise self._refusal(at, f"it passes the limit of {MAX_VALUES:,} values, aliases included")
        if depth > MAX_DEPTH:
            raise self._refusal(at, f"it is nested beyond the limit of {MAX_DEPTH} levels")

    def _refusal(self, at: Any, message: str) -> InputError:
        return InputError(f"{self._origin}, line {at.start_mark.line + 1}: {message}")
