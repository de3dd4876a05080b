"""The flags that say how a file is read, shared by every command that takes one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reticent.errors import InputError

if TYPE_CHECKING:
    from reticent.settings.policy import Dataset

_COLUMNS = "Columns (obvious names are found without these)"
_LAYOUT = "Ambiguous files (detected without these)"


def _option(flag: str, metavar: str | None, description: str, panel: str = _LAYOUT) -> object:
    return typer.Option(flag, metavar=metavar, help=description, rich_help_panel=panel, show_default=False)


Text = Annotated[str | None, _option("--text", "COLUMN", "The record's text.", _COLUMNS)]
Id = Annotated[str | None, _option("--id", "COLUMN", "The record's id.", _COLUMNS)]
Subject = Annotated[str | None, _option("--subject", "COLUMN", "The patient or customer.", _COLUMNS)]
Label = Annotated[str | None, _option("--label", "COLUMN", "The class to learn.", _COLUMNS)]
Pair = Annotated[
    str | None, _option("--pair", "COLUMN", "A second text, or what an instruction is about.", _COLUMNS)
]
Prompt = Annotated[str | None, _option("--prompt", "COLUMN", "The instruction or question.", _COLUMNS)]
Response = Annotated[str | None, _option("--response", "COLUMN", "Its answer.", _COLUMNS)]
Messages = Annotated[str | None, _option("--messages", "COLUMN", "A chat's messages.", _COLUMNS)]
Index = Annotated[str | None, _option("--index", "FOLDER", "The index, for retrieval_qa.", "Options")]
Columns = Annotated[str | None, _option("--columns", "A,B,...", "The names, for a file with no header.")]
HeaderRow = Annotated[int | None, _option("--header-row", "N", "The header's line or row, from 1.")]
Delimiter = Annotated[
    str | None, _option("--delimiter", "MARK", "A character, or comma, semicolon, tab, pipe.")
]
Encoding = Annotated[str | None, _option("--encoding", "NAME", "Such as utf-8 or cp1251.")]
Quotes = Annotated[
    bool | None, _option("--quotes/--no-quotes", None, "Whether quotation marks enclose cells.")
]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet of a workbook.")]
JsonKey = Annotated[str | None, _option("--json-key", "KEY", "The key of the list of records in JSON.")]
Decimal = Annotated[str | None, _option("--decimal", "MARK", "The decimal mark: . or ,")]
Split = Annotated[str | None, _option("--split", "NAME", "The split of hf:OWNER/NAME; train by default.")]

Flags = dict[str, Any]  # by their keys in a policy's data set
Command = Callable[..., None]

_ROLES = {
    "index": Index,
    "text": Text,
    "id": Id,
    "subject": Subject,
    "label": Label,
    "pair": Pair,
    "prompt": Prompt,
    "response": Response,
    "messages": Messages,
    "decimal": Decimal,
}
_EVERY_FILE = {
    "columns": Columns,
    "header_row": HeaderRow,
    "delimiter": Delimiter,
    "encoding": Encoding,
    "quotes": Quotes,
    "sheet": Sheet,
    "json_key": JsonKey,
    "split": Split,
}
ANY_TASK = ("text", "subject", "label", "pair", "prompt", "response", "messages")


def reading(*names: str) -> Callable[[Command], Command]:
    """Gives a command the flags that every file takes, and those named. It gets their values as `flags`."""
    options = {name: _ROLES[name] for name in names} | _EVERY_FILE

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            flags = {name: values.pop(name) for name in options}
            command(**values, flags=flags)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
        parameters += [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in options.items()]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def given(context: typer.Context) -> dict[str, str | int | None]:
    """Those of a command's flags that say how to read a file."""
    from reticent.settings.policy import Dataset

    keys = Dataset.model_fields.keys() - {"path"}
    return {name: value for name, value in context.params.items() if name in keys}


def dataset_from_flags(
    path: Path | str, *, columns: str | None = None, **flags: str | int | None
) -> "Dataset":
    """Each flag goes by the name of its key in a policy. A local path is made absolute."""
    from pydantic import ValidationError

    from reticent.settings.base import HUB_PREFIX
    from reticent.settings.policy import Dataset

    place = Path(path) if str(path).startswith(HUB_PREFIX) else Path(path).expanduser().absolute()
    if flags.get("index") is not None:
        flags["index"] = str(Path(str(flags["index"])).expanduser().absolute())
    names = None if columns is None else [name.strip() for name in columns.split(",")]
    try:
        return Dataset.model_validate({"path": place, "columns": names, **flags})
    except ValidationError as error:
        faults = (
            f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise InputError("\n".join(faults)) from None
