"""The retriever's gRPC methods."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import grpc

from reticent.errors import InputError
from reticent.retrieval import Document, Filter, Hit
from reticent.serving import AccessControl
from reticent.settings.retrieval import RetrieverConfig
from reticent.v1 import retriever_pb2 as wire
from reticent.v1.retriever_pb2_grpc import RetrieverServiceServicer
from reticent_retriever.handler import RetrieverHandler

_LISTED_PER_MESSAGE = 200


class RetrieverServicer(RetrieverServiceServicer):
    """Identifies the caller, and translates between messages and the handler."""

    def __init__(self, handler: RetrieverHandler, access: AccessControl, config: RetrieverConfig) -> None:
        self._handler, self._caller, self._witnessed = handler, access.caller, config.auditor is not None

    def Search(self, request: wire.SearchRequest, context: grpc.ServicerContext) -> wire.SearchResponse:
        only = _filter(request.filter)
        results = self._handler.search(self._caller(context), request.queries, request.k, only)
        return wire.SearchResponse(
            results=[wire.Retrieved(passages=_hits(hits), filtered=bool(only)) for hits in results]
        )

    def Ask(self, request: wire.AskRequest, context: grpc.ServicerContext) -> wire.AskResponse:
        k, only = request.k if request.HasField("k") else None, _filter(request.filter)
        results = (
            wire.Retrieved(
                passages=_hits(answer.passages),
                answer=answer.text,
                found=answer.found,
                citations=_hits(answer.citations),
                filtered=bool(only),
            )
            for answer in self._handler.ask(self._caller(context), request.questions, k, only)
        )
        return wire.AskResponse(results=results)

    def Add(self, request: wire.AddRequest, context: grpc.ServicerContext) -> wire.AddResponse:
        documents = [
            Document(d.id, d.text, frozenset(d.readers), d.title, d.subject, {**d.metadata}, d.source)
            for d in request.documents
        ]
        return wire.AddResponse(**asdict(self._handler.add(self._caller(context), documents)))

    def Erase(self, request: wire.EraseRequest, context: grpc.ServicerContext) -> wire.EraseResponse:
        if (by := request.WhichOneof("by")) is None:
            raise InputError("name an id or a subject to erase")
        receipt = self._handler.erase(self._caller(context), by, getattr(request, by), request.forever)
        return wire.EraseResponse(receipt=receipt.model_dump_json())

    def FindSubject(
        self, request: wire.FindSubjectRequest, context: grpc.ServicerContext
    ) -> wire.FindSubjectResponse:
        found = self._handler.counts_of(request.subject)
        return wire.FindSubjectResponse(
            documents=found.documents, without_subject=found.without_subject, witnessed=self._witnessed
        )

    def List(self, request: wire.ListRequest, context: grpc.ServicerContext) -> Iterator[wire.ListResponse]:
        listed = self._handler.documents(self._caller(context), _filter(request.filter))
        for start in range(0, len(listed), _LISTED_PER_MESSAGE):
            batch = listed[start : start + _LISTED_PER_MESSAGE]
            yield wire.ListResponse(documents=[wire.ListedDocument(**asdict(one)) for one in batch])

    def Prune(self, request: wire.PruneRequest, context: grpc.ServicerContext) -> wire.PruneResponse:
        count = self._handler.prune(self._caller(context), request.source, request.keep)
        return wire.PruneResponse(documents=count)


def _filter(sent: wire.Filter) -> Filter:
    return Filter(sent.subject if sent.HasField("subject") else None, {**sent.metadata})


def _hits(hits: Iterable[Hit]) -> list[wire.Hit]:
    return [wire.Hit(**asdict(hit)) for hit in hits]
