"""A retriever service's client."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Literal

from reticent.errors import RateError, RunError
from reticent.identity import Credential, Principal, Role
from reticent.retrieval.documents import (
    UNFILTERED,
    AddedCounts,
    Answer,
    Document,
    Filter,
    Hit,
    ListedDocument,
    SubjectCounts,
)
from reticent.retrieval.limits import check_k, check_queries, check_unicode
from reticent.retrieval.receipts import Receipt
from reticent.rpc.client import RpcClient
from reticent.v1 import retriever_pb2 as wire
from reticent.v1.retriever_pb2_grpc import RetrieverServiceStub

_TIMEOUT = 3600.0
_DOCUMENTS_A_CALL, _BYTES_A_CALL = 256, 2**20
_PATIENCE = 120  # seconds of waiting for the rate limit


class RemoteIndex:
    """One query a call, which is within any limit that a retriever can set."""

    def __init__(self, address: str, credential: Credential, timeout: float = _TIMEOUT) -> None:
        retriever = Principal(credential.principal.institution, Role.RETRIEVER)
        self._client = RpcClient(address, retriever, credential, RetrieverServiceStub)
        self._timeout = timeout

    def search(self, queries: Sequence[str], k: int, *, only: Filter = UNFILTERED) -> list[list[Hit]]:
        check_queries(queries)
        check_k(k)
        requests = (wire.SearchRequest(queries=[one], k=k, filter=_filter(only)) for one in queries)
        return [_hits(result.passages) for result in self._results("Search", requests, only)]

    def ask(
        self, questions: Sequence[str], k: int | None = None, *, only: Filter = UNFILTERED
    ) -> list[Answer]:
        check_queries(questions)
        check_k(k or 0, 0)
        requests = (wire.AskRequest(questions=[one], k=k, filter=_filter(only)) for one in questions)
        return [
            Answer(
                result.answer,
                _hits(result.passages),
                found=result.found if result.HasField("found") else None,
                citations=_hits(result.citations),
            )
            for result in self._results("Ask", requests, only)
        ]

    def documents(self, *, only: Filter = UNFILTERED) -> list[ListedDocument]:
        with self._client.stub() as stub:
            responses = stub.List(wire.ListRequest(filter=_filter(only)), timeout=self._timeout)
            return [
                ListedDocument(
                    d.id, d.title, [*d.readers], [*d.subjects], d.source, {**d.metadata}, d.passages
                )
                for response in responses
                for d in response.documents
            ]

    def prune(self, source: str, keep: Collection[str]) -> int:
        return int(self._call("Prune", wire.PruneRequest(source=source, keep=keep)).documents)

    def add(
        self, documents: Iterable[Document], *, done: Callable[[int], None] = lambda _: None
    ) -> AddedCounts:
        added = AddedCounts()
        for batch in _batches(documents):
            response = self._call("Add", wire.AddRequest(documents=batch))
            added += AddedCounts(*(getattr(response, count.name) for count in fields(AddedCounts)))
            done(added.documents + added.left_out)
        return added

    def erase(self, by: Literal["id", "subject"], name: str, *, forever: bool = False) -> Receipt:
        check_unicode(name, f"the {by}")
        request = wire.EraseRequest(id=name) if by == "id" else wire.EraseRequest(subject=name)
        request.forever = forever
        return Receipt.parse(self._call("Erase", request).receipt, "the retriever's answer")

    def counts_of(self, subject: str) -> SubjectCounts:
        found = self._call("FindSubject", wire.FindSubjectRequest(subject=subject))
        return SubjectCounts(found.documents, found.without_subject, found.witnessed)

    def _results(self, method: str, requests: Iterable[object], only: Filter) -> Iterator[wire.Retrieved]:
        for request in requests:
            for result in self._call(method, request).results:
                if only and not result.filtered:
                    raise RunError(
                        "this retriever cannot limit a search to a subject or metadata; upgrade it"
                    )
                yield result

    def _call(self, method: str, request: object) -> Any:
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                with self._client.stub() as stub:
                    return getattr(stub, method)(request, timeout=self._timeout)
            except RateError as error:
                if time.monotonic() > deadline:
                    raise
                time.sleep(max(error.seconds, 0.1))


def _filter(only: Filter) -> wire.Filter:
    return wire.Filter(subject=only.subject, metadata=only.metadata)


def _hits(hits: Iterable[wire.Hit]) -> list[Hit]:
    return [
        Hit(h.id, h.score, h.text, h.title, h.part, h.page or None, h.section, {**h.metadata}) for h in hits
    ]


def _batches(documents: Iterable[Document]) -> Iterator[list[wire.Document]]:
    batch: list[wire.Document] = []
    size = 0
    for one in documents:
        sent = wire.Document(**{field.name: getattr(one, field.name) for field in fields(one)})
        if batch and (len(batch) == _DOCUMENTS_A_CALL or size + sent.ByteSize() > _BYTES_A_CALL):
            yield batch
            batch, size = [], 0
        batch.append(sent)
        size += sent.ByteSize()
    if batch:
        yield batch
