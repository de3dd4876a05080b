"""Which silos are present, what holds them up, and how long a job has been stuck. Time is passed in."""

from collections.abc import Iterable

from reticent.settings.job import Deadlines
from reticent.v1.aggregator_pb2 import Obstacle

OBSTACLES = {
    Obstacle.OBSTACLE_UNSPECIFIED: "",
    Obstacle.OBSTACLE_AUDITOR: "its auditor is out of reach, or cannot work",
    Obstacle.OBSTACLE_DISK: "its disk is full",
    Obstacle.OBSTACLE_RESTORED: "it was restored, and waits for `reticent reconcile`",
    Obstacle.OBSTACLE_OTHER: "it has a fault that its log names",
}

_NOTABLE_SKEW = 600.0
_NOTABLE_SILENCE = 10.0


class LivenessTracker:
    """Applies a job's `deadlines` to its silos. Times are in seconds."""

    def __init__(self, deadlines: Deadlines, now: float) -> None:
        self._deadlines = deadlines
        self._since = now  # after a restart, absence is counted from here
        self._last_seen: dict[str, float] = {}
        self._obstacles: dict[str, tuple[str, float]] = {}  # and when each began
        self._refusals: dict[str, tuple[str, float]] = {}  # and when each was last made
        self._skews: dict[str, float] = {}
        self._awaiting_officer: set[str] = set()
        self._awaited_officer: dict[str, float] = {}  # when each last did
        self._stuck_since: float | None = None

    def mark_seen(self, silo: str, now: float) -> None:
        self._last_seen[silo] = now

    def report(self, silo: str, obstacle: str, skew: float, now: float) -> None:
        """What a silo says of itself in a poll. `skew` is how far its clock is ahead."""
        self.mark_seen(silo, now)
        self._skews[silo] = skew
        began = self._obstacles.pop(silo, ("", now))[1]
        refusal, made = self._refusals.get(silo, ("", now))
        if obstacle := obstacle or refusal * (now - made <= _NOTABLE_SILENCE):
            self._obstacles[silo] = obstacle, began

    def note_approval(self, silo: str, awaits_officer: bool, now: float) -> None:
        self._awaiting_officer.discard(silo)
        if awaits_officer:
            self._awaiting_officer.add(silo)
            self._awaited_officer[silo] = now

    def awaits_officer(self, silo: str) -> bool:
        return silo in self._awaiting_officer

    def is_on_time(self, silo: str, began: float, now: float) -> bool:
        """For work that was due from `began`. The wait for an officer has a deadline of its own."""
        latest = began + self._deadlines.approval
        if self.awaits_officer(silo):
            return now <= latest
        approved = min(self._awaited_officer.get(silo, began), latest)
        return now - max(began, approved) <= self._deadlines.training

    def note_refusal(self, silo: str, cause: str, now: float) -> None:
        """A statement that cannot be accepted is an obstacle too, for as long as the silo repeats it."""
        self._refusals[silo] = cause, now

    def present(self, silos: Iterable[str], now: float) -> set[str]:
        """A silo that cannot work counts as a silent one does."""
        return {silo for silo in silos if now - self._last_able(silo) <= self._deadlines.absence}

    def obstacle(self, silo: str) -> str:
        return self._obstacles.get(silo, ("",))[0]

    def clock_fault(self, silo: str) -> str:
        skew = self._skews.get(silo, 0.0)
        if not abs(skew) > _NOTABLE_SKEW:
            return ""
        side = "ahead of" if skew > 0 else "behind"
        return f"its clock is {abs(skew) / 3600:.1f} hours {side} the aggregator's"

    def silence(self, silo: str, now: float) -> str:
        seconds = now - self._last_seen.get(silo, self._since)
        return f"it has not been heard from for {seconds:.0f} s" if seconds > _NOTABLE_SILENCE else ""

    def out_of_patience(self, stuck: bool, now: float) -> bool:
        if not stuck:
            self._stuck_since = None
            return False
        if self._stuck_since is None:
            self._stuck_since = now
        return now - self._stuck_since > self._deadlines.patience

    def _last_able(self, silo: str) -> float:
        return self._obstacles[silo][1] if silo in self._obstacles else self._last_seen.get(silo, self._since)
