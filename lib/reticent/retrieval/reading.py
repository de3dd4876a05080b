"""Documents from a table or a folder, and queries from a file of lines."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reticent import digests
from reticent.errors import InputError
from reticent.normalization import STRAY_MARKS, group_names, normalise
from reticent.records.columns import (
    Column,
    column_error,
    column_key,
    find_column,
    named_column,
    require_column,
)
from reticent.records.reading import subject_of
from reticent.records.sources.files import File
from reticent.records.sources.formats import read_table
from reticent.records.table import Row, Table
from reticent.records.values import is_placeholder
from reticent.retrieval.documents import Document
from reticent.retrieval.limits import MAX_QUERY
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)


class DocumentFile:
    """The documents of a file whose rows have all been checked. Iterating reads the file again."""

    def __init__(
        self,
        dataset: Dataset,
        readers: frozenset[str],
        title: str | None,
        column: str | None,
        metadata: Sequence[str],
        source: str,
    ) -> None:
        self.source = source
        self.skipped_ids: frozenset[str] = frozenset()
        table = self._table = read_table(dataset)
        self._text, self._id = require_column(table, dataset, "text"), require_column(table, dataset, "id")
        self._subject = find_column(table, dataset, "subject")
        self._title = _column(table, title, "title", {"title"})
        self._readers = _column(table, column, "readers-column", {"readers", "reader", "readergroups"})
        self._default = readers
        self._metadata = [named_column(table, name, "metadata") for name in metadata]
        if self._subject and dataset.subject is None and column_key(str(self._subject)) != "subject":
            log.warning(
                "%s: the column `%s` is taken as the subject; if it is not, give --subject",
                table.source,
                self._subject,
            )
        self._count = self._check()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Document]:
        return filter(None, map(self._document, self._table))

    def _check(self) -> int:
        seen: dict[bytes, bytes] = {}
        empty = no_subject = own_readers = marked = count = 0
        for row in self._table:
            if (document := self._document(row)) is None:
                empty += 1
                continue
            parts = (document.text, document.title, document.subject, *sorted(document.readers))
            content = digests.digest_of_all(*map(str.encode, parts))[:16]
            if seen.setdefault(digests.digest(normalise(document.id).encode())[:16], content) != content:
                raise InputError(
                    f"{row.where}: an earlier row has the same id, and this one would replace it; give each "
                    "document an id of its own"
                )
            count += 1
            no_subject += not document.subject
            own_readers += bool(self._default) and document.readers != self._default
            marked += any(group[-1] in STRAY_MARKS for group in document.readers)
        if not count:
            raise InputError(f"{self._table.source}: no row has any text; check the export, and --text")
        for number, warning in (
            (empty, "skipped %d row(s) with no text; a document with such an id stays as it was"),
            (no_subject, "%d document(s) have no subject, so they can be erased by id only"),
            (own_readers, "%d row(s) name their own readers, which hold instead of --readers"),
            (marked, "%d row(s) have a reader that ends in a full stop or the like, and so is another group"),
        ):
            if number:
                log.warning(f"%s: {warning}", self._table.source, number)
        return count

    def _document(self, row: Row) -> Document | None:
        if (text := self._text.prose(row, "text")) is None or not text.strip():
            return None
        name = self._id.scalar(row, "id") or ""
        title = self._title.prose(row, "title") if self._title else None
        subject = subject_of(row, self._subject) if self._subject else None
        readers = self._groups(row) or self._default
        metadata = {str(one): cell for one in self._metadata if (cell := one.scalar(row, "metadata"))}
        try:
            return Document(name, text, readers, title or "", subject or "", metadata, self.source)
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None

    def _groups(self, row: Row) -> frozenset[str]:
        cell = self._readers.of(row) if self._readers else None
        names = []
        for part in cell if isinstance(cell, list) else [cell]:
            if isinstance(part, list | dict) or (part and part[0] in "[{"):
                raise InputError(f"{row.where}: write the readers as names with commas or semicolons between")
            if part and is_placeholder(part):
                # It may mean nobody, so --readers does not fill in for it.
                raise InputError(
                    f"{row.where}: the document has no readers, only a placeholder; name its groups"
                )
            names.append(part or "")
        return group_names(names)


def read_documents(
    source: Dataset | Path,
    readers: Iterable[str] = (),
    *,
    title: str | None = None,
    readers_column: str | None = None,
    metadata: Sequence[str] = (),
    source_name: str | None = None,
) -> DocumentFile:
    """`readers` are those of the rows that name none."""
    dataset = source if isinstance(source, Dataset) else Dataset(path=source)
    name = source_name or (str(dataset.path.resolve()) if dataset.path else dataset.source)
    return DocumentFile(dataset, group_names(readers), title, readers_column, metadata, name)


def read_queries(path: Path) -> list[str]:
    file = File(path)
    queries = []
    with file.text(file.encoding(None)) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_QUERY + 2), ""), 1):
            if len(line.rstrip("\n")) > MAX_QUERY:
                raise InputError(
                    f"{file.name}, line {number}: it passes the limit of {MAX_QUERY:,} characters; write "
                    "one query a line"
                )
            if line.strip():
                queries.append(line.strip())
    if not queries:
        raise InputError(f"{file.name}: it holds no query; write one a line")
    return queries


def _column(table: Table, named: str | None, flag: str, usual_names: set[str]) -> Column | None:
    found = [
        name for name in table.columns if column_key(name) in ({column_key(named)} if named else usual_names)
    ]
    if len(found) > 1:
        raise column_error(table, f"{' and '.join(found)} could each be meant", flag)
    if named and not found:
        raise column_error(table, f"there is no column `{named}`", flag)
    return Column(found[0]) if found else None
