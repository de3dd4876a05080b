"""The expert service: silos publish experts to it, and readers ask it questions."""

import logging
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from reticent.errors import StaleError
from reticent.experts.answers import Provenance
from reticent.experts.llm import FrozenLlm
from reticent.experts.router import ExpertRouter
from reticent.experts.word_embedder import WordEmbedder
from reticent.federation.withdrawals import WithdrawalFeed, repeat_until
from reticent.identity import Credential, Principal, Role
from reticent.inference.remote import METHODS
from reticent.monitoring.actions import ActionLog
from reticent.monitoring.calls import add_call_details
from reticent.rpc.guard import certificate_of, principal_of
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.settings.service import ExpertConfig
from reticent.storage.state_folder import exclusive_lock
from reticent.tables.prediction import Threshold
from reticent.v1 import expert_pb2 as wire
from reticent.v1.expert_pb2_grpc import ExpertServiceServicer, add_ExpertServiceServicer_to_server
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_expert.answering import ANSWERS, RouterBackend, RouterInference, ask
from reticent_expert.operations import operations
from reticent_expert.store import ExpertStore

CONFIG = ExpertConfig

log = logging.getLogger(__name__)

_SERVICE = "reticent.v1.ExpertService"
_REVIEW_SECONDS = 30.0


class ExpertServicer(ExpertServiceServicer):
    """The calls that publish, withdraw, list and consult experts."""

    def __init__(
        self, access: AccessControl, router: ExpertRouter, store: ExpertStore, actions: ActionLog
    ) -> None:
        self._access, self._router, self._store, self._actions = access, router, store, actions

    def Publish(
        self, request: wire.PublishRequest, context: grpc.ServicerContext
    ) -> Iterator[wire.PublishResponse]:
        updates: queue.SimpleQueue[wire.PublishResponse | None] = queue.SimpleQueue()
        caller, certificate, ended = principal_of(context), certificate_of(context), threading.Event()

        def progress(stage: str, done: int, total: int) -> None:
            if ended.is_set():
                raise StaleError("the publisher has hung up, or was revoked")
            updates.put(wire.PublishResponse(stage=stage, done=done, total=total))

        def publish() -> Provenance:
            """Logged here, since the call may end in the very moment in which the expert is stored."""
            published = self._store.publish(request, certificate, progress)
            self._actions.try_record(caller, "published", expert=published.name, model=published.model_digest)
            return published

        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(publish)
            result.add_done_callback(lambda _: updates.put(None))
            try:
                yield from iter(updates.get, None)
            finally:
                ended.set()
        yield wire.PublishResponse(expert=result.result().to_wire())

    def Withdraw(self, request: wire.WithdrawRequest, context: grpc.ServicerContext) -> wire.WithdrawResponse:
        self._store.withdraw(request.name, principal_of(context).institution)
        add_call_details(expert=request.name)
        ANSWERS.remove(request.name)  # so that `max_experts` bounds the label
        return wire.WithdrawResponse()

    def ListExperts(
        self, request: wire.ListExpertsRequest, context: grpc.ServicerContext
    ) -> wire.ListExpertsResponse:
        experts = sorted(self._router.experts.items())
        return wire.ListExpertsResponse(experts=[loaded.provenance.to_wire() for _, loaded in experts])

    def Consult(self, request: wire.ConsultRequest, context: grpc.ServicerContext) -> wire.ConsultResponse:
        probability = request.threshold if request.HasField("threshold") else None
        return ask(
            self._access,
            self._router,
            request.question,
            request.expert,
            history=request.history,
            threshold=Threshold.given(probability, request.positive),
            max_new_tokens=request.max_new_tokens,
        ).to_wire()


def run(config: ExpertConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.EXPERT)
    access = AccessControl(config.serving, credential)
    asking = access.rule(Role.READER, Role.AUDITOR, any_member=True)
    rules = dict.fromkeys(METHODS, asking) | {
        f"{_SERVICE}/Consult": asking,
        f"{_SERVICE}/ListExperts": access.rule(*asking.roles, Role.SILO, any_member=True),
        f"{_SERVICE}/Publish": access.rule(Role.SILO, any_member=True, large=True, changes=True),
        f"{_SERVICE}/Withdraw": access.rule(Role.SILO, Role.EXPERT, any_member=True, changes=True),
    }
    ANSWERS.labels("")
    with exclusive_lock(config.state):
        router = ExpertRouter(FrozenLlm(config.model), WordEmbedder(config.encoder))
        store = ExpertStore(config, credential, router)
        servicer = ExpertServicer(access, router, store, ActionLog(config.state))
        inference = LimitedInferenceServicer(access, partial(RouterInference, router))

        def register(server: grpc.Server) -> None:
            add_ExpertServiceServicer_to_server(servicer, server)
            add_InferenceServiceServicer_to_server(inference, server)

        if config.host is None:
            log.warning(
                "the config names no `host`, so `reticent model withdraw` does not reach this service"
            )
        else:
            obey = partial(_obey, WithdrawalFeed(config.host, credential), store, ActionLog(config.state))
            threading.Thread(target=repeat_until, args=(stop, obey), daemon=True).start()
        with (
            serving(config, credential, rules, register) as calls,
            serving_https(access, RouterBackend(router), calls, operations(access, router)),
        ):
            while not stop.wait(_REVIEW_SECONDS):
                store.review()


def _obey(feed: WithdrawalFeed, store: ExpertStore, actions: ActionLog) -> None:
    feed.fetch()
    for name, author in store.obey((one.job, one.author) for one in feed.statements()):
        ANSWERS.remove(name)
        actions.try_record(Principal(author, Role.SILO), "withdrew", expert=name)
