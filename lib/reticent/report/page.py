"""report.html: one file, with no script and nothing fetched."""

from html import escape

from reticent.report.model import Report
from reticent.report.text import summary


def render_page(report: Report) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(summary(report))}</pre>"
