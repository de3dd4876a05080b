"""Runs the real command for a benchmark. A run that has ended is read again, so a benchmark can resume."""

import csv
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from reticent.report import Report, read_report

MODEL = "EleutherAI/pythia-70m"
UNAUDITED = {"audit": {"enforce": False, "canaries": 0}}


def write_rows(path: Path, rows: Iterable[Sequence[str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def run(out: Path, job: dict[str, Any], site: dict[str, Any], command: str, *flags: str | Path) -> Report:
    """Runs that lie in one folder share a state, and so hold out the same people."""
    if not (out / "report.json").exists():
        job_file, site_file = out.with_suffix(".job.yaml"), out.with_suffix(".site.yaml")
        job_file.write_text(yaml.safe_dump(job))
        site_file.write_text(yaml.safe_dump(site))
        flags += ("--out", out, "--state", out.parent / "state", *(("--site", site_file) if site else ()))
        ended = subprocess.run(
            [sys.executable, "-m", "reticent_cli", command, job_file, *flags], capture_output=True, text=True
        )
        if ended.returncode not in (0, 3):
            sys.exit(ended.stderr)
    return read_report(out)
