"""How a call, over gRPC or HTTPS, enters the action log."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from reticent.errors import ReticentError
from reticent.identity import Caller
from reticent.monitoring.actions import ActionLog, Detail

log = logging.getLogger(__name__)

MAX_REFUSALS_PER_MINUTE = 60
HEAD_SECONDS = 60.0
HEAD_MESSAGE = "the latest hash of the action log is"

_call_details: ContextVar[dict[str, Detail]] = ContextVar("noted")


def add_call_details(**details: Detail) -> None:
    """Adds details to the entry that ends the present call. Call it on the handler's own thread."""
    _call_details.get({}).update(details)


class CallLog:
    """Writes a service's calls to its action log: reads, changes and refusals."""

    def __init__(self, actions: ActionLog, clock: Callable[[], float] = time.monotonic) -> None:
        self.actions, self._clock = actions, clock
        self._lock = threading.Lock()
        self._minute = 0
        self._refused: set[tuple[str, str]] = set()

    def read(self, caller: Caller, method: str) -> None:
        """Logs a read before it is answered. The entry survives a crash, but is not synced to the disk."""
        self.actions.record(caller.principal, method, durably=False, credential=caller.name)

    @contextmanager
    def change(self, caller: Caller, method: str) -> Iterator[None]:
        """Logs a call that changes state. The first entry is on the disk before the block runs."""
        self.actions.record(caller.principal, method, credential=caller.name, status="begun")
        details: dict[str, Detail] = {"credential": caller.name}
        _call_details.set(details)
        status = "cancelled"
        try:
            yield
            status = "done"
        except Exception as error:
            status = "refused" if isinstance(error, ReticentError) and error.exit_code > 1 else "failed"
            raise
        finally:
            _call_details.set({})
            self.actions.try_record(caller.principal, method, **details, status=status)

    def refused(self, credential: str | None, method: str, caller: Caller | None = None) -> None:
        """Once a minute for each caller and method, and within a bound, so that nobody can fill the disk."""
        minute, key = int(self._clock() // 60), (credential or "", method)
        with self._lock:
            if minute != self._minute:
                self._minute, self._refused = minute, set()
            if key in self._refused or len(self._refused) >= MAX_REFUSALS_PER_MINUTE:
                return
            self._refused.add(key)
        who = caller.principal if caller else "unverified"
        self.actions.try_record(who, method, credential=credential, status="refused")

    @contextmanager
    def running(self, service: object, **details: Detail) -> Iterator[None]:
        """Logs the start and a clean stop, and prints the latest hash each minute if it has changed."""
        stop, printed = threading.Event(), None

        def print_hash() -> None:
            nonlocal printed
            if (latest := self.actions.latest_hash()) not in (None, printed):
                log.info("%s %s", HEAD_MESSAGE, printed := latest)

        def watch() -> None:
            while not stop.wait(HEAD_SECONDS):
                print_hash()

        self.actions.try_record(service, "started", **details)
        print_hash()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            self.actions.try_record(service, "stopped")
            print_hash()
