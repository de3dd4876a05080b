"""A service's folders, copied as they were at one moment, and put back.

backup.json    whose it is, and each file's digest; written last
PART/...       the files of each folder: state, and site_state or index
"""

import os
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from reticent.digests import file_digest
from reticent.errors import InputError, RunError, UnavailableError
from reticent.identity import Principal, Role
from reticent.monitoring.actions import ActionLog
from reticent.storage.documents import VersionedJson
from reticent.storage.files import PARTIAL, full_disk_errors, private_folder, sync, write_atomic
from reticent.storage.state_folder import (
    BEHIND,
    RESTORED,
    RESTORING,
    clear_mark,
    exclusive_lock,
    locked,
    refuse_half_restored,
)

MANIFEST = "backup.json"

_AGAIN = "run this again, into empty folders"
_TRIES = 20
# Locks, marks, and what a service makes again.
_LEFT_OUT = {
    "lock",
    "lost+found",
    "scratch",
    "checkpoints",
    ".staging",
    ".staging.lock",
    BEHIND,
    RESTORED,
    RESTORING,
}
_LOGS = ".jsonl"  # only ever appended to, so any length of one is a whole copy

Parts = Mapping[str, Path]
_Stamp = tuple[int, int, int]


class Backup(VersionedJson):
    """The contents of backup.json."""

    institution: str
    role: Role
    time: datetime
    parts: list[str]
    files: dict[str, str]  # by PART/PATH, its BLAKE3


def back_up(owner: Principal, folders: Parts, out: Path, operator: str) -> Backup:
    """`folders` are the service's, by their keys in its config. It may go on running."""
    for folder in folders.values():
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder; has this service ever run?")
    refuse_half_restored(folders["state"])
    # An index overwrites its file in place, under the lock of its folder.
    with locked(folders["index"]) if "index" in folders else nullcontext():
        backup = _snapshot(owner, _outermost(folders), out)
    ActionLog(folders["state"]).try_record(operator, "backed up", files=len(backup.files))
    return backup


def restore(owner: Principal, folders: Parts, source: Path, operator: str) -> Backup:
    """The marks go first, so that a state that went back in time spends nothing until it is reconciled."""
    state, parts = folders["state"], _outermost(folders)
    backup = _check_backup(owner, parts, source)
    with exclusive_lock(state):
        for part in parts.values():
            _check_empty(part, "move what it holds aside")
        write_atomic(state / RESTORING, b"")
        if owner.role in (Role.SILO, Role.RETRIEVER, Role.AUDITOR):
            for marked in {state, folders.get("site_state", state)}:
                write_atomic(private_folder(marked) / RESTORED, b"")
        for name in backup.files:
            with full_disk_errors(target := _place(parts, name), _AGAIN):
                _copy(source / name, target, live=False)
        for part in parts.values():
            _sync_folders(private_folder(part))
        ActionLog(state).record(operator, "restored", backup=backup.time.isoformat(timespec="seconds"))
        clear_mark(state / RESTORING)
    return backup


def _outermost(folders: Parts) -> dict[str, Path]:
    """A folder that is, or lies in, another is copied with that one."""
    parts: dict[str, Path] = {}
    for name, folder in sorted(folders.items(), key=lambda part: len(part[1].resolve().parts)):
        if not any(folder.resolve().is_relative_to(outer) for outer in parts.values()):
            parts[name] = folder.resolve()
    return parts


def _snapshot(owner: Principal, parts: Parts, out: Path) -> Backup:
    """Copies what changed meanwhile again, until nothing has. So the service may go on running."""
    if any(out.resolve().is_relative_to(folder) for folder in parts.values()):
        raise InputError(f"{out} is inside what is backed up; name another folder with --out")
    _check_empty(out, "name another folder with --out")
    private_folder(out).chmod(0o700)
    copied: dict[str, _Stamp] = {}
    with full_disk_errors(out, _AGAIN):
        for _ in range(_TRIES):
            present = _listing(parts)
            if present == copied:
                break
            for name in copied.keys() - present.keys():
                (out / name).unlink(missing_ok=True)
                del copied[name]
            for name, stamp in present.items():
                if copied.get(name) != stamp:
                    with suppress(FileNotFoundError):
                        _copy(_place(parts, name), out / name, live=True)
                        copied[name] = stamp
        else:
            raise UnavailableError(f"the state keeps changing; empty {out}, and try again between jobs")
        _sync_folders(out)
    files = {name: file_digest(out / name).hex() for name in sorted(copied)}
    backup = Backup(
        institution=owner.institution,
        role=owner.role,
        time=datetime.now(UTC),
        parts=sorted(parts),
        files=files,
    )
    backup.write(out / MANIFEST)
    return backup


def _check_backup(owner: Principal, parts: Parts, folder: Path) -> Backup:
    if (backup := Backup.read(folder / MANIFEST)) is None:
        raise InputError(f"{folder} holds no {MANIFEST}; name a folder that `reticent backup` finished")
    if (found := Principal(backup.institution, backup.role)) != owner:
        raise InputError(f"{folder} is a backup of {found}, and the config is of {owner}")
    if backup.parts != sorted(parts):
        raise InputError(
            f"{folder} holds {' and '.join(backup.parts)}, and the config has {' and '.join(sorted(parts))}; "
            "lay the folders out as they were"
        )
    for name, digest in backup.files.items():
        steps = PurePosixPath(name).parts
        inside = len(steps) > 1 and steps[0] in parts and ".." not in steps
        if not inside or not (folder / name).is_file() or file_digest(folder / name).hex() != digest:
            raise RunError(f"the backup in {folder} is damaged at {name}; use another")
    return backup


def _check_empty(folder: Path, remedy: str) -> None:
    if folder.is_file() or any(
        not path.is_dir() and path.name != "lock" and "lost+found" not in path.relative_to(folder).parts
        for path in folder.rglob("*")
    ):
        raise InputError(f"{folder} is not empty, and nothing is overwritten; {remedy}")


def _place(parts: Parts, name: str) -> Path:
    part, *rest = PurePosixPath(name).parts
    return parts[part].joinpath(*rest)


def _listing(parts: Parts) -> dict[str, _Stamp]:
    def wanted(name: str) -> bool:
        return name not in _LEFT_OUT and not name.startswith(PARTIAL) and not name.endswith(".sqlite-journal")

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    found = {}
    for part, top in parts.items():
        for folder, inner, files in os.walk(top, onerror=fail, followlinks=True):
            inner[:] = filter(wanted, inner)
            for path in (Path(folder, name) for name in files if wanted(name)):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    stamp = (0, 0) if path.suffix == _LOGS else (status.st_size, status.st_mtime_ns)
                    found[f"{part}/{path.relative_to(top).as_posix()}"] = (status.st_ino, *stamp)
    return found


def _copy(source: Path, target: Path, *, live: bool) -> None:
    for folder in reversed(target.parents):
        if not folder.exists():
            private_folder(folder)
    target.unlink(missing_ok=True)
    target.touch(mode=0o600)
    try:
        if live and source.suffix == ".sqlite":
            _copy_database(source, target)
        else:
            shutil.copyfile(source, target)
    except FileNotFoundError:
        target.unlink()
        raise
    sync(target)


def _copy_database(source: Path, target: Path) -> None:
    """Through SQLite, which first undoes a transaction that a crash left half done."""
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", timeout=30, uri=True)) as old,
            closing(sqlite3.connect(target)) as new,
        ):
            old.execute("BEGIN")
            old.execute("SELECT count(*) FROM sqlite_master").fetchall()  # keeps writers out meanwhile
            old.backup(new)
    except sqlite3.DatabaseError as error:
        source.stat()
        raise RunError(f"cannot copy {source} ({error}); check the file, and both disks") from None


def _sync_folders(top: Path) -> None:
    for folder, inner, _ in os.walk(top):
        inner[:] = (name for name in inner if name != "lost+found")
        sync(Path(folder))
