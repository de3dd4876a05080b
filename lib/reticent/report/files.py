"""report.json and report.html. The page is one file, with no script and nothing fetched."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from reticent.audit.result import Audit
from reticent.errors import InputError
from reticent.report import tables, text
from reticent.report.model import FORMAT, Report
from reticent.storage.files import write_atomic
from reticent.storage.state_folder import locked


def write_report(report: Report, folder: Path) -> None:
    """Each file appears whole or not at all, and report.json last, so that it stands for both."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / "report.html", render_page(report).encode())
    write_atomic(folder / "report.json", f"{report.model_dump_json(indent=2)}\n".encode())


def amend_report(folder: Path, change: Callable[[Report], Report]) -> None:
    """For a finished run, whose report other processes may be amending too."""
    with locked(folder):
        if (amended := change(report := read_report(folder))) != report:
            write_report(amended, folder)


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


def render_page(report: Report, *, draft: bool = False) -> str:
    """A `draft` is of a model that awaits this site's sign-off."""
    return _render(
        "report.html.jinja",
        report=report,
        draft=draft,
        audits=text.own_audits(report),
        job=json.dumps(report.job, indent=2, ensure_ascii=False, default=str),
    )


def render_audit(audit: Audit, model: str) -> str:
    """The page of a model that was trained elsewhere."""
    return _render("audit.html.jinja", audit=audit, audits={"members": audit}, model=model)


def _render(template: str, **values: Any) -> str:
    from reticent.report import plots  # matplotlib takes a second to import

    environment = Environment(
        loader=PackageLoader("reticent.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(plots=plots, tables=tables, text=text)
    environment.filters["when"] = text.when
    return environment.get_template(template).render(values)
