"""The models in memory. One that a request is using is never dropped, so their number is a true bound."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from reticent.errors import UnavailableError

T = TypeVar("T")

WAIT_SECONDS = 30.0


class ModelCache(Generic[T]):
    """Holds at most `room` models, and drops the least recently used."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._changed = threading.Condition()
        self._models: OrderedDict[Hashable, T] = OrderedDict()  # the longest unused comes first
        self._users: Counter[Hashable] = Counter()

    @contextmanager
    def using(self, key: Hashable, load: Callable[[], T]) -> Iterator[T]:
        with self._changed:
            if not self._changed.wait_for(lambda: key in self._models or self._make_room(), WAIT_SECONDS):
                raise UnavailableError(
                    "other models are in use, and there is no room for this one; try again"
                )
            if key not in self._models:
                self._models[key] = load()
            self._models.move_to_end(key)
            self._users[key] += 1
            model = self._models[key]
        try:
            yield model
        finally:
            with self._changed:
                self._users[key] -= 1
                self._changed.notify_all()

    def _make_room(self) -> bool:
        idle = [key for key in self._models if not self._users[key]]
        if len(self._models) >= self._room and idle:
            del self._models[idle[0]]
        return len(self._models) < self._room
