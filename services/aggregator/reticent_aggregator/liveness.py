"""Which silos are present, and how long a job has been stuck. Time is passed in, in seconds."""

from collections.abc import Iterable

from reticent.settings.job import Deadlines


class LivenessTracker:
    """Applies a job's `deadlines.absence` and `deadlines.patience`."""

    def __init__(self, deadlines: Deadlines, now: float) -> None:
        self._deadlines = deadlines
        self._since = now  # after a restart, absence is counted from here
        self._last_seen: dict[str, float] = {}
        self._stuck_since: float | None = None

    def mark_seen(self, silo: str, now: float) -> None:
        self._last_seen[silo] = now

    def present(self, silos: Iterable[str], now: float) -> set[str]:
        return {
            silo for silo in silos if now - self._last_seen.get(silo, self._since) <= self._deadlines.absence
        }

    def out_of_patience(self, stuck: bool, now: float) -> bool:
        if not stuck:
            self._stuck_since = None
            return False
        if self._stuck_since is None:
            self._stuck_since = now
        return now - self._stuck_since > self._deadlines.patience
