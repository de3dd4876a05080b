"""How long work tells its caller where it is."""

from collections.abc import Callable

# Called with (stage, done, total). It may raise, to stop the work.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The `Progress` of a caller who is not watching."""
