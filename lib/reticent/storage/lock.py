"""Locks on a state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from reticent.errors import InputError
from reticent.storage.files import private_folder
from reticent.storage.marks import refuse_half_restored


@contextmanager
def exclusive_lock(folder: Path) -> Iterator[None]:
    """Holds the folder for this process. It waits briefly, in case a killed holder is still exiting."""
    lock = FileLock(private_folder(folder) / "lock", timeout=3)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is using {folder}; stop it, or name another folder") from None
    try:
        refuse_half_restored(folder)
        yield
    finally:
        lock.release()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for a lock on the folder itself, so that `flock FOLDER COMMAND` takes a consistent backup."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
