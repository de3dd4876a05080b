"""A service's state folder: one process at a time, and marker files for one that was restored."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from reticent.errors import InputError, PolicyError
from reticent.storage.files import private_folder, sync

RESTORING = "restoring"  # until every file is back
RESTORED = "restored"  # until the folder has been compared with the auditor's copy
BEHIND = "behind"  # written by a service that finds facts in that copy which its own state lacks


def refuse_half_restored(folder: Path) -> None:
    if (folder / RESTORING).exists():
        raise InputError(f"a restore into {folder} did not finish; empty its folders, and restore again")


def is_unreconciled(folder: Path) -> bool:
    return (folder / RESTORED).exists() or (folder / BEHIND).exists()


def refuse_unreconciled(folder: Path) -> None:
    if is_unreconciled(folder):
        raise PolicyError(
            "this state was restored, and may lack later charges or erasures; run `reticent reconcile`"
        )


def clear_mark(path: Path) -> None:
    if path.exists():
        path.unlink(missing_ok=True)
        sync(path.parent)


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
