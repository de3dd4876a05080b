"""Loads a job, a policy or any other settings model, and reports all of its faults at once."""

import difflib
import io
import os
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from reticent.decoding import detect_encoding
from reticent.errors import InputError
from reticent.settings.base import HUB_PREFIX, NAME_PATTERN, Place
from reticent.settings.document import MAX_CHARACTERS, Fault, Node, check_size, parse, printable_key

T = TypeVar("T", bound=BaseModel)

NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MAX_FAULTS = 50
_MESSAGES = {
    "missing": "this key is required",
    "tuple_type": "should be a list, such as [a, b]",
    "list_type": "should be a list, such as [a, b]",
    "model_type": "should be a section of `key: value` lines",
    "dict_type": "should be a section of `key: value` lines",
    "path_type": "should be a path",
    "float_parsing": "should be a number, such as 0.5 or 5e-4",
    "int_parsing": "should be a whole number, such as 12000",
    "bool_parsing": "should be true or false",
}


def read_start(path: Path, count: int) -> bytes:
    """At most `count` bytes, so that a huge file given by mistake can be refused at once."""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def load_settings(path: Path, model: type[T]) -> T:
    """Reads a YAML or JSON file. Relative paths in it are taken from the file's folder."""
    data = read_start(path, MAX_CHARACTERS + 1)
    check_size(data, str(path))
    text = data.decode(detect_encoding(io.BytesIO(data), str(path), fix="save it as UTF-8"))
    return _load(text, model, str(path), path.absolute().parent)


def parse_settings(text: str, model: type[T], *, origin: str) -> T:
    """Reads settings that came from elsewhere. Paths stay as written, and no file system is touched."""
    return _load(text, model, origin, None)


def _load(text: str, model: type[T], origin: str, folder: Path | None) -> T:
    root, faults = parse(text, origin)
    try:
        settings = model.model_validate(_Binder(folder, faults).bind(root, model))
    except ValidationError as error:
        faults += [_fault(root, details) for details in error.errors()]
    if not faults:
        return settings
    faults = sorted(set(faults))
    lines = [f"{origin}, line {fault.line}: {fault.message}" for fault in faults[:_MAX_FAULTS]]
    if len(faults) > _MAX_FAULTS:
        lines.append(f"{origin}: and {len(faults) - _MAX_FAULTS} more faults")
    raise InputError("\n".join(lines))


def _fault(node: Node, details: ErrorDetails) -> Fault:
    where = []
    for step in details["loc"]:  # steps that the document lacks name the branches of a union
        if isinstance(node.value, dict) and step in node.value:
            node = node.value[str(step)]
            where.append(printable_key(str(step)))
        elif isinstance(node.value, list) and isinstance(step, int):
            node = node.value[step]
            where.append(str(step))
    if details["type"] == "missing":
        where.append(str(details["loc"][-1]))
    message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if NAME_PATTERN in message:
        message = "a name is up to 63 letters, digits, - and _, and begins with a letter or a digit"
    message = _MESSAGES.get(details["type"], message)
    return Fault(node.line, f"{'.'.join(where)}: {message}" if where else message)


@dataclass(frozen=True)
class _Binder:
    """Gives each scalar the type that its field accepts, resolves paths, and reports keys that have no field.

    pydantic's own coercion will not do: it reads `12.000` as 12, and it runs after the validators that choose
    a job's defaults.
    """

    folder: Path | None  # paths are taken from it; with None they stay as written, and no file is touched
    faults: list[Fault]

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
                self._report(node, (*where, key), f"unknown key; {_suggestion(key, fields)}")
        return {
            key: self.bind(node, fields[key], (*where, key)) for key, node in nodes.items() if key in fields
        }

    def _scalar(self, text: str, node: Node, accepted: list[Any], where: tuple[str, ...]) -> object:
        if not node.quoted and text in NULLS:
            optional = types.NoneType in accepted
            if (
                not text
                and optional
                and any(kind in accepted for kind in (str, int, float, bool, Place.FILTER))
            ):
                # Read as unset, a forgotten `epsilon:` would lift the cap.
                self._report(node, where, "has no value; give one, or remove the key")
            if optional or Any in accepted:
                return None
            if not text:  # a section whose every line is commented out
                return {} if _fields(accepted) or any(get_origin(one) is dict for one in accepted) else None
        if Path in accepted:
            return self._path(text, hub=Place.DATA in accepted)
        if Place.SETTINGS in accepted and self.folder is not None and (path := self._path(text, hub=False)):
            return load_settings(Path(path), accepted[0])
        if Place.MODEL in accepted and self.folder is not None:
            folder = self._path(text, hub=False)
            return folder if folder and os.path.isdir(folder) else text  # noqa: PTH112 (never raises)
        if node.quoted:
            return text
        if int in accepted and float not in accepted and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
            self._report(node, where, f"{text} is ambiguous; write it without the point")
        if int in accepted or float in accepted or Any in accepted:
            if _INTEGER.fullmatch(text):
                return int(text)
            if _FLOAT.fullmatch(text):
                return float(text)
        if bool in accepted or (Any in accepted and text.lower() in ("true", "false")):
            return _BOOLEANS.get(text.lower(), text)
        return text

    def _report(self, node: Node, where: tuple[str, ...], message: str) -> None:
        self.faults.append(Fault(node.line, f"{'.'.join(map(printable_key, where))}: {message}"))

    def _path(self, text: str, *, hub: bool) -> str | None:
        if not text.strip() or "\0" in text:
            return None
        if self.folder is None or (hub and text.startswith(HUB_PREFIX)):
            return text
        path = self.folder / os.path.expanduser(text)  # noqa: PTH111 (never raises)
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
