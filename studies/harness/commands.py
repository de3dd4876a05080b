"""How an arm runs a job or a command, and gets the files that they take."""

import contextlib
import gc
import io
import json
import os
import runpy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reticent.errors import InputError, RunError
from studies.harness.study import ROOT, Json

if TYPE_CHECKING:
    from reticent.report import Report

_DONE, _WITHHELD = 0, 3


def run_job(run: "Callable[..., Report]", job: Json, data: object, out: Path, **options: Any) -> Json:
    """Calls `api.train` or `api.simulate`, and gives the report as `report.json` has it."""
    print(f"{run.__name__}: {out}", file=sys.stderr, flush=True)
    report = run(job, data, out, **options)
    gc.collect()  # or this job's model stays in memory beside the next one's
    document: Json = json.loads(report.model_dump_json())
    return document


def reticent(*arguments: object) -> Json:
    """What the command prints with `--json`. A withheld model or a failed audit is a result, not an error.

    It runs in this process, which saves importing torch again. The ledger is in the arm's folder unless
    `--state` names another.
    """
    from reticent_cli.main import app

    words = [*map(str, arguments), "--json"]
    print("$ reticent", *words, file=sys.stderr, flush=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        code = app(words, prog_name="reticent", standalone_mode=False) or _DONE
    gc.collect()  # or one command's model stays in memory beside the next one's
    if code not in (_DONE, _WITHHELD):
        raise RunError(f"`reticent {words[0]}` ended with status {code}")
    document: Json = json.loads(output.getvalue())
    return document


def data_file(name: str) -> Path:
    path = Path(os.environ.get("RETICENT_DATA", ROOT.parent / "shared/data"), name).resolve()
    if not path.exists():
        raise InputError(f"{path} is not there; set RETICENT_DATA to the folder that holds {name}")
    return path


def model_path(name: str, folder: Path) -> str:
    """A hub name as it is. `tiny:gpt2` or `tiny:roberta` is one of the tests' models, built in `folder`."""
    if not name.startswith("tiny:"):
        return name
    path = folder / name.replace(":", "-")
    if not path.exists():
        make = runpy.run_path(str(ROOT / "tests/tiny_models.py"))["make_tiny_model"]
        make(folder / "unfinished-model", name.removeprefix("tiny:")).rename(path)
    return str(path)


def write_rows(path: Path, rows: Iterable[Json]) -> Path:
    """As JSON lines, one at a time: Wikipedia does not fit in memory."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def keep(path: Path, text: str) -> None:
    """Whole or not at all, for a file that a resumed study will trust."""
    (unfinished := path.with_suffix(".unfinished")).write_text(text, encoding="utf-8")
    unfinished.replace(path)


def as_chat(text: str) -> str:
    return json.dumps([{"role": "user", "content": text}])
