"""What a person sees on stderr: errors, warnings and progress bars."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from reticent.errors import WithheldError

WITHHELD = WithheldError.exit_code
AsJson = Annotated[bool, typer.Option("--json", help="Print exactly one JSON document.")]


def plain(text: str) -> str:
    """Text from a peer or a file cannot steer the terminal."""
    return "".join(mark if mark.isprintable() or mark == "\n" else repr(mark)[1:-1] for mark in text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    say(f"error: {message}")


class WarningHandler(logging.Handler):
    """Prints the library's warnings to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        say(f"{record.levelname.lower()}: {record.getMessage()}")


class Bars:
    """One bar for each row. Where stderr is no terminal, a line for each new stage instead."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._rows: dict[str, tuple[TaskID, str]] = {}

    def show(self, row: str, stage: str, done: int, total: int | None) -> None:
        task, earlier = self._rows.get(row) or (self._progress.add_task("", total=None), None)
        self._rows[row] = task, stage
        self._progress.update(task, description=plain(f"{row}: {stage}"), completed=done, total=total)
        if stage != earlier and self._progress.disable:
            say(f"{row}: {stage}")


@contextmanager
def bars() -> Iterator[Bars]:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as progress:
        yield Bars(progress)
