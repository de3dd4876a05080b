"""The flags of the commands that open a release."""

import re
from pathlib import Path
from typing import Annotated

import typer

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")]
Pki = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", envvar="RETICENT_PKI", help="The institution's pki folder; ./pki if it exists."
    ),
]
RecordedRoots = Annotated[
    bool, typer.Option("--recorded-roots", help="Believe the roots that the run records, as for a local run.")
]
AllowUnenforced = Annotated[
    bool, typer.Option("--allow-unenforced", help="Accept a model whose audit a site waived.")
]
BaseModelFolder = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", exists=True, file_okay=False, help="Where the base model lies now."),
]


def is_address(target: str) -> bool:
    return not Path(target).exists() and bool(re.fullmatch(r"[^/\s]+:\d{1,5}", target))
