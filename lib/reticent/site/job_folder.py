"""Where a site keeps one job's files."""

import shutil
from pathlib import Path

from reticent.errors import ProtocolError
from reticent.federation.terms import JOB_ID
from reticent.storage.files import private_folder


class JobFolder:
    """The paths of a running job at a site. They hold private records and unreleased weights."""

    def __init__(self, state: Path, job: str) -> None:
        if not JOB_ID.fullmatch(job):
            raise ProtocolError("malformed job id")
        self.job = job
        self.root = private_folder(state / "jobs" / job)
        self.plan = self.root / "plan.json"
        self.records = self.root / "records"
        self.scratch = self.root / "scratch"
        self.weights = self.root / "weights"
        self.checkpoints = self.root / "checkpoints"
        self.updates = self.root / "updates"
        self.candidates = self.root / "candidates"
        self.outcomes = self.root / "outcomes"

    def candidate(self, number: int) -> Path:
        """The model after round `number`."""
        return self.candidates / str(number)

    def outcome(self, number: int) -> Path:
        return self.outcomes / f"{number}.json"

    def clear(self, *, keep_probes: bool) -> None:
        """Removes the copies of the records, and any weights that were not released."""
        for path in self.root.glob("*"):
            if path.is_dir():
                shutil.rmtree(path)
            elif not (keep_probes and path == self.plan):
                path.unlink()
        if not keep_probes and self.root.exists():
            self.root.rmdir()
