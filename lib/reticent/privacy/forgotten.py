"""The people whom later jobs and imports leave out, known only by keyed hashes of their ids."""

import hmac
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from reticent.errors import InputError
from reticent.normalization import fold
from reticent.storage.database import Database, Fact

FILE = "forgotten.sqlite"
MAX_SUBJECT = 1000

_MIGRATIONS = (("CREATE TABLE forgotten (key BLOB, tag BLOB, PRIMARY KEY (key, tag))",),)


def check_subject(subject: str) -> str:
    if not 0 < len(fold(subject)) <= MAX_SUBJECT or not fold(subject).isprintable():
        raise InputError(
            f"give a person's id of 1 to {MAX_SUBJECT:,} printable characters, as the records have it"
        )
    return subject


def subject_tag(key: bytes, subject: str) -> bytes:
    """Equal for the spellings that a file's reader takes for one person."""
    name = fold(subject)
    if name.removesuffix(".0").isdecimal():
        name = name.removesuffix(".0")
    return hmac.digest(key, name.encode(), "sha256")[:16]


class Forgotten:
    """The list at one moment. `subject in forgotten` says whether a person is on it."""

    def __init__(self, rows: Sequence[tuple[bytes, bytes]] = ()) -> None:
        self.tags = frozenset(tag for _, tag in rows)
        self._keys = {key for key, _ in rows}

    def __contains__(self, subject: object) -> bool:
        return any(subject_tag(key, str(subject)) in self.tags for key in self._keys)

    def __bool__(self) -> bool:
        return bool(self.tags)


class ForgottenStore:
    """The list in a folder, which has no file until someone is on it.

    Each hash is kept with its key, so that it still matches in a state that was lost and begun again.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    def read(self) -> Forgotten:
        return Forgotten(self._rows())

    def add(self, subject: str, key: bytes | None = None) -> None:
        self.add_all([subject], key)

    def add_all(self, subjects: Sequence[str], key: bytes | None = None) -> None:
        key = key or next((known for known, _ in self._rows()), None) or secrets.token_bytes(32)
        self.adopt([("forgotten", key.hex(), subject_tag(key, subject).hex()) for subject in subjects])

    def facts(self) -> Iterator[Fact]:
        return (("forgotten", key.hex(), tag.hex()) for key, tag in self._rows())

    def adopt(self, facts: Sequence[Fact]) -> None:
        if rows := [tuple(map(bytes.fromhex, fact[1:])) for fact in facts if fact[0] == "forgotten"]:
            with closing(Database(self._path, _MIGRATIONS)) as database, database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", rows)

    def _rows(self) -> list[tuple[bytes, bytes]]:
        if not self._path.exists():
            return []
        with closing(Database(self._path, _MIGRATIONS)) as database:
            return database.read("SELECT key, tag FROM forgotten ORDER BY rowid")
