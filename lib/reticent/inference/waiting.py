"""Waiting for a busy model, in a way that lets the caller give up."""

import time
from collections.abc import Callable, Iterator

from reticent.errors import RateError

POLL_SECONDS = 0.2
QUEUE_SECONDS = 120.0


def waiting_until(got_place: Callable[[float], bool]) -> Iterator[None]:
    """Yields while it waits. `got_place` may block for the seconds that it is given."""
    deadline = time.monotonic() + QUEUE_SECONDS
    while not got_place(POLL_SECONDS):
        if time.monotonic() > deadline:
            raise RateError("the model is busy with other requests; try again", 5)
        yield None
