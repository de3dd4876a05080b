"""A run's report: report.json for programs, report.html for a privacy officer."""

from reticent.report.files import read_report
from reticent.report.model import Report

__all__ = ["Report", "read_report"]
