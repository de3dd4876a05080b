"""Documents from a table, a folder or one file, and queries from a file of lines."""

import json
import logging
import os
import re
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
from reticent.records.filtering import filtered
from reticent.records.reading import subject_of
from reticent.records.sources.files import File
from reticent.records.sources.formats import read_table
from reticent.records.table import Row, Table, to_cell, trim
from reticent.records.values import is_placeholder
from reticent.retrieval.documents import Document, subjects_in
from reticent.retrieval.files.source import document_files
from reticent.retrieval.limits import MAX_QUERY
from reticent.settings.base import HUB_PREFIX
from reticent.settings.policy import Dataset

log = logging.getLogger(__name__)

_LIST = re.compile(r"""\[\s*(["'\d].*)?\]""", re.DOTALL)  # as a data frame writes one to CSV
_OTHERWISE_LISTED = re.compile(r"\d(?: ?[,|] ?| and | & )\D{0,8}\d")


class DocumentFile:
    """The documents of a table, a folder or one file, all of them checked. Iterating reads them again.

    `source` names the import. `skipped_ids` are those of the files and rows that are there, but could not be
    read or have no text.
    """

    def __init__(
        self,
        dataset: Dataset,
        readers: frozenset[str],
        title: str | None,
        column: str | None,
        metadata: Sequence[str] = (),
        source_name: str | None = None,
    ) -> None:
        self.source = normalise(source_name or "") or _full_name(dataset)
        files = document_files(dataset)
        table = self._table = filtered(files.table, dataset) if files else read_table(dataset)
        self._text, self._id = require_column(table, dataset, "text"), require_column(table, dataset, "id")
        self._subject = find_column(table, dataset, "subject")
        self._title = _column(table, title, "title", {"title"})
        self._readers = _column(table, column, "readers-column", {"readers", "reader", "readergroups"})
        self._named = [named_column(table, name, "metadata") for name in metadata if name.strip()]
        self._metadata = [*map(Column, files.metadata if files else ()), *self._named]
        self._default = readers
        if self._subject and dataset.subject is None and column_key(str(self._subject)) != "subject":
            log.warning(
                "%s: the column `%s` is taken as the subject; if it is not, give --subject",
                table.source,
                self._subject,
            )
        self._count, empty = self._check()
        self.skipped_ids = frozenset(empty | (files.skipped_ids if files else set()))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Document]:
        return filter(None, map(self._document, self._table))

    def _check(self) -> tuple[int, set[str]]:
        """How many documents there are, and the ids of the rows with no text."""
        seen: dict[bytes, bytes] = {}
        empty_ids = set()
        empty = no_subject = listed = own_readers = marked = count = 0
        for row in self._table:
            if (document := self._document(row)) is None:
                empty += 1
                empty_ids.add(self._id.scalar(row, "id") or "")
                continue
            named = (document.metadata.get(str(column), "") for column in self._named)
            parts = (document.text, document.title, document.subject, *named, *sorted(document.readers))
            content = digests.digest_of_all(*map(str.encode, parts))[:16]
            if seen.setdefault(_key(document.id), content) != content:
                raise InputError(
                    f"{row.where}: an earlier row has the same id, and this one would replace it; give each "
                    "document an id of its own"
                )
            count += 1
            no_subject += not document.subject
            listed += any(map(_OTHERWISE_LISTED.search, subjects_in(document.subject)))
            own_readers += bool(self._default) and document.readers != self._default
            marked += any(group[-1] in STRAY_MARKS for group in document.readers)
        if not count:
            raise InputError(f"{self._table.source}: no row has any text; check the export, and --text")
        for number, warning in (
            (empty, "skipped %d row(s) with no text; a document with such an id stays as it was"),
            (no_subject, "%d document(s) have no subject, so they can be erased by id only"),
            (listed, "%d subject(s) look like a list, but are taken as one; put semicolons between people"),
            (own_readers, "%d row(s) name their own readers, which hold instead of --readers"),
            (marked, "%d row(s) have a reader that ends in a full stop or the like, and so is another group"),
        ):
            if number:
                log.warning(f"%s: {warning}", self._table.source, number)
        return count, {name for name in empty_ids if name and _key(name) not in seen}

    def _document(self, row: Row) -> Document | None:
        if (text := self._text.prose(row, "text")) is None or not text.strip():
            return None
        name = self._id.scalar(row, "id") or ""
        title = self._title.prose(row, "title") if self._title else None
        subject = _subjects(row, self._subject) if self._subject else ""
        readers = self._groups(row) or self._default
        cells = {str(column): column.scalar(row, "metadata") for column in self._metadata}
        metadata = {key: cell for key, cell in cells.items() if cell}
        try:
            return Document(name, text, readers, title or "", subject, metadata, self.source)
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
    """Reads a table, a folder, or one PDF, Word, HTML, Markdown or text file.

    `readers` are those of the documents that name none. `metadata` names the columns to keep as metadata.
    `source_name` is each document's source, in the place of the full path.
    """
    dataset = source if isinstance(source, Dataset) else Dataset(path=source)
    return DocumentFile(dataset, group_names(readers), title, readers_column, metadata, source_name)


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


def _full_name(dataset: Dataset) -> str:
    if dataset.path is None or dataset.source.startswith(HUB_PREFIX):
        return dataset.source
    return trim(os.path.realpath(dataset.path))


def _key(name: str) -> bytes:
    return digests.digest(normalise(name).encode())[:16]


def _subjects(row: Row, column: Column) -> str:
    """The people of a list, or of a cell with semicolons between them."""
    cell = column.of(row)
    if isinstance(cell, str) and _LIST.fullmatch(cell):
        try:
            cell = to_cell(json.loads(cell.replace("'", '"') if '"' not in cell else cell), row.where)
        except (ValueError, RecursionError):
            raise InputError(f"{row.where}: write the subjects with semicolons between") from None
    items = cell if isinstance(cell, list) else [cell]
    people = []
    for item in items:
        for part in normalise(item).split(";") if isinstance(item, str) else [item]:
            people.append(subject_of(Row(row.where, {"subject": part}), Column("subject")))
    return "; ".join(dict.fromkeys(filter(None, people)))


def _column(table: Table, named: str | None, flag: str, usual_names: set[str]) -> Column | None:
    found = [
        name for name in table.columns if column_key(name) in ({column_key(named)} if named else usual_names)
    ]
    if len(found) > 1:
        raise column_error(table, f"{' and '.join(found)} could each be meant", flag)
    if named and not found:
        raise column_error(table, f"there is no column `{named}`", flag)
    return Column(found[0]) if found else None
