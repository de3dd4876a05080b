"""The marks that `reticent restore` leaves in a state folder."""

from pathlib import Path

from reticent.errors import InputError, PolicyError
from reticent.storage.files import sync

RESTORING = "restoring"  # until every file is back
RESTORED = "restored"  # until the folder has been compared with the auditor's copy


def refuse_half_restored(folder: Path) -> None:
    if (folder / RESTORING).exists():
        raise InputError(f"a restore into {folder} did not finish; empty its folders, and restore again")


def refuse_unreconciled(folder: Path) -> None:
    if (folder / RESTORED).exists():
        raise PolicyError(
            "the ledger was restored from a backup, and may lack later charges; run `reticent reconcile silo`"
        )


def clear_mark(path: Path) -> None:
    if path.exists():
        path.unlink(missing_ok=True)
        sync(path.parent)
