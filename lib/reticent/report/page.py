"""report.html: one file, with no script and nothing fetched."""

import json
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from reticent.audit.gate import GATED, judge
from reticent.audit.result import Audit, Verdict
from reticent.report import text
from reticent.report.model import Report


@dataclass(frozen=True)
class Row:
    """A line of a site's table. One with no limit is a comparison, which the gate does not judge."""

    label: str
    value: str
    bounds: str = ""
    limit: str = ""
    verdict: Verdict | None = None


_LABELS = {
    "canary_auc": "Membership AUC, canaries",
    "record_auc": "Membership AUC, real records",
    "canary_exposure": "Exposure of canaries, in bits",
    "canary_extraction": "Canaries extracted",
    "record_extraction": "Real records extracted, above the held-out rate",
}
_COMPARISONS = {
    "canary_extraction": {"control_extraction": "controls, by the same attack"},
    "record_extraction": {"member_extraction": "training records", "held_out_extraction": "held-out records"},
}


def render_page(report: Report) -> str:
    from reticent.report import plots  # matplotlib takes a second to import

    environment = Environment(
        loader=PackageLoader("reticent.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    audits = text.own_audits(report)
    return environment.get_template("report.html.jinja").render(
        report=report,
        audits=audits,
        reason=text.reason(report),
        advice=text.advice(report),
        perplexity=text.perplexity,
        rows=_rows,
        plots=plots,
        job=json.dumps(report.job, indent=2, ensure_ascii=False, default=str),
    )


def _rows(audit: Audit) -> list[Row]:
    rows = []
    for name, parts in GATED.items():
        style, limit = text.NUMBER_STYLES[name].format, getattr(audit.limits, name)
        for part in parts:
            for key, label in {part: _LABELS[part], **_COMPARISONS.get(part, {})}.items():
                figure = getattr(audit.parts, key)
                value = style(figure.value) if figure else "not measured"
                bounds = f"{style(figure.low)} to {style(figure.high)}" if figure else ""
                if key == part:
                    rows.append(Row(label, value, bounds, style(limit), judge(figure, limit)))
                elif figure:
                    rows.append(Row(label, value, bounds))
    return rows
