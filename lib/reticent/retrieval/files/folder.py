"""A folder of documents, or one of them, as a table with a row for each file."""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from reticent.decoding import is_unicode
from reticent.errors import InputError
from reticent.records.sources.files import File, printable, suffix
from reticent.records.sources.folder import TABLE_SUFFIXES, files_in, folder_cell, text_id
from reticent.records.sources.limits import MAX_RECORD
from reticent.records.table import Cell, Row, Table, trim
from reticent.retrieval.files import limits
from reticent.retrieval.files.markdown import Content
from reticent.retrieval.files.worker import Worker

log = logging.getLogger(__name__)

TEXT_TYPES = {".txt": "txt", ".text": "txt", ".md": "md"}
TYPES = TEXT_TYPES | {".pdf": "pdf", ".docx": "docx", ".html": "html", ".htm": "html"}

MAX_NAMED = 20  # files, for each cause
_OTHER_TYPES = {
    ".doc": "it is an old .doc file; save it as .docx",
    **dict.fromkeys(TABLE_SUFFIXES, "it is a table; add it by its own path"),
}


class Folder:
    """The first scan of `table` warns of each file that it skips. Later scans give the same files."""

    def __init__(self, source: Path, encoding: str | None) -> None:
        self._is_one_file = not source.is_dir()
        self._root = source.parent if self._is_one_file else source
        self._paths = [source] if self._is_one_file else list(files_in(source))
        self._encoding = encoding
        self._text_ids = {self._id(path) for path in self._paths if suffix(path) in TEXT_TYPES}
        self._met: dict[Path, bytes | None] = {}  # each file's compressed content, while there is room
        self._cached = 0
        self._skipped: set[Path] = set()
        self._warned: Counter[str] = Counter()
        self._nested = any(path.parent != self._root for path in self._paths if suffix(path) in TYPES)
        self.metadata = ("file", "type", "folder") if self._nested else ("file", "type")
        self.table = Table(str(source), ("id", "text", "title", *self.metadata), {}, self._scan)

    @property
    def skipped_ids(self) -> set[str]:
        """A linked folder's ends in a slash, and stands for all the ids in it."""
        linked = {
            f"{trim(path.relative_to(self._root).as_posix())}/"
            for path in self._skipped
            if path.is_symlink() and not path.is_file()
        }
        return linked | {self._id(path) for path in self._skipped if suffix(path) in TYPES}

    def _scan(self, _: Counter[str]) -> Iterator[Row]:
        with closing(Worker()) as worker:
            for path in self._paths:
                if content := self._content(path, worker):
                    yield self._row(path, content)
        for cause, count in self._warned.items():
            if count > MAX_NAMED:
                log.warning("%s: and %d more file(s): %s", self.table.source, count - MAX_NAMED, cause)
        self._warned.clear()
        if not self._met:
            raise InputError(
                f"{self.table.source}: the folder holds no .pdf, .docx, .html, .md or .txt file that can be "
                "read, and no tables; check the path"
            )

    def _content(self, path: Path, worker: Worker) -> Content | None:
        if path in self._skipped:
            return None
        if packed := self._met.get(path):
            return Content(**json.loads(zlib.decompress(packed)))
        try:
            content = self._read(path, worker)
        except InputError as error:
            cause = str(error).removeprefix(printable(str(path))).lstrip(":, ")
            if self._is_one_file or path in self._met:
                raise InputError(f"{printable(str(path))}: {cause}") from None
            self._skipped.add(path)
            self._warn(path, f"skipped: {cause}")
            return None
        if path not in self._met:
            for warning in content.warnings:
                self._warn(path, warning)
            self._met[path] = None if suffix(path) in TEXT_TYPES else self._cache(content)
        return content

    def _cache(self, content: Content) -> bytes | None:
        packed = zlib.compress(json.dumps(asdict(content)).encode(), 1)
        self._cached += len(packed)
        return packed if self._cached <= limits.MAX_CACHED else None

    def _read(self, path: Path, worker: Worker) -> Content:
        if path.is_dir():
            raise InputError("it is a linked folder; add it by its own path")
        if (kind := TYPES.get(suffix(path))) is None:
            unknown = "its type is not read; save it as .pdf, .docx, .html, .md or .txt"
            raise InputError(_OTHER_TYPES.get(suffix(path), unknown))
        is_text = suffix(path) in TEXT_TYPES
        if not is_text and self._id(path) in self._text_ids:
            raise InputError("a .txt or .md file has the same id; rename one")
        file = File(path)
        limits.check_bytes(file.size, kind)
        if not file.size:
            raise InputError("it is empty")
        content = self._read_text(file) if is_text else worker.parse(path, kind)
        if not content.text.strip():
            raise InputError("it has no text")
        return content

    def _read_text(self, file: File) -> Content:
        encoding = file.encoding(self._encoding, warn=False)
        with file.text(encoding) as stream:
            text = stream.read(MAX_RECORD + 1)
        limits.check_characters(len(text))
        guess = f"not valid UTF-8, so read as {encoding}, which is a guess; if wrong, give --encoding"
        return Content(trim(text), warnings=[] if self._encoding or is_unicode(encoding) else [guess])

    def _row(self, path: Path, content: Content) -> Row:
        relative = path.relative_to(self._root)
        cells: dict[str, Cell] = {
            "id": self._id(path),
            "text": content.text,
            "title": content.title or None,
            "file": trim(relative.as_posix()),
            "type": TYPES[suffix(path)],
        }
        if self._nested:
            cells["folder"] = folder_cell(relative)
        return Row(printable(str(path)), cells)

    def _id(self, path: Path) -> str:
        relative = path.relative_to(self._root)
        if suffix(path) in TEXT_TYPES:
            return text_id(relative)
        return trim(relative.as_posix().removesuffix(".gz"))

    def _warn(self, path: Path, cause: str) -> None:
        self._warned[cause] += 1
        if self._warned[cause] <= MAX_NAMED:
            log.warning("%s: %s", printable(str(path)), cause)
