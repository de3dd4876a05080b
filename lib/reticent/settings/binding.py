"""Gives each scalar of a document the type that its field wants, and finds the keys that have no field."""

import difflib
import os
import re
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from reticent.settings.base import HUB_PREFIX, Place
from reticent.settings.document import Fault, Node, printable_key

_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Binder:
    def __init__(self, folder: Path | None, load: Callable[[Path, type[BaseModel]], BaseModel]) -> None:
        """Paths are taken from `folder`. With None they stay as written, and no file system is touched."""
        self.faults: list[Fault] = []
        self._folder = folder
        self._load = load

    def bind(self, node: Node, annotation: object, where: tuple[str, ...] = ()) -> object:
        accepted = list(_accepted_types(annotation))
        if isinstance(node.value, dict):
            return self._mapping(node.value, accepted, where)
        if isinstance(node.value, list):
            return [
                self.bind(item, _element(accepted, index), (*where, str(index)))
                for index, item in enumerate(node.value)
            ]
        return self._scalar(node.value, node, accepted, where)

    def _mapping(self, nodes: dict[str, Node], accepted: list[Any], where: tuple[str, ...]) -> object:
        fields = _fields(accepted)
        if not fields:
            return {key: self.bind(node, _element(accepted, 1), (*where, key)) for key, node in nodes.items()}
        for key, node in nodes.items():
            if key not in fields:
                name = ".".join(map(printable_key, (*where, key)))
                self.faults.append(Fault(node.line, f"{name}: unknown key; {_suggestion(key, fields)}"))
        return {
            key: self.bind(node, fields[key], (*where, key)) for key, node in nodes.items() if key in fields
        }

    def _scalar(self, text: str, node: Node, accepted: list[Any], where: tuple[str, ...]) -> object:
        if not node.quoted and text in _NULLS:
            if (
                not text
                and types.NoneType in accepted
                and any(kind in accepted for kind in (str, int, float, bool))
            ):
                # Read as unset, a forgotten `epsilon:` would lift the cap.
                name = ".".join(map(printable_key, where))
                self.faults.append(Fault(node.line, f"{name}: has no value; give one, or remove the key"))
            if types.NoneType in accepted or Any in accepted:
                return None
            if not text:  # a section whose every line is commented out
                return {} if _fields(accepted) or any(get_origin(one) is dict for one in accepted) else None
        if Path in accepted:
            return self._path(text, hub=Place.DATA in accepted)
        if Place.SETTINGS in accepted and self._folder is not None and (path := self._path(text, hub=False)):
            return self._load(Path(path), accepted[0])
        if Place.MODEL in accepted and self._folder is not None:
            folder = self._path(text, hub=False)
            return folder if folder and os.path.isdir(folder) else text  # noqa: PTH112 (never raises)
        if node.quoted:
            return text
        if int in accepted and float not in accepted and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
            name = ".".join(map(printable_key, where))
            self.faults.append(Fault(node.line, f"{name}: {text} is ambiguous; write it without the point"))
        if int in accepted or float in accepted or Any in accepted:
            if _INTEGER.fullmatch(text):
                return int(text)
            if _FLOAT.fullmatch(text):
                return float(text)
        if bool in accepted or (Any in accepted and text.lower() in ("true", "false")):
            return _BOOLEANS.get(text.lower(), text)
        return text

    def _path(self, text: str, *, hub: bool) -> str | None:
        if not text.strip() or "\0" in text:
            return None
        if self._folder is None or (hub and text.startswith(HUB_PREFIX)):
            return text
        path = self._folder / os.path.expanduser(text)  # noqa: PTH111 (never raises)
        # Links are left alone, as a link's name may say the format; only they can say where `..` leads.
        return os.path.realpath(path) if ".." in path.parts else str(path)


def _accepted_types(annotation: object) -> Iterator[Any]:
    """The types that a field takes, and its marks."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _accepted_types(arguments[0])
        yield from (mark for mark in arguments[1:] if isinstance(mark, Place))
    elif origin in (Union, types.UnionType):
        for argument in arguments:
            yield from _accepted_types(argument)
    elif origin is Literal:
        yield from map(type, arguments)
    else:
        yield types.NoneType if annotation is None else annotation


def _fields(accepted: list[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for model in accepted:
        if isinstance(model, type) and get_origin(model) is None and issubclass(model, BaseModel):
            for name, field in model.model_fields.items():
                key, annotation = field.alias or name, field.rebuild_annotation()
                fields[key] = fields[key] | annotation if key in fields else annotation
    return fields


def _element(accepted: list[Any], index: int) -> object:
    """The type of a container's item; a mapping's values are its second argument."""
    for container in accepted:
        if arguments := [argument for argument in get_args(container) if argument is not Ellipsis]:
            return arguments[min(index, len(arguments) - 1)]
    return Any


def _suggestion(key: str, fields: dict[str, Any]) -> str:
    for name, annotation in fields.items():
        if key in _fields(list(_accepted_types(annotation))):
            return f"it belongs under `{name}`"
    if nearest := difflib.get_close_matches(key.lower()[:64], fields, n=1):
        return f"did you mean `{nearest[0]}`?"
    return f"the keys here are {', '.join(fields)}"
