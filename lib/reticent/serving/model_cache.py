"""The few models that a service keeps in memory."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from reticent.errors import UnavailableError
from reticent.runtime import caches

T = TypeVar("T")

WAIT_SECONDS = 30.0


class ModelCache(Generic[T]):
    """Holds at most `room` models, and drops the least recently used."""

    def __init__(self, room: int, close: Callable[[T], None] = lambda _: None) -> None:
        self._room, self._close = room, close
        self._changed = threading.Condition()
        self._models: OrderedDict[Hashable, T] = OrderedDict()  # the longest unused comes first
        self._users: Counter[Hashable] = Counter()
        caches.add(self)

    def drop_idle(self) -> None:
        """For a job that needs the memory. It does not wait for a load, which may be the one that asks."""
        if self._changed.acquire(blocking=False):
            self._drop_beyond(0)
            self._changed.release()

    @contextmanager
    def using(self, key: Hashable, load: Callable[[], T], spare: int = 0) -> Iterator[T]:
        """With `spare`, so many more may be held until the others' requests have ended."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: key in self._models or self._make_room(spare), WAIT_SECONDS
            ):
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
                self._drop_beyond(self._room, but=next(reversed(self._models)))
                self._changed.notify_all()

    def _make_room(self, spare: int) -> bool:
        self._drop_beyond(self._room - 1)
        return len(self._models) < self._room + spare

    def _drop_beyond(self, kept: int, but: Hashable = None) -> None:
        for key in [key for key in self._models if not self._users[key] and key != but]:
            if len(self._models) > kept:
                self._close(self._models.pop(key))
