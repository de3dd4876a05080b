"""How much a caller may ask of a service. One quota covers its calls over gRPC and HTTPS together."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reticent.errors import RateError

# Half of a gRPC server's threads, so that the institution's own services always find one.
MAX_IN_PROGRESS = 128

_MINUTE = 60.0


class Quota:
    """A token bucket for each caller: it holds a minute's requests, and refills evenly."""

    def __init__(self, per_minute: int, at_once: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._at_once, self._clock = per_minute, at_once, clock
        self._lock = threading.Lock()
        self._buckets: dict[str, tuple[float, float]] = {}  # tokens, and when they were counted
        self._running: Counter[str] = Counter()
        self._swept = clock()

    @contextmanager
    def admitted(self, name: str) -> Iterator[None]:
        with self._lock:
            if self._running[name] >= self._at_once:
                raise RateError(f"a caller may have {self._at_once} requests in progress; wait for one", 1)
            if self._running.total() >= MAX_IN_PROGRESS:
                raise RateError(f"the service has {MAX_IN_PROGRESS} requests in progress; try again", 1)
            self._take(name)
            self._running[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= Counter([name])

    def _take(self, name: str) -> None:
        now, rate = self._clock(), self._per_minute / _MINUTE
        if now - self._swept > _MINUTE:  # a bucket that was left alone this long is full, like a new one
            self._buckets = {key: one for key, one in self._buckets.items() if now - one[1] < _MINUTE}
            self._swept = now
        tokens, then = self._buckets.get(name, (self._per_minute, now))
        tokens = min(self._per_minute, tokens + (now - then) * rate)
        if tokens < 1:
            wait = math.ceil((1 - tokens) / rate)
            raise RateError(
                f"a caller may make {self._per_minute} requests a minute; try again in {wait} s", wait
            )
        self._buckets[name] = tokens - 1, now
