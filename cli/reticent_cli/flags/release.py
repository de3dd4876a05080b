"""Whose roots a command checks a run's verdicts against, and the flags that say so."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError

if TYPE_CHECKING:
    from reticent.identity import Trust
    from reticent.release.evidence import Release

log = logging.getLogger(__name__)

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


def run_folder(path: Path) -> Path:
    """A run's `model/` stands for the run."""
    return path.parent if path.name == "model" and not (path / "verdicts.json").exists() else path


def own_pki(pki: Path | None, run: Path | None = None) -> Path | None:
    """A run in a silo's state belongs to the institution whose folder holds it."""
    if pki is not None:
        return pki
    if run is not None and ((place := run.resolve().parent).parent / "jobs.sqlite").exists():
        for folder in (*place.parents, Path()):
            if (folder / "pki/trusted").is_dir():
                return folder / "pki"
        raise InputError(f"{run} is a silo's run; name that institution's pki folder with --pki")
    return Path("pki") if Path("pki/trusted").is_dir() else None


def pinned_roots(run: Path, pki: Path | None, recorded: bool) -> "Trust | None":
    from reticent.identity import Trust

    folder = None if recorded else own_pki(pki, run)
    return None if folder is None else Trust(folder)


def released(run: Path, trust: "Trust | None", allow_unenforced: bool) -> "Release":
    from reticent.release.evidence import check_release

    release = check_release(run, trust, allow_unenforced=allow_unenforced)
    if trust is None:
        log.warning(
            "the verdicts were checked against the roots that the run itself records, which does not show "
            "who signed them; for a run from elsewhere, pin the contributors' roots and give --pki"
        )
    if release.decision == "unenforced":
        log.warning("this model did not pass an audit that a site waived, and may give records away")
    return release
