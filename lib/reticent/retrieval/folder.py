"""An index's folder, shared between threads and processes, and brought up to date for each who enters."""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reticent.errors import InputError, RunError
from reticent.retrieval.access_log import AccessLog
from reticent.retrieval.erasures import Erasure, ErasureLog
from reticent.retrieval.store import FILE, Change, Store, is_index
from reticent.settings.retrieval import SearchMethod
from reticent.storage.files import private_folder

if TYPE_CHECKING:
    from reticent.retrieval.catalogue import Catalogue

log = logging.getLogger(__name__)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is the folder's own, so `flock FOLDER COMMAND` takes a whole backup."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path, state: Path | None, spare_state: Path | None, every_copy: bool) -> None:
        if not is_index(path):
            raise InputError(f"{path} is not an index; check the path, or make one with `reticent index add`")
        self.path = path.resolve()
        self._every_copy = every_copy
        self._threads = threading.Lock()
        self._catalogue: Catalogue | None = None
        self._logged = 0
        with _locked(self.path):
            self.store = Store(self.path)
            self._file = (self.path / FILE).stat()
            self.state = self._choose_state(state, spare_state)
            logs = private_folder(private_folder(self.state / "indexes") / self.store.design.id)
            self.access = AccessLog(logs / "access.jsonl")
            self._erasures = ErasureLog(logs / "erasures.sqlite", self.path)
            self._erasures.record(self.store.erasures())
            self.store.scrub()
            self.reapplied = self._replay()

    @contextmanager
    def entered(self) -> Iterator[Store]:
        with self._threads, _locked(self.path):
            file = self.path / FILE
            if not file.exists() or not os.path.samestat(file.stat(), self._file):
                raise RunError(f"{self.path} was replaced while it was open; start again")
            if self._catalogue is not None and self._catalogue.generation != self.store.generation():
                self._catalogue, self._logged = None, 0  # another process has changed the folder
            self.store.scrub()
            self._replay()
            yield self.store

    def catalogue(self, method: SearchMethod) -> "Catalogue":
        """The rest is for those who have entered."""
        from reticent.retrieval.catalogue import Catalogue  # erasing needs no FAISS

        if self._catalogue is None:
            self._catalogue = Catalogue(self.store, method)
        return self._catalogue

    def finish(self, change: Change) -> None:
        try:
            if self._catalogue is not None:
                self._catalogue.apply(change)
        finally:
            self.store.scrub()

    def erase(self, erasure: Erasure) -> Change:
        """The log comes first: from then on, a crash only delays the erasure."""
        self._erasures.record([erasure])
        change = self.store.erase(erasure)
        self.finish(change)
        return change

    def close(self) -> None:
        with self._threads:
            self._catalogue = None
            self.store.close()
            self._erasures.close()

    def _replay(self) -> int:
        entries = self._erasures.since(self._logged)
        applied = 0
        for _, erasure, here in entries:
            if (here or self._every_copy) and not self.store.has_applied(erasure):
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
        self._logged = entries[-1][0] if entries else self._logged
        return applied

    def _choose_state(self, state: Path | None, spare: Path | None) -> Path:
        if state is not None:
            state = outside(self.path, state)
            if state != self.store.state:
                self.store.move_state(state)
            return state
        if self.store.state.is_dir():
            return self.store.state
        missing = f"{self.path}: its logs were kept in {self.store.state}, which is not here"
        if spare is None:
            raise InputError(f"{missing}; name their folder with --state")
        log.warning("%s. If this is a restored backup, later erasures are NOT applied; see --state", missing)
        return outside(self.path, spare)


def outside(folder: Path, state: Path) -> Path:
    if state.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{state} is inside the index {folder}, so a restore would roll back the erasure log; name a "
            "state folder outside it"
        )
    return private_folder(state).resolve()
