"""An index in a folder: add, search and erase. The retriever service serves one over gRPC."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from reticent.errors import InputError
from reticent.normalization import group_names, normalise
from reticent.retrieval import adding, erasing
from reticent.retrieval.binding import Binding, Embedder, Tower, Vectors
from reticent.retrieval.documents import (
    PUBLIC,
    UNFILTERED,
    AddedCounts,
    Document,
    Filter,
    Hit,
    ListedDocument,
    Passage,
    SubjectCounts,
    metadata_terms,
    subjects_in,
)
from reticent.retrieval.erasing import By
from reticent.retrieval.limits import check_k, check_passage_tokens, check_queries
from reticent.retrieval.receipts import ErasureResult, ReceiptStore
from reticent.retrieval.search import fusion
from reticent.retrieval.search.ranker import Found
from reticent.retrieval.store.database import FILE, initialise, is_index
from reticent.retrieval.store.folder import IndexFolder, state_outside
from reticent.retrieval.words import check_language
from reticent.settings.retrieval import (
    DEFAULT_ENCODER,
    DEFAULT_LANGUAGE,
    DEFAULT_METHOD,
    DEFAULT_RERANKER,
    NO_MODEL,
    PASSAGE_TOKENS,
    SearchMethod,
)

if TYPE_CHECKING:
    from reticent.retrieval.cross_encoder import CrossEncoder

log = logging.getLogger(__name__)

OWNER = "the folder's owner"

_QUERY_BATCH = 256
_LIST_BATCH = 2048


class Index:
    """Passages that each caller searches within their own groups, and that can be erased from the disk.

    It is safe to share between threads, and a folder may be open in several processes.

    `state` is the folder of the erasure and access logs; by default, the one last named for this index. If
    the erasure log is missing, the index opens only with `new_log`. With `every_copy`, erasures that were
    made in copies of the folder at other paths are applied here too. `method` and `reranker` replace the
    index's own for as long as it is open.
    """

    def __init__(
        self,
        folder: Path,
        *,
        state: Path | None = None,
        method: SearchMethod | None = None,
        every_copy: bool = False,
        new_log: bool = False,
        reranker: str | None = None,
    ) -> None:
        self._folder = IndexFolder(folder, state, every_copy, new_log)
        metadata = self._folder.store.metadata
        self.method, self.binding = method or metadata.method, metadata.binding
        self.language = metadata.language
        self.state, self.reapplied = self._folder.state, self._folder.reapplied
        if self.binding is None and self.method != "bm25":
            raise InputError(f"{folder} was made for bm25, and holds no vectors; add to a new index instead")
        _check_reranker(self.method, reranker)
        own = metadata.reranker.name if metadata.reranker and self.method == "hybrid" else NO_MODEL
        self._reranker_name, self._reranker_is_own = reranker or own, reranker is None
        self._reranker: CrossEncoder | None = None
        self._embedder: Embedder | None = None
        self._loading = threading.Lock()

    @classmethod
    def create(
        cls,
        folder: Path,
        state: Path,
        method: SearchMethod = DEFAULT_METHOD,
        embedder: Embedder | None = None,
        *,
        reranker: str | None = None,
        language: str = DEFAULT_LANGUAGE,
        passage_tokens: int = PASSAGE_TOKENS,
    ) -> Self:
        """Makes an empty index. Except for bm25, the default encoder is loaded if no `embedder` is given.

        `reranker` is a model, or "none". The default one goes only with the default encoder and language.
        """
        check_vacant(folder)
        _check_reranker(method, reranker)
        design = {
            "language": check_language(language),
            "passage_tokens": check_passage_tokens(passage_tokens),
        }
        state = state_outside(folder, state)
        if embedder is None and method != "bm25":
            embedder = _encoder(None)
        binding, loaded = embedder.binding if embedder else None, None
        if reranker is not None:
            loaded = _reranker(reranker, None)
        elif binding and (method, binding.passage.name, language) == (
            "hybrid",
            DEFAULT_ENCODER,
            DEFAULT_LANGUAGE,
        ):
            try:
                loaded = _reranker(DEFAULT_RERANKER, None)
            except InputError as error:
                log.warning("the index is made with no reranker, and will find somewhat less (%s)", error)
        initialise(folder, method, binding, state, **design, reranker=loaded.tower if loaded else None)
        index = cls(folder, state=state, method=method)
        index._reranker = loaded
        if embedder:
            index.use(embedder)
        return index

    def check_design(self, language: str | None, passage_tokens: int | None) -> None:
        """Refuses a setting that only a new index can take, unless this one has it already."""
        own = self._folder.store.metadata
        if language not in (None, own.language) or passage_tokens not in (None, own.passage_tokens):
            raise InputError(
                f"{self._folder.path} keeps the language and the passage size that it was made with; leave "
                "them out, or add the documents to a new index"
            )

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

    def reranker(self) -> "CrossEncoder | None":
        """The cross-encoder that reorders the best hits, if there is one. It is loaded on first use."""
        with self._loading:
            if self._reranker is None and self._reranker_name != NO_MODEL:
                own = self._folder.store.metadata.reranker
                try:
                    loaded = _reranker(self._reranker_name, own)
                    if self._reranker_is_own and loaded and own and loaded.tower.digest != own.digest:
                        raise InputError(f"model {own.name}: it has changed since the index was made")
                except InputError as error:
                    raise InputError(f"{error}. To search without it, give the reranker as `none`") from None
                self._reranker = loaded
            return self._reranker

    def add(
        self, documents: Iterable[Document], *, who: str = OWNER, done: Callable[[int], None] = lambda _: None
    ) -> AddedCounts:
        """Replaces any document with the same id. Each is stored whole, or not at all."""
        added = AddedCounts()
        for batch in adding.batches(documents):
            embedded = adding.embed(self._folder, batch, self.embedder if self.binding else None)
            added += adding.put(self._folder, embedded, who)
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
        only: Filter = UNFILTERED,
    ) -> list[list[Hit]]:
        """The best k of the public passages and those of `groups`. `embed` is a trained query encoder."""
        results = self.find(queries, groups, k, who=who, embed=embed, only=only)
        return [[Hit.of(one.passage, one.score) for one in found] for found in results]

    def find(
        self,
        queries: Sequence[str],
        groups: Iterable[str],
        k: int,
        *,
        who: str,
        embed: Callable[[Sequence[str]], Vectors] | None,
        only: Filter,
        keep: Callable[[Passage], bool] | None = None,
    ) -> list[list[Found]]:
        """As `search`, with all that is stored of each passage, which is more than a caller may be given.

        With `keep`, it is the best k of those that it accepts among the first 50.
        """
        check_queries(queries)
        check_k(k)
        names, reranker, results = group_names(groups), self.reranker(), []
        depth = max(k, fusion.DEPTH if keep else fusion.RERANKED if reranker else 0)
        for start in range(0, len(queries), _QUERY_BATCH):
            batch = queries[start : start + _QUERY_BATCH]
            vectors = np.empty((len(batch), 0), np.float32)
            if self.method != "bm25":
                vectors = adding.finite((embed or self.embedder().queries)(batch))
            with self._folder.lock() as store:
                candidates = self._folder.table(self.method).search(batch, vectors, names, depth, only)
            for query, ranked in zip(batch, candidates, strict=True):
                found = [one for one in ranked if keep is None or keep(one.passage)]
                found = (fusion.rerank(query, found, reranker.scores) if reranker else found)[:k]
                self._folder.access.write(
                    who, "read", (store.tag("id", one.passage.id) for one in found), names
                )
                results.append(found)
        return results

    def document_of(self, passage: Passage) -> list[Passage]:
        """The passages of its document, which have the same readers. None, if it has changed since."""
        with self._folder.lock() as store:
            held = [store.extents.passage(at) for at in store.extents_of([store.tag("id", passage.id)])]
        same = all((one.readers, one.version) == (passage.readers, passage.version) for one in held)
        return sorted(held, key=lambda one: one.part) if same else []

    def public_neighbours(self, vector: Vectors, k: int) -> tuple[list[Passage], Vectors]:
        """All that training sees of an index: the nearest public passages, and their vectors."""
        with self._folder.lock() as store:
            table = self._folder.table(self.method)
            (found,) = table.search([""], adding.finite(vector[None]), frozenset(), k, UNFILTERED)
            return [one.passage for one in found], store.extents.vectors([one.start for one in found])

    def documents(
        self, groups: Iterable[str] | None = None, *, who: str = OWNER, only: Filter = UNFILTERED
    ) -> list[ListedDocument]:
        """In the order of their ids: those that `groups` may read, or else all."""
        names = None if groups is None else group_names(groups)
        with self._folder.lock() as store:
            theirs = (
                None if only.subject is None else {*store.documents_of(*store.tags_in_any_case(only.subject))}
            )
        listed = {
            tag: ListedDocument(
                p.id, p.title, [*p.readers], subjects_in(p.subject), p.source, {**p.metadata}, count
            )
            for tag, p, count in self._first_passages()
            if (names is None or not (names | {PUBLIC}).isdisjoint(p.readers))
            and (theirs is None or tag in theirs)
            and {*metadata_terms(only.metadata)} <= {*metadata_terms(p.metadata)}
        }
        self._folder.access.write(who, "list", listed, names or ())
        return sorted(listed.values(), key=lambda one: one.id)

    def erase(self, by: By, name: str, *, who: str = OWNER, forever: bool = False) -> ErasureResult:
        """Overwrites a document, or all of a subject's. With `forever`, later imports leave the subject out.

        It is logged even if nothing matches, since a backup may hold what the index does not.
        """
        return erasing.erase(self._folder, by, name, who, forever)

    def prune(self, source: str, keep: Collection[str], *, who: str = OWNER) -> int:
        """Erases the documents from `source` whose ids are not in `keep`, and returns their number.

        An entry of `keep` that ends in a slash is a folder, and keeps all the ids in it.
        """
        if not source:
            raise InputError("name the source whose documents are to be pruned")
        kept = set(map(normalise, keep))
        folders = tuple(one for one in kept if one.endswith("/"))
        ids = (normalise(passage.id) for _, passage, _ in self._first_passages() if passage.source == source)
        gone = [id for id in ids if id not in kept and not id.startswith(folders)]
        return erasing.erase_from_source(self._folder, gone, source, who)

    def counts_of(self, subject: str) -> SubjectCounts:
        with self._folder.lock() as store:
            documents = store.documents_of(*store.tags_in_any_case(subject))
            return SubjectCounts(len(documents), store.count_without_subject())

    def receipts(self, by: By, name: str) -> ReceiptStore:
        """Where the receipts for erasing this document or subject are kept."""
        return erasing.receipts_of(self._folder, by, name)

    def refresh(self) -> int:
        """Loads the index, or takes in what other processes did. Returns the number of passages."""
        with self._folder.lock():
            return len(self._folder.table(self.method))

    def accesses(self, id: str | None = None) -> Iterator[dict[str, Any]]:
        """The entries of the access log, oldest first. With `id`, only those that name that document."""
        return self._folder.access.entries(None if id is None else self._folder.store.tag("id", id))

    def close(self) -> None:
        self._folder.close()

    def _first_passages(self) -> Iterator[tuple[bytes, Passage, int]]:
        """Each document's tag, one of its passages and their number. Searches go on between the batches."""
        last = b""
        while True:
            with self._folder.lock() as store:
                firsts = store.first_extents(last, _LIST_BATCH)
                batch = [(tag, store.extents.passage(extent), count) for tag, extent, count in firsts]
            if not batch:
                return
            yield from batch
            last = batch[-1][0]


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


def _reranker(name: str, like: Tower | None) -> "CrossEncoder | None":
    if name == NO_MODEL:
        return None
    from reticent.retrieval.cross_encoder import CrossEncoder

    return CrossEncoder(name, like)


def _check_reranker(method: SearchMethod, reranker: str | None) -> None:
    if method != "hybrid" and reranker not in (None, NO_MODEL):
        raise InputError(f"a reranker is for the method hybrid, and not for {method}; choose that method")
