"""The retriever's gRPC servicer, and the function that runs the service."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict

import grpc
from prometheus_client import Gauge

from reticent.errors import InputError, LimitError, UnavailableError
from reticent.identity import Caller, Credential, Role
from reticent.inference.remote import METHODS
from reticent.retrieval import Document, Hit, Index
from reticent.retrieval.answering import ANSWER_TOKENS, Reader
from reticent.retrieval.limits import MAX_HITS_PER_CALL
from reticent.retrieval.recovery import open_witness
from reticent.retrieval.store.database import is_index
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.settings.retrieval import RetrieverConfig
from reticent.storage.state_folder import exclusive_lock, is_unreconciled
from reticent.v1 import retriever_pb2 as wire
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent.v1.retriever_pb2_grpc import RetrieverServiceServicer, add_RetrieverServiceServicer_to_server
from reticent_retriever.handler import RetrieverHandler

CONFIG = RetrieverConfig

log = logging.getLogger(__name__)
PASSAGES = Gauge("reticent_index_passages", "Passages in the index, whoever may read them")

_SERVICE = "reticent.v1.RetrieverService"
_REFRESH_SECONDS = 2.0


class RetrieverServicer(RetrieverServiceServicer):
    """Identifies the caller, checks the size of a request, and passes it to the handler."""

    def __init__(self, handler: RetrieverHandler, access: AccessControl, config: RetrieverConfig) -> None:
        self._handler, self._access = handler, access
        self._k, self._witnessed = config.passages, config.auditor is not None

    def Search(self, request: wire.SearchRequest, context: grpc.ServicerContext) -> wire.SearchResponse:
        caller = self._admit(context, request.queries, request.k)
        results = self._handler.search(caller, request.queries, request.k)
        return wire.SearchResponse(results=map(_result, results))

    def Ask(self, request: wire.AskRequest, context: grpc.ServicerContext) -> wire.AskResponse:
        k = request.k if request.HasField("k") else self._k
        caller = self._admit(context, request.questions, k)
        tokens = min(ANSWER_TOKENS, self._access.limits.output_tokens)
        answers = self._handler.ask(caller, request.questions, k, tokens)
        return wire.AskResponse(results=[_result(answer.passages, answer.text) for answer in answers])

    def Add(self, request: wire.AddRequest, context: grpc.ServicerContext) -> wire.AddResponse:
        documents = [
            Document(d.id, d.text, frozenset(d.readers), d.title, d.subject) for d in request.documents
        ]
        return wire.AddResponse(**asdict(self._handler.add(self._access.caller(context), documents)))

    def Erase(self, request: wire.EraseRequest, context: grpc.ServicerContext) -> wire.EraseResponse:
        if (by := request.WhichOneof("by")) is None:
            raise InputError("name an id or a subject to erase")
        receipt = self._handler.erase(self._access.caller(context), by, getattr(request, by), request.forever)
        return wire.EraseResponse(receipt=receipt.model_dump_json())

    def FindSubject(
        self, request: wire.FindSubjectRequest, context: grpc.ServicerContext
    ) -> wire.FindSubjectResponse:
        found = self._handler.counts_of(request.subject)
        return wire.FindSubjectResponse(
            documents=found.documents, without_subject=found.without_subject, witnessed=self._witnessed
        )

    def _admit(self, context: grpc.ServicerContext, queries: Sequence[str], k: int) -> Caller:
        caller = self._access.caller(context)
        if len(queries) * k > MAX_HITS_PER_CALL:
            raise LimitError(
                f"one call may ask for {MAX_HITS_PER_CALL:,} passages; lower k, or send it in parts"
            )
        if self._access.is_metered(caller):
            self._access.check_texts(len(queries))
            for query in queries:
                self._access.check_prompt(query)
        return caller


def run(config: RetrieverConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.RETRIEVER)
    with exclusive_lock(config.state):
        if config.auditor is None:
            if is_unreconciled(config.state):
                raise InputError(
                    "this retriever was restored, and may hold erased passages; set its `auditor`"
                )
            log.warning(
                "the config names no `auditor`, so restoring `state` would bring erased passages back"
            )
            _serve(config, credential, lambda: None, lambda: None, stop)
        else:
            witness = open_witness(config, credential)
            with witness.following():
                _serve(config, credential, witness.require, witness.confirm, stop)


def _serve(
    config: RetrieverConfig,
    credential: Credential,
    ready: Callable[[], None],
    confirm: Callable[[], None],
    stop: threading.Event,
) -> None:
    access = AccessControl(config.serving, credential, ready)
    asking = access.rule(Role.READER, Role.CURATOR, Role.AUDITOR)
    rules = {
        **dict.fromkeys((f"{_SERVICE}/Search", f"{_SERVICE}/Ask", *METHODS), asking),
        # The handler keeps the auditor to its canaries.
        f"{_SERVICE}/Add": access.rule(Role.CURATOR, Role.AUDITOR, large=True, changes=True),
        f"{_SERVICE}/Erase": access.rule(Role.CURATOR, Role.AUDITOR, Role.SILO, changes=True),
        f"{_SERVICE}/FindSubject": access.rule(Role.CURATOR, Role.SILO),
    }
    index = _open_index(config)
    handler = RetrieverHandler(
        index, _open_reader(config, index, credential), config.passages, credential, confirm
    )
    PASSAGES.set(index.refresh())

    def register(server: grpc.Server) -> None:
        add_RetrieverServiceServicer_to_server(RetrieverServicer(handler, access, config), server)
        add_InferenceServiceServicer_to_server(LimitedInferenceServicer(access, handler.answerer), server)

    with serving(config, credential, rules, register) as calls, serving_https(access, handler, calls):
        # An erasure made on the folder leaves this process's memory without waiting for a query.
        while not stop.wait(_REFRESH_SECONDS):
            try:
                PASSAGES.set(index.refresh())
            except UnavailableError as error:
                log.warning("%s", error)


def _open_index(config: RetrieverConfig) -> Index:
    encoder = None
    index = None
    if is_index(config.index):
        index = Index(config.index, state=config.state, method=config.method, every_copy=True)
    if config.encoder:
        from reticent.retrieval.encoder import DualEncoder

        encoder = DualEncoder(config.encoder, like=index.binding if index else None)
    if index is None:
        return Index.create(config.index, config.state, config.method or "exact", encoder)
    if encoder:
        index.use(encoder)
    elif index.binding:
        index.embedder()  # now, so that a missing encoder stops the start
    return index


def _open_reader(config: RetrieverConfig, index: Index, credential: Credential) -> Reader | None:
    if config.reader is None:
        return None
    from reticent.retrieval.reader.opening import open_reader

    return open_reader(config.reader, index, trust=credential.trust, allow_unenforced=config.allow_unenforced)


def _result(hits: list[Hit], answer: str = "") -> wire.Retrieved:
    return wire.Retrieved(passages=[wire.Hit(**asdict(hit)) for hit in hits], answer=answer)
