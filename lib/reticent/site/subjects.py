"""Which people each job read. A person, and any name that a report gives them, is known by a keyed hash."""

import hmac
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from reticent.privacy.forgotten import ForgottenStore, subject_tag
from reticent.storage.database import Database

_TAGS_AT_ONCE = 500

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (number INTEGER PRIMARY KEY, job TEXT, site TEXT, threshold BLOB NOT NULL,
           gap TEXT NOT NULL, UNIQUE (job, site))""",
        """CREATE TABLE uses (tag BLOB, number INTEGER, trained INTEGER, PRIMARY KEY (tag, number))
           WITHOUT ROWID""",
        "CREATE TABLE names (job TEXT, name BLOB, tag BLOB, PRIMARY KEY (job, name, tag)) WITHOUT ROWID",
        "CREATE TABLE releases (job TEXT PRIMARY KEY, name TEXT NOT NULL, model_digest TEXT NOT NULL)",
        "CREATE TABLE local_runs (job TEXT PRIMARY KEY, folder BLOB NOT NULL)",
    ),
)
_USES = "uses JOIN jobs USING (number)"


@dataclass(frozen=True)
class Reading:
    """What one job read at one site."""

    trained: Iterable[str]  # subjects
    others: Iterable[str]  # who were held out
    threshold: bytes  # of the hold-out
    gap: str = ""  # why it may have used people who are not listed


class SubjectLog:
    """A site's record of whom its jobs used, and of whom it has forgotten."""

    def __init__(self, folder: Path, site_key: bytes) -> None:
        self.forgotten = ForgottenStore(folder)
        self._database = Database(folder / "subjects.sqlite", _MIGRATIONS)
        self._key = hmac.digest(site_key, b"subjects\nkey", "sha256")  # no subject holds a line break

    def forget(self, subject: str) -> None:
        self.forgotten.add(subject, self._key)

    def record(self, job: str, site: str, reading: Reading, parent: str | None) -> None:
        """A job counts as trained on everyone whom the release that it goes on from was."""
        with self._database.transaction() as connection:
            gap = reading.gap or (self.gaps().get(parent, "") if parent else "")
            row = job, site, reading.threshold, gap
            added = connection.execute("INSERT OR IGNORE INTO jobs VALUES (NULL, ?, ?, ?, ?)", row)
            if not added.rowcount:
                return
            number, add = added.lastrowid, "INSERT OR IGNORE INTO uses"
            connection.execute(
                f"{add} SELECT tag, ?, 1 FROM {_USES} WHERE job = ? AND trained", (number, parent)
            )
            for subjects, trained in ((reading.trained, True), (reading.others, False)):
                rows = ((self._tag(subject), number, trained) for subject in subjects)
                connection.executemany(f"{add} VALUES (?, ?, ?)", rows)

    def note_trained(self, job: str, subjects: Iterable[str]) -> None:
        """Some of a job's people. They go under no site's name, so the job does not count as recorded."""
        with self._database.transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO jobs VALUES (NULL, ?, '', x'', '')", (job,))
            add = "INSERT OR IGNORE INTO uses SELECT ?, number, 1 FROM jobs WHERE job = ? AND site = ''"
            connection.executemany(add, ((self._tag(subject), job) for subject in subjects))

    def is_recorded(self, job: str, site: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM jobs WHERE job = ? AND site = ?", job, site))

    def gaps(self) -> dict[str, str]:
        return dict(self._database.read("SELECT job, gap FROM jobs WHERE gap != ''"))

    def threshold(self, job: str) -> bytes:
        """The highest of any site that shares this state, since a simulation may move people between them."""
        return bytes(self._database.read("SELECT max(threshold) FROM jobs WHERE job = ?", job)[0][0] or b"")

    def jobs_of(self, subject: str) -> dict[str, bool]:
        """Each job that read the person, and whether it trained on them."""
        query = f"SELECT job, max(trained) FROM {_USES} WHERE tag = ? GROUP BY job ORDER BY min(number)"
        return {job: bool(trained) for job, trained in self._database.read(query, self._tag(subject))}

    def holds_forgotten(self, job: str, *, trained: bool = False) -> bool:
        """Whether the job read, or with `trained` trained on, someone who has since been forgotten."""
        tags = list(self.forgotten.read().tags)
        for start in range(0, len(tags), _TAGS_AT_ONCE):
            part = tags[start : start + _TAGS_AT_ONCE]
            marks = ",".join("?" * len(part))
            query = f"SELECT 1 FROM {_USES} WHERE tag IN ({marks}) AND job = ? AND trained >= ? LIMIT 1"
            if self._database.read(query, *part, job, trained):
                return True
        return False

    def note_names(self, job: str, names: Iterable[tuple[str, str]]) -> None:
        """Whose each name is that a report lists. A withheld job keeps no probes to tell it from."""
        if rows := [(job, self._tag(name), self._tag(subject)) for name, subject in names]:
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO names VALUES (?, ?, ?)", rows)

    def forgotten_names(self, job: str) -> Callable[[str], bool]:
        forgotten = self.forgotten.read()
        rows = self._database.read("SELECT name, tag FROM names WHERE job = ?", job)
        theirs = {name for name, tag in rows if tag in forgotten.tags}
        return lambda name: self._tag(name) in theirs

    def note_release(self, job: str, name: str, model_digest: str) -> None:
        self._database.write("REPLACE INTO releases VALUES (?, ?, ?)", job, name, model_digest)

    def releases(self) -> dict[str, tuple[str, str]]:
        """Each one's name and digest, by its job."""
        return {job: (name, digest) for job, name, digest in self._database.read("SELECT * FROM releases")}

    def note_local_run(self, job: str, folder: Path) -> None:
        self._database.write("REPLACE INTO local_runs VALUES (?, ?)", job, bytes(folder))

    def local_runs(self) -> dict[str, Path]:
        """Where each was last run. The folder may since have been moved, or used for another."""
        return {
            job: Path(os.fsdecode(folder)) for job, folder in self._database.read("SELECT * FROM local_runs")
        }

    def _tag(self, subject: str) -> bytes:
        return subject_tag(self._key, subject)
