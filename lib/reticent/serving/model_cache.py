"""The few models that a service keeps in memory."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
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
        self._models: OrderedDict[Hashable, Future[T]] = OrderedDict()  # the longest unused comes first
        self._loading = threading.Lock()  # transformers changes global settings while it loads
        self._users: Counter[Hashable] = Counter()
        caches.add(self)

    def drop_idle(self) -> None:
        """For a job that needs the memory."""
        with self._changed:
            self._drop_beyond(0)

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
            is_new, model = key not in self._models, self._models.setdefault(key, Future())
            self._models.move_to_end(key)
            self._users[key] += 1
        try:
            if is_new:
                self._load(key, model, load)
            yield model.result()
        finally:
            with self._changed:
                self._users[key] -= 1
                self._drop_beyond(self._room, but=next(reversed(self._models), None))
                self._changed.notify_all()

    def _load(self, key: Hashable, model: Future[T], load: Callable[[], T]) -> None:
        """The other models go on answering meanwhile."""
        try:
            with self._loading:
                model.set_result(load())
        except BaseException as error:
            with self._changed:
                del self._models[key]
            model.set_exception(error)

    def _make_room(self, spare: int) -> bool:
        self._drop_beyond(self._room - 1)
        return len(self._models) < self._room + spare

    def _drop_beyond(self, kept: int, but: Hashable = None) -> None:
        for key in [key for key in self._models if not self._users[key] and key != but]:
            if len(self._models) > kept:
                self._close(self._models.pop(key).result())
