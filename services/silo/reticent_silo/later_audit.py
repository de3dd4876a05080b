"""The result of a released model's later audit, as its run's folder keeps it."""

from datetime import datetime
from pathlib import Path

from reticent.audit import Audit
from reticent.storage.documents import VersionedJson


class Reaudit(VersionedJson):
    """audits/N.json: one later audit of a released model."""

    time: datetime
    audit: Audit


def latest_audit(run: Path) -> Audit | None:
    found = [Reaudit.read(path) for path in sorted(run.glob("audits/[0-9]*.json"))[-1:]]
    return found[0].audit if found and found[0] else None
