"""An index in a folder: add, search and erase. The retriever service serves one over gRPC."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from reticent.errors import InputError, RunError, consequence
from reticent.normalization import group_names, normalise
from reticent.privacy.forgotten import ForgottenStore
from reticent.retrieval.binding import Binding, Embedder, Vectors
from reticent.retrieval.documents import AddedCounts, Document, Hit, Passage, SubjectCounts, split
from reticent.retrieval.limits import check_k, check_queries, check_unicode
from reticent.retrieval.receipts import ErasureResult, ReceiptStore
from reticent.retrieval.store.database import FILE, EmbeddedDocument, initialise, is_index
from reticent.retrieval.store.folder import IndexFolder, state_outside
from reticent.retrieval.store.logs import Erasure, forgotten_in, log_folder
from reticent.settings.retrieval import SearchMethod

OWNER = "the folder's owner"
NOT_ERASED = "Nothing was erased; run it again"

_PASSAGES_PER_COMMIT = 512
_QUERY_BATCH = 256

Batch = list[tuple[Document, list[Passage]]]


class Index:
    """Passages that each caller searches within their own groups, and that can be erased from the disk.

    It is safe to share between threads, and a folder may be open in several processes.

    `state` is the folder of the erasure and access logs; by default, the one last named for this index. If
    the erasure log is missing, the index opens only with `new_log`. With `every_copy`, erasures that were
    made in copies of the folder at other paths are applied here too.
    """

    def __init__(
        self,
        folder: Path,
        *,
        state: Path | None = None,
        method: SearchMethod | None = None,
        every_copy: bool = False,
        new_log: bool = False,
    ) -> None:
        self._folder = IndexFolder(folder, state, every_copy, new_log)
        metadata = self._folder.store.metadata
        self.method, self.binding = method or metadata.method, metadata.binding
        self.state, self.reapplied = self._folder.state, self._folder.reapplied
        if self.binding is None and self.method != "bm25":
            raise InputError(f"{folder} was made for bm25, and holds no vectors; add to a new index instead")
        self._embedder: Embedder | None = None
        self._loading = threading.Lock()

    @classmethod
    def create(
        cls, folder: Path, state: Path, method: SearchMethod = "exact", embedder: Embedder | None = None
    ) -> Self:
        """Makes an empty index. Except for bm25, the default encoder is loaded if no `embedder` is given."""
        check_vacant(folder)
        state = state_outside(folder, state)
        if embedder is None and method != "bm25":
            embedder = _encoder(None)
        initialise(folder, method, embedder.binding if embedder else None, state)
        index = cls(folder, state=state, method=method)
        if embedder:
            index.use(embedder)
        return index

    def use(self, embedder: Embedder) -> Embedder:
        """Uses an encoder that is already loaded, or has moved. It must compute the index's own vectors."""
        if self.binding is None:
            raise InputError(f"{self._folder.path} was made for bm25, and takes no encoder")
        if embedder.binding.digest != self.binding.digest:
            raise InputError(
                f"{self._folder.path} was made with the encoder {self.binding.passage.name}, and "
                f"{embedder.binding.passage.name} differs from it now in weights, pooling or prefixes; "
                "use the index's own, or add the documents to a new index"
            )
        self._embedder = embedder
        return embedder

    def embedder(self) -> Embedder:
        """The index's encoder, which is loaded on first use."""
        with self._loading:
            return self._embedder or self.use(_encoder(self.binding))

    def add(
        self, documents: Iterable[Document], *, who: str = OWNER, done: Callable[[int], None] = lambda _: None
    ) -> AddedCounts:
        """Replaces any document with the same id. Each is stored whole, or not at all."""
        added = AddedCounts()
        for batch in _batches(documents):
            embedded = self._embed(batch)
            with self._folder.lock() as store:  # which an erasure for good also takes, once it is listed
                # A silo's own list is the one that its auditor gives back after a restore.
                lists = forgotten_in(self.state).read(), ForgottenStore(self.state).read()
                kept = [
                    one
                    for one in embedded
                    if not (one.subject and any(one.subject in each for each in lists))
                ]
                self._folder.access.write(who, "add", (store.tag("id", one.passages[0].id) for one in kept))
                self._folder.apply(store.put(kept))
            added += AddedCounts(len(kept), sum(len(one.passages) for one in kept), len(batch) - len(kept))
            done(added.documents + added.left_out)
        return added

    def search(
        self,
        queries: Sequence[str],
        groups: Iterable[str] = (),
        k: int = 5,
        *,
        who: str = OWNER,
        embed: Callable[[Sequence[str]], Vectors] | None = None,
    ) -> list[list[Hit]]:
        """The best k of the public passages and those of `groups`. `embed` is a trained query encoder."""
        check_queries(queries)
        check_k(k)
        names, results = group_names(groups), []
        for start in range(0, len(queries), _QUERY_BATCH):
            batch = queries[start : start + _QUERY_BATCH]
            vectors = np.empty((len(batch), 0), np.float32)
            if self.method != "bm25":
                vectors = _finite((embed or self.embedder().queries)(batch))
            with self._folder.lock() as store:
                for found in self._folder.table(self.method).search(batch, vectors, names, k):
                    tags = (store.tag("id", passage.id) for passage, _, _ in found)
                    self._folder.access.write(who, "read", tags, names)
                    results.append([Hit(p.id, score, p.text, p.title, p.part) for p, score, _ in found])
        return results

    def public_neighbours(self, vector: Vectors, k: int) -> tuple[list[Passage], Vectors]:
        """All that training sees of an index: the nearest public passages, and their vectors."""
        with self._folder.lock() as store:
            table = self._folder.table(self.method)
            (found,) = table.search([""], _finite(vector[None]), frozenset(), k)
            return [passage for passage, _, _ in found], store.extents.vectors([at for _, _, at in found])

    def erase(
        self, by: Literal["id", "subject"], name: str, *, who: str = OWNER, forever: bool = False
    ) -> ErasureResult:
        """Overwrites a document, or all of a subject's. With `forever`, later imports leave the subject out.

        It is logged even if nothing matches, since a backup may hold what the index does not.
        """
        if not normalise(name):
            raise InputError(f"the {by} to erase is empty; give one")
        check_unicode(name, f"the {by}")
        if forever and by != "subject":
            raise InputError("--forever is for a person; give --subject")
        with ExitStack() as stack:
            with consequence(NOT_ERASED):
                if forever:
                    forgotten_in(self.state).add(name)
                store = stack.enter_context(self._folder.lock())
                tag = store.tag(by, name)
                spellings = store.tags_in_any_case(name) - {tag} if forever else set()
                documents = store.documents_of(tag, *spellings) if by == "subject" else [tag]
                held = {one: len(extents) for one in documents if (extents := store.extents_of([one]))}
                erasure = Erasure(
                    id=secrets.token_hex(16),
                    time=datetime.now(UTC),
                    documents=tuple(document.hex() for document in documents),
                    subject=tag.hex() if by == "subject" else None,
                )
                self._folder.access.write(who, "erase", held)
                receipts = self.receipts(by, name)
                counts = receipts.begin(len(held), sum(held.values()))
                # A backup may spell the subject otherwise.
                more = (
                    {"id": secrets.token_hex(16), "documents": (), "subject": one.hex()} for one in spellings
                )
                erasures = [erasure, *(erasure.model_copy(update=one) for one in more)]
                self._folder.log(*erasures)
            with consequence("The erasure is logged, and not finished; run it again"):
                for one in erasures:
                    self._folder.erase(one)
            receipts.finish()
            return ErasureResult(store.metadata.id, erasure.id, erasure.time, by, name, *counts)

    def counts_of(self, subject: str) -> SubjectCounts:
        with self._folder.lock() as store:
            documents = store.documents_of(*store.tags_in_any_case(subject))
            return SubjectCounts(len(documents), store.count_without_subject())

    def receipts(self, by: Literal["id", "subject"], name: str) -> ReceiptStore:
        """Where the receipts for erasing this document or subject are kept."""
        store = self._folder.store
        key = store.tag(by, name, "receipt key of ")
        return ReceiptStore(log_folder(self.state, store.metadata.id), store.tag(by, name), key)

    def refresh(self) -> int:
        """Loads the index, or takes in what other processes did. Returns the number of passages."""
        with self._folder.lock():
            return len(self._folder.table(self.method))

    def accesses(self, id: str | None = None) -> Iterator[dict[str, Any]]:
        """The entries of the access log, oldest first. With `id`, only those that name that document."""
        return self._folder.access.entries(None if id is None else self._folder.store.tag("id", id))

    def close(self) -> None:
        self._folder.close()

    def _embed(self, batch: Batch) -> list[EmbeddedDocument]:
        """A passage whose text is unchanged keeps its vector, so a change of policy needs no encoder."""
        if self.binding is None:
            return [
                EmbeddedDocument(parts, np.empty((len(parts), 0), np.float32), document.subject)
                for document, parts in batch
            ]
        known: dict[tuple[str, str], Vectors] = {}
        with self._folder.lock() as store:
            for extent in store.extents_of([store.tag("id", document.id) for document, _ in batch]):
                held = store.extents.passage(extent)
                known[held.id, held.content] = store.extents.vectors([extent.start])[0]
        if new := [(p.id, p.content) for _, parts in batch for p in parts if (p.id, p.content) not in known]:
            known.update(zip(new, _finite(self.embedder().passages([text for _, text in new])), strict=True))
        return [
            EmbeddedDocument(parts, np.array([known[p.id, p.content] for p in parts]), document.subject)
            for document, parts in batch
        ]


def check_vacant(folder: Path) -> None:
    """Refuses a folder that holds anything but the empty index.sqlite that a crash may leave."""
    other_files = folder.is_dir() and any(
        not path.name.startswith((FILE, ".", "lost+found")) for path in folder.iterdir()
    )
    if folder.is_file() or other_files or is_index(folder):
        raise InputError(f"{folder} holds something else, so no index is made there; name an empty folder")


def _encoder(like: Binding | None) -> Embedder:
    from reticent.retrieval.encoder import DualEncoder

    return DualEncoder(like=like)


def _finite(vectors: Vectors) -> Vectors:
    if not (np.abs(vectors) < 1e12).all():
        raise RunError("the encoder gave a vector that is not finite; its weights are damaged")
    return np.ascontiguousarray(vectors, np.float32)


def _batches(documents: Iterable[Document]) -> Iterator[Batch]:
    batch, passages = [], 0
    for document in documents:
        batch.append((document, split(document)))
        passages += len(batch[-1][1])
        if passages >= _PASSAGES_PER_COMMIT:
            yield batch
            batch, passages = [], 0
    if batch:
        yield batch
