"""Opens the retriever's index and models, and runs the service."""

import logging
import threading
from collections.abc import Callable

import grpc
from prometheus_client import Gauge

from reticent.errors import InputError, UnavailableError
from reticent.identity import Credential, Role
from reticent.inference.remote import METHODS
from reticent.retrieval import Index
from reticent.retrieval.answering import Answerer
from reticent.retrieval.recovery import open_witness
from reticent.retrieval.store.database import is_index
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.settings.retrieval import DEFAULT_LANGUAGE, DEFAULT_METHOD, RetrieverConfig
from reticent.storage.state_folder import exclusive_lock, is_unreconciled
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent.v1.retriever_pb2_grpc import add_RetrieverServiceServicer_to_server
from reticent_retriever.handler import ADDING, ASKING, ERASING, RetrieverHandler
from reticent_retriever.operations import operations
from reticent_retriever.servicer import RetrieverServicer

CONFIG = RetrieverConfig

log = logging.getLogger(__name__)
PASSAGES = Gauge("reticent_index_passages", "Passages in the index, whoever may read them")

_SERVICE = "reticent.v1.RetrieverService"
_REFRESH_SECONDS = 2.0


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
    asking = access.rule(*ASKING)
    rules = {
        **dict.fromkeys((f"{_SERVICE}/Search", f"{_SERVICE}/Ask", *METHODS), asking),
        f"{_SERVICE}/Add": access.rule(*ADDING, large=True, changes=True),
        f"{_SERVICE}/Erase": access.rule(*ERASING, changes=True),
        f"{_SERVICE}/FindSubject": access.rule(Role.CURATOR, Role.SILO),
        f"{_SERVICE}/List": access.rule(Role.CURATOR),
        f"{_SERVICE}/Prune": access.rule(Role.CURATOR, large=True, changes=True),
    }
    index = _open_index(config)
    handler = RetrieverHandler(index, _open_answerer(config, index, credential), access, confirm)
    PASSAGES.set(index.refresh())

    def register(server: grpc.Server) -> None:
        add_RetrieverServiceServicer_to_server(RetrieverServicer(handler, access, config), server)
        add_InferenceServiceServicer_to_server(LimitedInferenceServicer(access, handler.answerer), server)

    with (
        serving(config, credential, rules, register) as calls,
        serving_https(access, handler, calls, operations(handler)),
    ):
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
        index = Index(
            config.index, state=config.state, method=config.method, every_copy=True, reranker=config.reranker
        )
        index.check_design(config.language, None)
    if config.encoder:
        from reticent.retrieval.encoder import DualEncoder

        encoder = DualEncoder(config.encoder, like=index.binding if index else None)
    if index is None:
        return Index.create(
            config.index,
            config.state,
            config.method or DEFAULT_METHOD,
            encoder,
            reranker=config.reranker,
            language=config.language or DEFAULT_LANGUAGE,
        )
    if encoder:
        index.use(encoder)
    elif index.binding:
        index.embedder()  # now, so that a missing encoder stops the start
    index.reranker()
    return index


def _open_answerer(config: RetrieverConfig, index: Index, credential: Credential) -> Answerer | None:
    if config.reader is None:
        return None
    from reticent.retrieval.reader.opening import open_reader
    from reticent.retrieval.support.check import open_support_check

    reader = open_reader(
        config.reader, index, trust=credential.trust, allow_unenforced=config.allow_unenforced
    )
    support = open_support_check(config.checker, index, config.margin) if config.abstain else None
    return Answerer(index, reader, k=config.passages, support=support)
