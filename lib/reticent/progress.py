"""How long work tells its caller where it is."""

from collections.abc import Callable

STEPS_LOGGER = "reticent.training.steps"  # it gives the step, the speed, the time left and the loss, as INFO

# Called with (stage, done, total). It may raise, to stop the work.
Progress = Callable[[str, int, int], None]
# Likewise, after whose work it is: "job", or a silo's name. The total is None where it is not known.
JobProgress = Callable[[str, str, int, int | None], None]


def silent(stage: str, done: int, total: int) -> None:
    """The `Progress` of a caller who is not watching."""


def silent_job(worker: str, stage: str, done: int, total: int | None) -> None:
    """The `JobProgress` of a caller who is not watching."""
