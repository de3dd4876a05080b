"""Erasing from an index's folder. The log comes first, so a crash only delays an erasure."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Literal

from reticent.errors import InputError, consequence
from reticent.normalization import normalise
from reticent.retrieval.limits import check_unicode
from reticent.retrieval.receipts import ErasureResult, ReceiptStore
from reticent.retrieval.store.folder import IndexFolder
from reticent.retrieval.store.logs import Erasure, forgotten_in, log_folder

NOT_ERASED = "Nothing was erased; run it again"

By = Literal["id", "subject"]

_DOCUMENTS_PER_ERASURE = 500  # so that each fits a message to the auditor


def erase(folder: IndexFolder, by: By, name: str, who: str, forever: bool) -> ErasureResult:
    if not normalise(name):
        raise InputError(f"the {by} to erase is empty; give one")
    check_unicode(name, f"the {by}")
    if forever and by != "subject":
        raise InputError("--forever is for a person; give --subject")
    with ExitStack() as stack:
        with consequence(NOT_ERASED):
            if forever:
                forgotten_in(folder.state).add(name)
            store = stack.enter_context(folder.lock())
            tag = store.tag(by, name)
            spellings = store.tags_in_any_case(name) - {tag} if forever else set()
            documents = store.documents_of(tag, *spellings) if by == "subject" else [tag]
            if forever:
                forgotten_in(folder.state).add_all([store.stand_in(one) for one in documents])
            held = {one: len(extents) for one in documents if (extents := store.extents_of([one]))}
            erasure = _erasure(documents, tag if by == "subject" else None)
            folder.access.write(who, "erase", held)
            receipts = receipts_of(folder, by, name)
            counts = receipts.begin(len(held), sum(held.values()))
            # A backup may spell the subject otherwise.
            erasures = [erasure, *(_erasure((), one) for one in spellings)]
            folder.log(*erasures)
        _apply(folder, erasures)
        receipts.finish()
        return ErasureResult(store.metadata.id, erasure.id, erasure.time, by, name, *counts)


def erase_from_source(folder: IndexFolder, ids: Sequence[str], source: str, who: str) -> int:
    """Those of these documents that are still from that source. Returns their number."""
    count = 0
    for start in range(0, len(ids), _DOCUMENTS_PER_ERASURE):
        with folder.lock() as store:
            tags = (store.tag("id", id) for id in ids[start : start + _DOCUMENTS_PER_ERASURE])
            held = ((tag, extents[0]) for tag in tags if (extents := store.extents_of([tag])))
            if documents := [tag for tag, extent in held if store.extents.passage(extent).source == source]:
                erase_documents(folder, documents, who)
                count += len(documents)
    return count


def erase_documents(folder: IndexFolder, documents: Sequence[bytes], who: str) -> None:
    """With no receipt. The caller holds the folder's lock."""
    folder.access.write(who, "erase", documents)
    folder.log(erasure := _erasure(documents, None))
    _apply(folder, [erasure])


def receipts_of(folder: IndexFolder, by: By, name: str) -> ReceiptStore:
    store = folder.store
    key = store.tag(by, name, "receipt key of ")
    return ReceiptStore(log_folder(folder.state, store.metadata.id), store.tag(by, name), key)


def _erasure(documents: Sequence[bytes], subject: bytes | None) -> Erasure:
    return Erasure(
        id=secrets.token_hex(16),
        time=datetime.now(UTC),
        documents=tuple(document.hex() for document in documents),
        subject=subject.hex() if subject else None,
    )


def _apply(folder: IndexFolder, erasures: Sequence[Erasure]) -> None:
    with consequence("The erasure is logged, and not finished; run it again"):
        for one in erasures:
            folder.erase(one)
