"""`reticent data`: how a file is read, and a copy of it without identifiers."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent_cli.commands.deidentify import deidentify
from reticent_cli.flags import files as flag

app = typer.Typer(help="Look at data as Reticent reads it, or de-identify it.", no_args_is_help=True)
log = logging.getLogger(__name__)


@app.command()
@flag.reading("text", "id", "subject", "decimal")
def show(
    flags: flag.Flags,
    file: Annotated[Path, typer.Argument(help="A table, a folder of text files, or hf:OWNER/NAME.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, help="Rows to print: 5, or all with --json.")] = None,
) -> None:
    """Show how a file is read: its format, its columns and its rows. This prints records."""
    from reticent.records import read_table
    from reticent.records.columns import find_column
    from reticent.records.values import profile_columns
    from reticent.site.local_policy import dataset_from

    dataset = dataset_from(file, **flags)
    table = read_table(dataset)
    roles: dict[str, str | None] = {}
    for role in ("text", "id", "subject"):
        try:
            column = find_column(table, dataset, role)
        except InputError as doubt:
            if flags[role] is not None:
                raise
            log.warning("%s", doubt)  # looking at the file is how the user settles it
            column = None
        roles[role] = str(column) if column else None
    # This reads every row, so a broken file is refused before anything is printed.
    found = profile_columns(table, [name for name in roles.values() if name], dataset.decimal)
    for cause in found.doubts.values():
        log.warning("%s, so the column is shown as written; see --decimal", cause)

    rows = map(found.tidy, table)
    if as_json:
        detected = {**table.detected, **roles, "numbers": found.numbers, "rows": found.rows}
        _print_json(table.columns, islice(rows, limit), detected)
        return
    _print_fields({"file": table.source, **table.detected, "rows": found.rows}, width=None)
    _print_fields({f"{role} column": name or "none found" for role, name in roles.items()})
    kinds = {".": " (number)", ",": " (number, decimal comma)", None: ""}
    _print_fields({"columns": ", ".join(n + kinds[found.numbers.get(n)] for n in table.columns)}, width=None)
    for number, row in enumerate(islice(rows, 5 if limit is None else limit), 1):
        typer.echo(f"\nRow {number}")
        _print_fields(row)


app.command()(deidentify)


def _print_json(columns: Iterable[str], rows: Iterable[object], detected: object) -> None:
    """Row by row, and in ASCII, which no terminal takes for a command."""
    sys.stdout.write(f'{{"columns": {json.dumps(list(columns))}, "rows": [')
    for number, row in enumerate(rows):
        sys.stdout.write(f"{',' if number else ''}\n{json.dumps(row)}")
    sys.stdout.write(f'\n], "detected": {json.dumps(detected)}}}\n')


def _print_fields(fields: Mapping[str, object], width: int | None = 100) -> None:
    for name, value in fields.items():
        text = "(missing)" if value is None else str(value)
        if width and len(text) > width:
            text = f"{text[:width]}... ({len(text):,} characters)"
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in f"  {name + ':':<16} {text}")
        encoding = sys.stdout.encoding or "utf-8"
        typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))
