"""The two steps of adding a batch of documents: encoding them, and storing them under the folder's lock."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from reticent import digests
from reticent.errors import RunError
from reticent.privacy.forgotten import ForgottenStore
from reticent.retrieval.binding import Embedder, Tokenizing, Vectors
from reticent.retrieval.documents import AddedCounts, Document, Passage, names_of
from reticent.retrieval.erasing import erase_documents
from reticent.retrieval.splitting import PassageSize, split
from reticent.retrieval.store.database import EmbeddedDocument, PassageStore
from reticent.retrieval.store.folder import IndexFolder
from reticent.retrieval.store.logs import forgotten_in

_DOCUMENTS_PER_COMMIT, _CHARACTERS_PER_COMMIT = 512, 400_000


def batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, characters = [], 0
    for document in documents:
        batch.append(document)
        characters += len(document.text)
        if len(batch) >= _DOCUMENTS_PER_COMMIT or characters >= _CHARACTERS_PER_COMMIT:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def embed(
    folder: IndexFolder, batch: Sequence[Document], embedder: Callable[[], Embedder] | None
) -> list[EmbeddedDocument]:
    """A passage whose text is unchanged keeps its vector, so a change of policy needs no encoder."""
    with folder.lock() as store:
        held = [_held(store, document.id) for document in batch]
    embedded = []
    for document, before in zip(batch, held, strict=True):
        version = digests.digest_of_all(document.title.encode(), document.text.encode())[:16].hex()
        if before is None or before.passages[0].version != version:
            tokens = folder.store.metadata.passage_tokens
            before = _encode(document, before, embedder() if embedder else None, tokens)
        passages = [
            replace(
                passage,
                id=document.id,
                readers=tuple(sorted(document.readers)),
                subject=document.subject,
                metadata=dict(document.metadata),
                source=document.source,
                version=version,
            )
            for passage in before.passages
        ]
        embedded.append(EmbeddedDocument(passages, before.vectors))
    return embedded


def put(folder: IndexFolder, batch: Sequence[EmbeddedDocument], who: str) -> AddedCounts:
    counts: Counter[str] = Counter()
    with folder.lock() as store:  # which an erasure for good also takes, once it is listed
        # A silo's own list is the one that its auditor gives back after a restore.
        lists = forgotten_in(folder.state).read(), ForgottenStore(folder.state).read()
        latest: dict[bytes, EmbeddedDocument | None] = {}
        changed, unwanted = list[EmbeddedDocument](), list[bytes]()
        for one in batch:
            first, tag = one.passages[0], store.tag("id", one.passages[0].id)
            before = latest.get(tag) or _held(store, first.id)
            # The database keeps its subjects in any case, but new readers are not told who they are.
            if before and not first.subject and {*first.readers} <= {*before.passages[0].readers}:
                passages = [replace(passage, subject=before.passages[0].subject) for passage in one.passages]
                one, first = replace(one, passages=passages), passages[0]
            names = names_of(first.subject) or {store.stand_in(tag)}
            if any(name in listed for listed in lists for name in names):
                counts["left_out"] += 1
                unwanted += [tag] if before and tag not in latest else []
                continue
            latest[tag] = one
            counts.update(documents=1, passages=len(one.passages), **_differences(store, before, one))
            if before is None or before.passages != one.passages:
                changed.append(one)
        if unwanted:  # older versions, which did not name the person
            erase_documents(folder, unwanted, who)
        folder.access.write(who, "add", latest)
        if changed:
            folder.apply(store.put(changed))
    return AddedCounts(**counts)


def finite(vectors: Vectors) -> Vectors:
    if not (np.abs(vectors) < 1e12).all():
        raise RunError("the encoder gave a vector that is not finite; its weights are damaged")
    return np.ascontiguousarray(vectors, np.float32)


def _differences(
    store: PassageStore, before: EmbeddedDocument | None, after: EmbeddedDocument
) -> dict[str, int]:
    new = after.passages[0]
    if before is None:
        return {"erased_before": int(store.was_erased(new))}
    old, same = before.passages[0], before.passages == after.passages
    return {
        "unchanged" if same else "replaced": 1,
        "new_source": int(old.source not in ("", new.source)),
        "new_readers": int(old.readers != new.readers),
    }


def _held(store: PassageStore, id: str) -> EmbeddedDocument | None:
    extents = store.extents_of([store.tag("id", id)])
    held = sorted(((store.extents.passage(at), at.start) for at in extents), key=lambda one: one[0].part)
    if not held:
        return None
    return EmbeddedDocument([passage for passage, _ in held], store.extents.vectors([at for _, at in held]))


def _encode(
    document: Document, before: EmbeddedDocument | None, embedder: Embedder | None, tokens: int
) -> EmbeddedDocument:
    size = PassageSize(tokens)
    if isinstance(embedder, Tokenizing):
        size = PassageSize(tokens, embedder.passage_limit, embedder.token_ends)
    pieces = split(document, size)
    passages = [piece.passage for piece in pieces]
    if embedder is None:
        return EmbeddedDocument(passages, np.empty((len(passages), 0), np.float32))
    known: dict[tuple[str, ...], Vectors] = {}
    if before and before.passages[0].version:  # one with none may have been cut at the encoder's limit
        known.update(zip(map(_encoded_parts, before.passages), before.vectors, strict=True))
    if new := {key: one.encoded for one in pieces if (key := _encoded_parts(one.passage)) not in known}:
        known.update(zip(new, finite(embedder.passages([*new.values()])), strict=True))
    return EmbeddedDocument(passages, np.array([known[_encoded_parts(passage)] for passage in passages]))


def _encoded_parts(passage: Passage) -> tuple[str, ...]:
    return passage.title, passage.names * (passage.part > 1), passage.section, passage.text
