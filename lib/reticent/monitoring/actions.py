"""Who did what at a service: one JSON object a line, each with the SHA-256 of the line before it.

The hash has no key, so whoever can write the file can rewrite the chain, or cut off its end. Only a hash that
was kept elsewhere shows that; a service therefore prints its latest on stderr.
"""

import fcntl
import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from prometheus_client import Counter
from pydantic import BaseModel, ValidationError

from reticent.errors import InputError, RunError, UnavailableError
from reticent.storage.files import private_folder, sync

log = logging.getLogger(__name__)
FAILURES = Counter("reticent_action_log_failures", "Entries that the action log could not take")

Detail = str | int | None

FILE = "actions.jsonl"
GENESIS_HASH = "0" * 64
_FORMAT = 1
_MAX_DETAIL = 4200  # the names of 63 institutions
_BLOCK = 4096


class Action(BaseModel):
    """One entry of the action log, as it is stored."""

    format: Literal[1]
    previous: str
    time: datetime
    who: str
    action: str
    details: dict[str, Detail]


@dataclass(frozen=True)
class ChainHead:
    """The length of a verified log, and the hash of its last entry."""

    entries: int
    hash: str


def local_user() -> str:
    """The author of what a command does with no credential."""
    return f"the local user {os.getuid()}"


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest() if line else GENESIS_HASH


class ActionLog:
    """Appends to a service's action log, from any thread or process. Never give it a record's contents."""

    def __init__(self, state: Path) -> None:
        self.path = private_folder(state) / FILE

    def record(self, who: object, action: str, /, *, durably: bool = True, **details: Detail) -> None:
        """Logs an action before it is taken. Raises if the disk refuses, so that nothing is done unlogged."""
        truncated = {key: one[:_MAX_DETAIL] if isinstance(one, str) else one for key, one in details.items()}
        try:
            with self._locked() as file:
                end, last = _last_line(file)
                entry = {
                    "format": _FORMAT,
                    "previous": _hash(last),
                    "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                    "who": str(who)[:_MAX_DETAIL],
                    "action": action,
                    "details": truncated,
                }
                line = json.dumps(entry).encode() + b"\n"
                if os.fstat(file).st_size > end:
                    os.ftruncate(file, end)  # half a line, whose writer failed or was killed
                while line:
                    line = line[os.write(file, line) :]
                if durably:
                    os.fsync(file)
                if not end:
                    sync(self.path.parent)
        except OSError as error:
            FAILURES.inc()
            raise UnavailableError(f"cannot write the action log: {error.strerror}; check the disk") from None

    def try_record(self, who: object, action: str, /, **details: Detail) -> None:
        """Logs what has already happened. A failure is counted and does not raise."""
        try:
            self.record(who, action, durably=True, **details)
        except UnavailableError as error:
            log.warning("%s", error)

    def latest_hash(self) -> str | None:
        """Syncs the log first, so that an entry lost in a power cut cannot look like tampering."""
        with suppress(OSError), self._locked() as file:
            os.fsync(file)
            return _hash(_last_line(file)[1])
        return None

    @contextmanager
    def _locked(self) -> Iterator[int]:
        file = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
        finally:
            os.close(file)


def _last_line(file: int) -> tuple[int, bytes]:
    """Where the last whole line ends, and that line."""
    size, span = os.fstat(file).st_size, _BLOCK
    while True:
        start = max(0, size - span)
        tail = os.pread(file, size - start, start)
        end = tail.rfind(b"\n") + 1
        begin = tail.rfind(b"\n", 0, max(end - 1, 0)) + 1
        if begin or not start:
            return start + end, tail[begin:end]
        span *= 4


def read_actions(path: Path) -> Iterator[tuple[Action, str]]:
    """Each entry and its hash. Raises where the chain breaks."""
    previous = GENESIS_HASH
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                action = Action.model_validate_json(line)
            except ValidationError:
                with suppress(ValueError, TypeError, KeyError):
                    if (version := json.loads(line)["format"]) > _FORMAT:
                        raise InputError(
                            f"{path}, line {number}, has format {version}; upgrade Reticent"
                        ) from None
                raise RunError(f"{path} was altered or damaged: line {number} is not an entry") from None
            if action.previous != previous:
                raise RunError(
                    f"{path} was altered: line {number} does not follow from "
                    + (f"line {number - 1}" if number > 1 else "the start of a log")
                )
            yield action, (previous := _hash(line))


def verify_actions(path: Path, known: Collection[str] = ()) -> ChainHead:
    """`known` are hashes that were kept elsewhere. Each vouches for all entries up to its own."""
    head, missing = ChainHead(0, GENESIS_HASH), set(known) - {GENESIS_HASH}
    for _, entry_hash in read_actions(path):
        head = ChainHead(head.entries + 1, entry_hash)
        missing.discard(entry_hash)
    if missing:
        raise RunError(
            f"no entry of {path} has the hash {min(missing)}: the log was cut short, rewritten, or restored "
            "from an earlier backup"
        )
    return head
