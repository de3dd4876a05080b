"""report.html: one file, with no script and nothing fetched."""

import json
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reticent.audit.result import Audit
from reticent.report import tables, text
from reticent.report.model import Report


def render_page(report: Report) -> str:
    return _render(
        "report.html.jinja",
        report=report,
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
    return environment.get_template(template).render(values)
