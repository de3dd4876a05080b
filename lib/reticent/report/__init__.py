"""A run's report: report.json for programs, report.html for a privacy officer."""

from reticent.report.files import read_report, write_report
from reticent.report.merge import merge_reports
from reticent.report.model import DataReport, PeerAudit, Report, RoundReport, SiloReport
from reticent.report.text import summary

__all__ = [
    "DataReport",
    "PeerAudit",
    "Report",
    "RoundReport",
    "SiloReport",
    "merge_reports",
    "read_report",
    "summary",
    "write_report",
]
