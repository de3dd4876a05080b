"""An index's folder, shared between threads and processes."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reticent.errors import InputError, RunError
from reticent.retrieval.store.database import FILE, Change, PassageStore, is_index
from reticent.retrieval.store.logs import AccessLog, Erasure, ErasureLog, forgotten_in, has_log, log_folder
from reticent.settings.retrieval import SearchMethod
from reticent.storage.files import private_folder
from reticent.storage.state_folder import locked, refuse_unreconciled

if TYPE_CHECKING:
    from reticent.retrieval.search.passage_table import PassageTable

log = logging.getLogger(__name__)


class IndexFolder:
    """Keeps an index's store, its logs and its table in memory in step with each other.

    `table`, `apply`, `log` and `erase` may be called only inside `lock`.
    """

    def __init__(self, path: Path, state: Path | None, every_copy: bool, new_log: bool) -> None:
        if not is_index(path):
            raise InputError(f"{path} is not an index; check the path, or make one with `reticent index add`")
        self.path = path.resolve()
        self._every_copy = every_copy
        self._thread_lock = threading.Lock()
        self._table: PassageTable | None = None
        self._replayed = 0
        with locked(self.path):
            self.store = PassageStore(self.path)
            # The service opens with `every_copy`, and holds back its own answers until it is reconciled.
            for logs in () if every_copy else {self.store.state, state or self.store.state}:
                refuse_unreconciled(logs)
            self._stat = (self.path / FILE).stat()
            self.state, self._erasures = self._merge_logs(state, new_log)
            self.access = AccessLog(log_folder(self.state, self.store.metadata.id) / "access.jsonl")
            self._erasures.record(self.store.erasures())
            self._generation = self.store.generation()
            self.store.scrub()
            self.reapplied = self._replay()

    @contextmanager
    def lock(self) -> Iterator[PassageStore]:
        """Takes the lock, and first catches up with other processes' changes and with the erasure log."""
        asked_at = time.monotonic()  # so that threads in a queue do not each wait in full
        with self._thread_lock, locked(self.path, asked_at):
            file = self.path / FILE
            if not file.exists() or not os.path.samestat(file.stat(), self._stat):
                raise RunError(f"{self.path} was replaced while it was open; start again")
            if self._generation != (generation := self.store.generation()):
                # Another process has changed the folder, and it may keep another log.
                self._erasures.record(self.store.erasures())
                self._table, self._replayed, self._generation = None, 0, generation
            self.store.scrub()
            self._replay()
            yield self.store

    def table(self, method: SearchMethod) -> "PassageTable":
        """Loaded on first use, since adding and erasing need neither it nor FAISS."""
        from reticent.retrieval.search.passage_table import PassageTable

        if self._table is None:
            self._table = PassageTable(self.store, method)
        return self._table

    def apply(self, change: Change) -> None:
        try:
            if self._table is not None:
                self._table.apply(change)
            self._generation = change.generation  # if this is not reached, `lock` loads the table again
        finally:
            self.store.scrub()

    def log(self, *erasures: Erasure) -> None:
        """The log comes first: from then on, a crash only delays the erasure."""
        self._erasures.record(erasures)

    def erase(self, erasure: Erasure) -> Change:
        """Applies one that has been logged."""
        change = self.store.erase(erasure)
        self.apply(change)
        return change

    def close(self) -> None:
        with self._thread_lock:
            self._table = None
            self.store.close()
            self._erasures.close()

    def _replay(self) -> int:
        entries = self._erasures.since(self._replayed)
        applied = 0
        for _, erasure, here in entries:
            if (here or self._every_copy) and not self.store.has_applied(erasure):
                self.log(erasure)
                self.erase(erasure)
                applied += 1
        if applied:
            log.warning("%s: applied %d erasure(s) from the log that it had missed", self.path, applied)
        # Trying an erasure on a scratch copy must not erase from the original.
        if elsewhere := {erasure.id for _, erasure, _ in entries if not self.store.has_applied(erasure)}:
            log.warning(
                "%s: %d erasure(s) were made in a copy of this index at another path, and NOT here. If "
                "this is a restored backup, run `reticent index reapply` on it",
                self.path,
                len(elsewhere),
            )
        self._replayed = entries[-1][0] if entries else self._replayed
        return applied

    def _merge_logs(self, named: Path | None, new_log: bool) -> tuple[Path, ErasureLog]:
        """A restored backup names an older state folder, so each log points to the next. Merges them all."""
        index, logs = self.store.metadata.id, dict[Path, ErasureLog]()
        starts, lost, last = [self.store.state, *([named.resolve()] if named else [])], None, None
        for start in starts:
            state: Path | None = start
            while state and state not in logs and has_log(state, index):
                last, logs[state] = state, ErasureLog(state, index, self.path)
                state = logs[state].moved_to()
            if state and state != start and not has_log(state, index):
                lost = state
        if not new_log and (lost or not logs):
            raise InputError(
                f"{self.path}: its erasure log is not in {lost or self.store.state}, so erased passages "
                "may be back; name its folder with --state, or if it is lost for good, run `reticent index "
                "reapply FOLDER --new-log --state DIR`"
            )
        chosen = state_outside(self.path, named or last or self.store.state)
        private_folder(chosen / "indexes")
        own = logs.pop(chosen, None) or ErasureLog(chosen, index, self.path)
        for earlier, other in logs.items():
            forgotten_in(chosen).adopt(list(forgotten_in(earlier).facts()))
            own.merge(other)
            other.move_to(chosen)
            other.close()
        own.move_to(None)
        own.note_place()
        if chosen != self.store.state:
            self.store.move_state(chosen)
        return chosen, own


def state_outside(folder: Path, state: Path) -> Path:
    """Makes the state folder, unless it would lie inside the index's."""
    if state.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{state} is inside the index {folder}, so a restore would roll back the erasure log; name a "
            "state folder outside it"
        )
    return private_folder(state).resolve()
