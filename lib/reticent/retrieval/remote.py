"""A retriever service's client."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from reticent.errors import RateError
from reticent.identity import Credential, Principal, Role
from reticent.retrieval.documents import AddedCounts, Answer, Document, Hit, SubjectCounts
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

    def search(self, queries: Sequence[str], k: int) -> list[list[Hit]]:
        check_queries(queries)
        check_k(k)
        responses = (self._call("Search", wire.SearchRequest(queries=[query], k=k)) for query in queries)
        return [_hits(result) for response in responses for result in response.results]

    def ask(self, questions: Sequence[str], k: int | None = None) -> list[Answer]:
        check_queries(questions)
        check_k(k or 0, 0)
        responses = (self._call("Ask", wire.AskRequest(questions=[question], k=k)) for question in questions)
        return [Answer(result.answer, _hits(result)) for response in responses for result in response.results]

    def add(
        self, documents: Iterable[Document], *, done: Callable[[int], None] = lambda _: None
    ) -> AddedCounts:
        added = AddedCounts()
        for batch in _batches(documents):
            response = self._call("Add", wire.AddRequest(documents=batch))
            added += AddedCounts(response.documents, response.passages, response.left_out)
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


def _hits(result: wire.Retrieved) -> list[Hit]:
    return [Hit(hit.id, hit.score, hit.text, hit.title, hit.part) for hit in result.passages]


def _batches(documents: Iterable[Document]) -> Iterator[list[wire.Document]]:
    batch: list[wire.Document] = []
    size = 0
    for one in documents:
        sent = wire.Document(
            id=one.id, text=one.text, readers=one.readers, title=one.title, subject=one.subject
        )
        if batch and (len(batch) == _DOCUMENTS_A_CALL or size + sent.ByteSize() > _BYTES_A_CALL):
            yield batch
            batch, size = [], 0
        batch.append(sent)
        size += sent.ByteSize()
    if batch:
        yield batch
