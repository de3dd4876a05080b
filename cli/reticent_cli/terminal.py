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
from reticent.progress import STEPS_LOGGER
from reticent.settings.base import LOCAL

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


class Bars(logging.Handler):
    """One bar for each row, with its latest step of training. Where stderr is no terminal, lines instead."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress
        self._rows: dict[str, tuple[TaskID, str]] = {}
        self._latest = ""

    def show(self, row: str, stage: str, done: int, total: int | None) -> None:
        row = "this site" if row == LOCAL else row
        task, earlier = self._rows.get(row) or (self._progress.add_task("", total=None, step=""), None)
        self._rows[row], self._latest = (task, stage), row
        self._progress.update(task, description=plain(f"{row}: {stage}"), completed=done, total=total)
        if stage != earlier:
            self._progress.update(task, step="")
            if self._progress.disable:
                say(f"{row}: {stage}")

    def emit(self, record: logging.LogRecord) -> None:
        row = getattr(record, "worker", self._latest)
        if self._progress.disable:
            say(f"{row}: {record.getMessage()}")
        elif row in self._rows:
            self._progress.update(self._rows[row][0], step=plain(record.getMessage()))


@contextmanager
def bars() -> Iterator[Bars]:
    console, steps = Console(stderr=True), logging.getLogger(STEPS_LOGGER)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[step]}", markup=False),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as progress:
        steps.setLevel(logging.INFO)
        steps.addHandler(shown := Bars(progress))
        try:
            yield shown
        finally:
            steps.removeHandler(shown)
