"""report.json and report.html. The page is one file, with no script and nothing fetched."""

import json
from pathlib import Path

from pydantic import ValidationError

from reticent.errors import InputError
from reticent.report.model import FORMAT, Report
from reticent.report.page import render_page
from reticent.storage.files import write_atomic


def write_report(report: Report, folder: Path) -> None:
    """Each file appears whole or not at all, and report.json last, so that it stands for both."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / "report.html", render_page(report).encode())
    write_atomic(folder / "report.json", f"{report.model_dump_json(indent=2)}\n".encode())


def read_report(folder: Path) -> Report:
    path = folder / "report.json"
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name the folder of a finished run") from None
    except ValueError:
        raise InputError(f"{path} is not JSON; restore it, or run the job again") from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this version reads {FORMAT}; upgrade Reticent")
    try:
        return Report.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "top level"
        raise InputError(
            f"{path} is not a Reticent report ({key}: {fault['msg']}); restore it, or run the job again"
        ) from None
