"""index.sqlite: which extents hold passages, and who may read each. It knows names only as keyed hashes.

A change has four steps, and a crash after any of them leaves a whole index:

1. Extents for the new passages are allocated, and marked dirty.
2. The passages are written there.
3. One transaction makes them live, and makes the extents that they replace dirty.
4. Dirty extents are zeroed, and become free. Whoever next takes the lock finishes this step.
"""

import hmac
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from reticent.normalization import fold, normalise
from reticent.retrieval.binding import Binding, Tower, Vectors
from reticent.retrieval.documents import Passage, names_of
from reticent.retrieval.store.extents import Extent, ExtentFile
from reticent.retrieval.store.logs import Erasure, ErasureLog
from reticent.settings.retrieval import SearchMethod
from reticent.storage.database import Database
from reticent.storage.files import private_folder

FILE = "index.sqlite"
TAG_BYTES = 16
_TAGS_PER_STATEMENT = 512

_MIGRATIONS = (
    (
        "CREATE TABLE facts (design TEXT NOT NULL, state TEXT NOT NULL, extent_end, generation)",
        "CREATE TABLE passages (start INTEGER PRIMARY KEY, size, readers, document NOT NULL, subject)",
        "CREATE INDEX by_document ON passages (document)",
        "CREATE INDEX by_subject ON passages (subject) WHERE subject IS NOT NULL",
        "CREATE TABLE spare (start INTEGER PRIMARY KEY, size, dirty)",
        "CREATE INDEX by_size ON spare (dirty, size)",
        "CREATE TABLE erasures (id TEXT PRIMARY KEY, erasure TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE passages ADD COLUMN person",  # the tag of its subject in any case of letters
        "CREATE INDEX by_person ON passages (person) WHERE person IS NOT NULL",
    ),
    (
        "CREATE TABLE subjects (tag NOT NULL, document NOT NULL, PRIMARY KEY (tag, document)) WITHOUT ROWID",
        "CREATE INDEX subjects_by_document ON subjects (document)",
        "INSERT INTO subjects SELECT subject, document FROM passages WHERE subject IS NOT NULL "
        "UNION SELECT person, document FROM passages WHERE person IS NOT NULL",
        "CREATE TABLE live (start INTEGER PRIMARY KEY, size, readers, document NOT NULL)",
        "INSERT INTO live SELECT start, size, readers, document FROM passages",
        "DROP TABLE passages",
        "ALTER TABLE live RENAME TO passages",
        "CREATE INDEX by_document ON passages (document)",
        "CREATE TABLE erased (tag PRIMARY KEY) WITHOUT ROWID",  # in hex: of every id and subject erased
        "INSERT INTO erased SELECT value FROM erasures, json_each(erasure, '$.documents') "
        "UNION SELECT json_extract(erasure, '$.subject') AS tag FROM erasures WHERE tag IS NOT NULL",
    ),
)

LiveExtent = tuple[int, int, bytes]  # a live extent's start and size, and its readers' tags end to end


class IndexMetadata(BaseModel):
    """What is fixed when an index is made."""

    model_config = ConfigDict(frozen=True)

    id: str
    key: str  # the tags' HMAC key
    method: SearchMethod
    binding: Binding | None  # None: the index holds no vectors
    language: str | None = None  # of the stemmer. None: the index is older than stemming
    passage_tokens: int = 200
    reranker: Tower | None = None


@dataclass(frozen=True)
class EmbeddedDocument:
    """A document's passages with their vectors, ready to be written."""

    passages: Sequence[Passage]
    vectors: Vectors


@dataclass(frozen=True)
class Change:
    """The passages that one transaction added and removed, so that the table in memory can follow."""

    generation: int  # the count of changes, with this one
    added: Sequence[LiveExtent]
    removed: Sequence[LiveExtent]


def is_index(folder: Path) -> bool:
    if not (folder / FILE).is_file():
        return False
    with closing(Database(folder / FILE, _MIGRATIONS)) as database:
        return bool(database.read("SELECT 1 FROM facts"))


def index_id(folder: Path) -> str | None:
    """None if the folder holds no index."""
    if not is_index(folder):
        return None
    with closing(Database(folder / FILE, _MIGRATIONS)) as database:
        return IndexMetadata.model_validate_json(database.read("SELECT design FROM facts")[0][0]).id


def initialise(
    folder: Path, method: SearchMethod, binding: Binding | None, state: Path, **design: object
) -> None:
    """`design` holds more fields of `IndexMetadata`."""
    names = {"id": secrets.token_hex(16), "key": secrets.token_hex(32)}
    metadata = IndexMetadata.model_validate({**names, "method": method, "binding": binding, **design})
    private_folder(state / "indexes")
    ErasureLog(state, metadata.id, folder).close()  # first, since an index with no log does not open
    with closing(Database(folder / FILE, _MIGRATIONS)) as database:
        first = "INSERT INTO facts SELECT ?, ?, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM facts)"
        database.write(first, metadata.model_dump_json(), str(state))


class PassageStore:
    """An index's two files, index.sqlite and passages.bin. The caller must hold the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / FILE, _MIGRATIONS)
        ((metadata, state),) = self._database.read("SELECT design, state FROM facts")
        self.metadata, self.state = IndexMetadata.model_validate_json(metadata), Path(state)
        self.group_tag = lru_cache(maxsize=4096)(partial(self.tag, "group"))
        binding = self.metadata.binding
        self.extents = ExtentFile(folder / "passages.bin", binding.dimensions if binding else 0)

    def tag(self, kind: Literal["id", "subject", "group"], name: str, purpose: str = "") -> bytes:
        """The keyed hash that stands for a name in the database and the logs; with a `purpose`, another."""
        name = normalise(name)
        if kind == "subject" and name.removesuffix(".0").isdecimal():
            name = name.removesuffix(".0")  # a data frame writes 7 as 7.0; files are read the same way
        return hmac.digest(self.metadata.key.encode(), f"{purpose}{kind} {name}".encode(), "sha256")[
            :TAG_BYTES
        ]

    def move_state(self, state: Path) -> None:
        self._database.write("UPDATE facts SET state = ?", str(state))
        self.state = state

    def generation(self) -> int:
        return int(self._database.read("SELECT generation FROM facts")[0][0])

    def live_extents(self, batch_size: int) -> Iterator[list[LiveExtent]]:
        query, last = "SELECT start, size, readers FROM passages WHERE start > ? ORDER BY start LIMIT ?", -1
        while live := self._database.read(query, last, batch_size):
            yield live
            last = live[-1][0]

    def first_extents(self, after: bytes, count: int) -> list[tuple[bytes, Extent, int]]:
        """For the documents whose tags follow `after`: the tag, one extent, and the number of passages."""
        query = (
            "SELECT document, min(start), size, count(*) FROM passages WHERE document > ? "
            "GROUP BY document ORDER BY document LIMIT ?"
        )
        return [(tag, Extent(*extent), n) for tag, *extent, n in self._database.read(query, after, count)]

    def extents_of(self, documents: Sequence[bytes]) -> list[Extent]:
        query = f"SELECT start, size FROM passages WHERE document IN ({_placeholders(documents)})"
        return [Extent(*row) for row in self._database.read(query, *documents)]

    def documents_of(self, *tags: bytes) -> list[bytes]:
        """Each tag is a subject's, as it was spelt or in any case of letters."""
        query = f"SELECT DISTINCT document FROM subjects WHERE tag IN ({_placeholders(tags)})"
        return [document for (document,) in self._database.read(query, *tags)]

    def starts_of(self, subject: str) -> list[int]:
        """Where a person's passages lie, in whatever case of letters their id was given."""
        tags = [*self.tags_in_any_case(subject)]
        query = (
            f"SELECT start FROM subjects JOIN passages USING (document) WHERE tag IN ({_placeholders(tags)})"
        )
        return [start for (start,) in self._database.read(query, *tags)]

    def subject_tags(self, subject: str) -> set[bytes]:
        return {
            tag for name in names_of(subject) for tag in (self.tag("subject", name), self._person_tag(name))
        }

    def stand_in(self, document: bytes) -> str:
        """A document's name in the list of people erased for good, lest it come back with no subject."""
        return f"document {self.metadata.id} {document.hex()}"

    def was_erased(self, passage: Passage) -> bool:
        """Whether an erasure has named its document, or one of its subjects."""
        tags = [tag.hex() for tag in (self.tag("id", passage.id), *self.subject_tags(passage.subject))]
        return bool(self._database.read(f"SELECT 1 FROM erased WHERE tag IN ({_placeholders(tags)})", *tags))

    def tags_in_any_case(self, subject: str) -> set[bytes]:
        """Training takes `p7` and `P7` for one person. Passages of format 1 are found in the usual cases."""
        spellings = subject, subject.upper(), subject.lower(), subject.title()
        return {self._person_tag(subject), *(self.tag("subject", name) for name in spellings)}

    def count_without_subject(self) -> int:
        query = "SELECT count(*) FROM (SELECT document FROM passages EXCEPT SELECT document FROM subjects)"
        return int(self._database.read(query)[0][0])

    def erasures(self) -> list[Erasure]:
        rows = self._database.read("SELECT erasure FROM erasures")
        return [Erasure.model_validate_json(erasure) for (erasure,) in rows]

    def has_applied(self, erasure: Erasure) -> bool:
        return bool(self._database.read("SELECT 1 FROM erasures WHERE id = ?", erasure.id))

    def put(self, documents: Iterable[EmbeddedDocument]) -> Change:
        """Steps 1 to 3. Of documents with one id, the last is kept. With no subject, it keeps its own."""
        latest = {self.tag("id", document.passages[0].id): document for document in documents}
        packed: list[bytes] = []
        columns, subjects = [], {}
        for tag, document in latest.items():
            readers = b"".join(map(self.group_tag, document.passages[0].readers))
            packed += map(self.extents.pack, document.passages, document.vectors)
            columns += [(readers, tag)] * len(document.passages)
            if own := self.subject_tags(document.passages[0].subject):
                subjects[tag] = own
        extents = self._allocate([len(data) for data in packed])
        self.extents.write((extent.start, data) for extent, data in zip(extents, packed, strict=True))
        rows = [(*extent, *rest) for extent, rest in zip(extents, columns, strict=True)]
        with self._database.transaction() as connection:
            removed = _remove(connection, list(latest))
            connection.executemany("DELETE FROM spare WHERE start = ?", [(start,) for start, _ in extents])
            connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)
            _remove_subjects(connection, subjects)
            pairs = [(subject, tag) for tag, own in subjects.items() for subject in own]
            connection.executemany("INSERT INTO subjects VALUES (?, ?)", pairs)
            return Change(_next_generation(connection), [row[:3] for row in rows], removed)

    def erase(self, erasure: Erasure) -> Change:
        """Step 3. In a restored backup, the subject may have documents that the erasure never met."""
        documents = [bytes.fromhex(tag) for tag in erasure.documents]
        if erasure.subject:
            documents += self.documents_of(bytes.fromhex(erasure.subject))
        with self._database.transaction() as connection:
            connection.execute("INSERT INTO erasures VALUES (?, ?)", (erasure.id, erasure.model_dump_json()))
            named = [(tag,) for tag in (*erasure.documents, erasure.subject) if tag]
            connection.executemany("INSERT OR IGNORE INTO erased VALUES (?)", named)
            _remove_subjects(connection, documents)
            return Change(_next_generation(connection), [], _remove(connection, documents))

    def scrub(self) -> None:
        """Step 4."""
        if dirty := self._database.read("SELECT start, size FROM spare WHERE dirty = 1"):
            self.extents.zero(dirty)
            self._database.write("UPDATE spare SET dirty = 0 WHERE dirty = 1")

    def close(self) -> None:
        self._database.close()
        self.extents.close()

    def _person_tag(self, subject: str) -> bytes:
        return self.tag("subject", fold(subject), "folded ")

    def _allocate(self, sizes: Sequence[int]) -> list[Extent]:
        extents = []
        with self._database.transaction() as connection:
            (end,) = connection.execute("SELECT extent_end FROM facts").fetchone()
            query = "SELECT start FROM spare WHERE dirty = 0 AND size = ? LIMIT ?"
            free = {
                wanted[0]: connection.execute(query, wanted).fetchall() for wanted in Counter(sizes).items()
            }
            for size in sizes:
                if free[size]:
                    extents.append(Extent(free[size].pop()[0], size))
                else:
                    extents.append(Extent(end, size))
                    end += size
            connection.executemany("REPLACE INTO spare VALUES (?, ?, 1)", extents)
            connection.execute("UPDATE facts SET extent_end = ?", (end,))
        return extents


def _placeholders(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _remove(connection: sqlite3.Connection, documents: Sequence[bytes]) -> list[LiveExtent]:
    removed: list[LiveExtent] = []
    for start in range(0, len(documents), _TAGS_PER_STATEMENT):
        tags = documents[start : start + _TAGS_PER_STATEMENT]
        rows = f"FROM passages WHERE document IN ({_placeholders(tags)})"
        removed += connection.execute(f"SELECT start, size, readers {rows}", tags)
        connection.execute(f"DELETE {rows}", tags)
    connection.executemany("INSERT INTO spare VALUES (?, ?, 1)", [entry[:2] for entry in removed])
    return removed


def _remove_subjects(connection: sqlite3.Connection, documents: Iterable[bytes]) -> None:
    connection.executemany("DELETE FROM subjects WHERE document = ?", [(tag,) for tag in documents])


def _next_generation(connection: sqlite3.Connection) -> int:
    connection.execute("UPDATE facts SET generation = generation + 1")
    return int(connection.execute("SELECT generation FROM facts").fetchone()[0])
