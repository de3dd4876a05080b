"""`reticent log`: a service's chained log of who did what."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent.monitoring.actions import FILE, read_actions, verify_actions
from reticent.monitoring.calls import HEAD_MESSAGE
from reticent_cli.terminal import AsJson, plain

app = typer.Typer(help="Read and verify a service's log of who did what.", no_args_is_help=True)

Place = Annotated[Path, typer.Argument(metavar="STATE", help="A service's state folder, or the log's file.")]


def _file(place: Path) -> Path:
    path = place / FILE if place.is_dir() else place
    if not path.is_file():
        raise InputError(f"there is no action log at {path}; name the `state` folder of a service's config")
    return path


def _hashes_in(path: Path) -> set[str]:
    if not path.is_file():
        raise InputError(f"{path} is not a file; give --known-from the service's collected stderr")
    pattern = re.compile(rf"(?:^|{re.escape(HEAD_MESSAGE)} )([0-9a-f]{{64}})\b")
    with path.open(encoding="utf-8", errors="replace") as file:
        hashes = {found for line in file for found in pattern.findall(line)}
    if not hashes:
        raise InputError(f"{path} holds no hash of an action log; give the service's collected stderr")
    return hashes


@app.command()
def show(place: Place) -> None:
    """Print the entries, oldest first, as far as the chain holds."""
    for one, _ in read_actions(_file(place)):
        details = " ".join(f"{key}={value}" for key, value in one.details.items() if value is not None)
        line = f"{one.time.isoformat(timespec='seconds')}  {one.who}: {one.action}  {details}"
        print(plain(line.rstrip().replace("\n", "\\n")))


@app.command()
def verify(
    place: Place,
    known: Annotated[
        list[str] | None,
        typer.Option(metavar="HASH", help="A hash that was kept elsewhere; may be repeated."),
    ] = None,
    known_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The service's collected stderr, or a hash a line.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the chain. A log that was rewritten or cut short shows only against a hash from before that."""
    if not all(re.fullmatch("[0-9a-f]{64}", one) for one in known or ()):
        raise InputError("--known takes 64 hex digits, as the service or this command printed them")
    head = verify_actions(_file(place), [*(known or ()), *(_hashes_in(known_from) if known_from else ())])
    if as_json:
        print(json.dumps(asdict(head)))
    else:
        print(f"The chain of {head.entries} entries holds. Its latest hash, to keep elsewhere: {head.hash}")
