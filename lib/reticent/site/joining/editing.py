"""Adds to a settings file that people edit too. Text is only inserted, so their comments and layout stay."""

import io
import json
import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from reticent.decoding import detect_encoding
from reticent.errors import InputError
from reticent.settings.document import MAX_CHARACTERS, check_size, parse
from reticent.settings.loader import NULLS, read_start
from reticent.storage.files import write_atomic


@dataclass(frozen=True)
class SettingsFile:
    """A file's text, with additions that are not on disk until `save`."""

    path: Path
    text: str
    encoding: str

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_start(path, MAX_CHARACTERS + 1)
        check_size(data, str(path))
        encoding = detect_encoding(io.BytesIO(data), str(path), fix="save it as UTF-8", warn=False)
        parse(text := data.decode(encoding), str(path))
        return cls(path, text, encoding)

    def get(self, key: str) -> Any:
        """A top-level value, with every scalar as text. None if it is unset."""
        value = _values(self.text).get(key)
        return None if value in NULLS else value

    def adding(self, key: str, new: Sequence[str] | Mapping[str, str]) -> Self:
        """With more items in a top-level list, or more keys in a top-level section."""
        added: Any = dict(new) if isinstance(new, Mapping) else list(new)
        old = self.get(key)
        with suppress(yaml.YAMLError, TypeError, ValueError):
            value = old | added if isinstance(old, dict) else added if old is None else old + added
            text = _inserted(self.text, key, added)
            if _values(text) == _values(self.text) | {key: value}:  # an alias, say, would change two keys
                return replace(self, text=text)
        raise InputError(
            f"{self.path}: `{key}` is written in a form that cannot be added to; write it on a line of its "
            f"own, as `{key}: {'{}' if isinstance(new, Mapping) else '[]'}` with its entries inside"
        )

    def check_writable(self) -> None:
        if not os.access(self.path.resolve().parent, os.W_OK):
            raise InputError(f"{self.path}: its folder cannot be written to; run this as the folder's owner")

    def save(self) -> None:
        target = self.path.resolve()
        write_atomic(target, self.text.encode(self.encoding), mode=stat.S_IMODE(target.stat().st_mode))


def _values(text: str) -> dict[str, Any]:
    try:
        values = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:  # JSON with tabs, or an empty second document, which the loader takes
        values = None
    return values if isinstance(values, dict) else {}


def _inserted(text: str, key: str, added: list[str] | dict[str, str]) -> str:
    root: Any = yaml.compose(text, yaml.BaseLoader)
    if root is None:
        return f"{text}\n{key}: {json.dumps(added)}\n"
    node = next((value for name, value in root.value if name.value == key), None)
    if node is None:
        return _extended(text, root, [f"{json.dumps(key) if root.flow_style else key}: {json.dumps(added)}"])
    if isinstance(node, yaml.ScalarNode):
        start, end = node.start_mark.index, node.end_mark.index
        return text[:start] + " " * (start == end) + json.dumps(added) + text[end:]
    # Quoted, so that no value is read as YAML, and a name such as `null` stays a name.
    if isinstance(added, dict):
        return _extended(text, node, [f"{name}: {json.dumps(value)}" for name, value in added.items()])
    return _extended(text, node, [("" if node.flow_style else "- ") + json.dumps(item) for item in added])


def _extended(text: str, collection: Any, entries: list[str]) -> str:
    if collection.flow_style:
        at = _last(collection).end_mark.index if collection.value else collection.start_mark.index + 1
        return text[:at] + ", " * bool(collection.value) + ", ".join(entries) + text[at:]
    node = collection
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:  # a block ends after its comments
        node = _last(node)
    end = node.end_mark.index
    at = end + len(re.split("[\r\n]", text[end:], maxsplit=1)[0])
    newline, indent = "\r\n" if "\r\n" in text else "\n", " " * collection.start_mark.column
    return text[:at] + "".join(newline + indent + entry for entry in entries) + text[at:]


def _last(collection: Any) -> Any:
    return collection.value[-1][1] if isinstance(collection, yaml.MappingNode) else collection.value[-1]
