"""What one check found."""

from dataclasses import dataclass
from typing import Literal

from reticent.errors import ReticentError

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    """One line of the report. Neither text holds a record, a subject or a password."""

    check: str
    status: Status
    cause: str
    fix: str | None = None  # None only where all is well


@dataclass(frozen=True)
class Check:
    """Makes the findings of one subject, such as the disk."""

    name: str

    def ok(self, cause: str) -> Finding:
        return Finding(self.name, "ok", cause)

    def warning(self, cause: str, fix: str) -> Finding:
        return Finding(self.name, "warning", cause, fix)

    def failed(self, cause: str, fix: str) -> Finding:
        return Finding(self.name, "failed", cause, fix)

    def skipped(self, needs: "Check") -> Finding:
        return self.warning("not checked", f"mend what the check `{needs.name}` found, and run this again")

    def of_error(self, error: ReticentError, fix: str, about: str = "") -> list[Finding]:
        """A message has a line of `cause; fix` for each fault. `fix` is for a line that has none."""
        parts = (line.partition("; ") for line in str(error).splitlines())
        return [self.failed(about + cause, own or fix) for cause, _, own in parts]


SOFTWARE = Check("software")
CONFIG = Check("config")
POLICY = Check("policy")
DATA = Check("data")
MODEL = Check("model")
DEVICE = Check("device")
DISK = Check("disk")
STATE = Check("state")
PORTS = Check("ports")
CERTIFICATES = Check("certificates")
CLOCK = Check("clock")
AUDITOR = Check("auditor")
HOST = Check("host")
PROXY = Check("proxy")

ORDER = (
    SOFTWARE,
    CONFIG,
    POLICY,
    DATA,
    MODEL,
    DEVICE,
    DISK,
    STATE,
    PORTS,
    CERTIFICATES,
    CLOCK,
    AUDITOR,
    HOST,
    PROXY,
)


def gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
