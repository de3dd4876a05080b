"""Marker files in a state folder that was restored, and may lack later changes."""

from pathlib import Path

from reticent.errors import InputError, PolicyError
from reticent.storage.files import sync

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
