"""`reticent data`: how a file is read, and a copy of it without identifiers."""

import json
import logging
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.settings.base import LOCAL
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.local_policy import dataset_from, default_state, site_policy, with_entry
from reticent_cli.commands.runs import Site
from reticent_cli.flags import files as flag
from reticent_cli.terminal import AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.identifiers.files import DeidentifySummary

app = typer.Typer(help="Look at data as Reticent reads it, or de-identify it.", no_args_is_help=True)
log = logging.getLogger(__name__)

File = Annotated[Path, typer.Argument(help="A file, a folder, a pattern, sql:VARIABLE or hf:OWNER/NAME.")]


@app.command()
@flag.reading("text", "id", "subject", "decimal")
def show(
    flags: flag.Flags,
    file: File,
    as_json: AsJson = False,
    limit: Annotated[int | None, typer.Option(min=0, help="Rows to print: 5, or all with --json.")] = None,
) -> None:
    """Show how a file is read: its format, its columns and its rows. This prints records."""
    from reticent.records.columns import find_column
    from reticent.records.sources.formats import read_table
    from reticent.records.values import profile_columns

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


@app.command()
@flag.reading("text", "subject", "pair", "prompt", "response", "messages", "identifiers")
def deidentify(
    flags: flag.Flags,
    file: File,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The copy to write: .csv or .jsonl.")],
    site: Site = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="The policy's data set that says how to read the file.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option("--state", help="Where the site's secret lasts from run to run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a copy with made-up names, numbers and dates. No detector finds every identifier."""
    from reticent.identifiers.files import deidentify_file
    from reticent.site.state import SiteState

    policy = site_policy(site)
    source = _with_entry(dataset_from(file, **flags), policy, dataset)
    key = SiteState(state or default_state(), LOCAL).holdout_key()
    with bars() as shown:
        summary = deidentify_file(source, out.expanduser(), policy.data, key, partial(shown.show, "data"))
    if summary.doubtful:
        say(
            f"warning: these columns may hold identifiers, and are not declared: "
            f"{', '.join(summary.doubtful)}. To replace every value in one, add it to --identifiers"
        )
    print(
        json.dumps({"out": str(out), **vars(summary)}, indent=2)
        if as_json
        else plain(_summary_text(summary, out))
    )


def _with_entry(given: Dataset, policy: SitePolicy, name: str | None) -> Dataset:
    """The flags, and otherwise the policy's data set of that name, or of that file, or its only one."""
    if name is None and not policy.datasets:
        return given
    entries = [entry for key, entry in policy.datasets.items() if name in (None, key)]
    if len(entries) > 1:
        entries = [entry for entry in entries if Path(entry.source).resolve() == Path(given.source).resolve()]
    if len(entries) != 1:
        raise InputError(
            "it is not clear which of the site policy's data sets this file is; give --dataset with one of: "
            f"{', '.join(policy.datasets) or '(it has none)'}"
        )
    return with_entry(given, entries[0])


def _summary_text(summary: "DeidentifySummary", out: Path) -> str:
    from reticent.report.text import identifier_counts

    counts = identifier_counts(summary.replaced.most_common())
    lines = {
        "Replaced": counts,
        "Subject column": summary.subject,
        "Declared columns": ", ".join(summary.declared),
        "Searched columns": ", ".join(summary.searched),
        "Left as they are": ", ".join(summary.unchanged),
    }
    listed = "".join(f"  {name + ':':<18} {value or 'none'}\n" for name, value in lines.items())
    return (
        f"Wrote {summary.rows:,} row(s) to {out}\n{listed}"
        "No detector finds every identifier: read a sample, and treat the copy as private."
    )
