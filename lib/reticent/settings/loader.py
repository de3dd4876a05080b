"""Loads a job, a policy or any other settings model, and reports all of its faults at once."""

import codecs
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from reticent.errors import InputError
from reticent.settings.base import NAME_PATTERN
from reticent.settings.binding import Binder
from reticent.settings.document import MAX_CHARACTERS, Fault, Node, UnreadableError, parse, printable_key

T = TypeVar("T", bound=BaseModel)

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


def load_settings(path: Path, model: type[T]) -> T:
    """Reads a YAML or JSON file. Relative paths in it are taken from the file's folder."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > MAX_CHARACTERS:
        raise InputError(f"{path}: it is larger than the limit of 1 MiB for settings")
    return _load(_decode(data, path), model, str(path), path.absolute().parent)


def parse_settings(text: str, model: type[T], *, origin: str) -> T:
    """Reads settings that came from elsewhere. Paths stay as written, and no file system is touched."""
    return _load(text, model, origin, None)


def _decode(data: bytes, path: Path) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 0 in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeError:
            continue
    raise InputError(f"{path}: it is not text; save it as UTF-8")


def _load(text: str, model: type[T], origin: str, folder: Path | None) -> T:
    try:
        root, faults = parse(text)
    except UnreadableError as error:
        raise _refusal(origin, [error.fault]) from None
    binder = Binder(folder, load_settings)
    values = binder.bind(root, model)
    faults += binder.faults
    try:
        settings = model.model_validate(values)
    except ValidationError as error:
        raise _refusal(origin, faults + [_fault(root, details) for details in error.errors()]) from None
    if faults:
        raise _refusal(origin, faults)
    return settings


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


def _refusal(origin: str, faults: list[Fault]) -> InputError:
    faults = sorted(set(faults))
    lines = [f"{origin}, line {fault.line}: {fault.message}" for fault in faults[:_MAX_FAULTS]]
    if len(faults) > _MAX_FAULTS:
        lines.append(f"{origin}: and {len(faults) - _MAX_FAULTS} more faults")
    return InputError("\n".join(lines))
