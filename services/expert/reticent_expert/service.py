"""The expert service: silos publish experts to it, and readers ask it questions."""

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from reticent.errors import StaleError
from reticent.experts.answers import Answer, Provenance
from reticent.experts.llm import FrozenLlm
from reticent.experts.router import Panel
from reticent.experts.word_embedder import Meanings
from reticent.identity import Credential, Role
from reticent.inference.remote import METHODS
from reticent.monitoring.actions import ActionLog
from reticent.monitoring.calls import note
from reticent.rpc.guard import caller_of, certificate_of
from reticent.rpc.server import serving
from reticent.serving import Access, ServedInference, serving_https
from reticent.settings.expert import ExpertConfig
from reticent.storage.lock import sole_use
from reticent.v1 import expert_pb2 as wire
from reticent.v1.expert_pb2_grpc import ExpertServiceServicer, add_ExpertServiceServicer_to_server
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_expert.answering import ANSWERS, PanelBackend, PanelInference, consult
from reticent_expert.store import Shelf

CONFIG = ExpertConfig

_REVIEW_SECONDS = 30.0
_NEW_TOKENS = 64


class Servicer(ExpertServiceServicer):
    def __init__(self, access: Access, panel: Panel, shelf: Shelf, actions: ActionLog) -> None:
        self._access, self._panel, self._shelf, self._actions = access, panel, shelf, actions

    def Publish(
        self, request: wire.PublishRequest, context: grpc.ServicerContext
    ) -> Iterator[wire.PublishResponse]:
        updates: queue.SimpleQueue[wire.PublishResponse | None] = queue.SimpleQueue()
        caller, certificate, over = caller_of(context), certificate_of(context), threading.Event()

        def progress(stage: str, done: int, total: int) -> None:
            if over.is_set():
                raise StaleError("the publisher has hung up, or was revoked")
            updates.put(wire.PublishResponse(stage=stage, done=done, total=total))

        def publish() -> Provenance:
            """Logged here, since the call may end in the very moment in which the expert is stored."""
            published = self._shelf.publish(request, certificate, progress)
            self._actions.remark(caller, "published", expert=published.name, model=published.model_digest)
            return published

        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(publish)
            result.add_done_callback(lambda _: updates.put(None))
            try:
                yield from iter(updates.get, None)
            finally:
                over.set()
        yield wire.PublishResponse(expert=result.result().to_wire())

    def Withdraw(self, request: wire.WithdrawRequest, context: grpc.ServicerContext) -> wire.WithdrawResponse:
        self._shelf.withdraw(request.name, caller_of(context).institution)
        note(expert=request.name)
        ANSWERS.remove(request.name)  # so that `max_experts` bounds the label
        return wire.WithdrawResponse()

    def ListExperts(
        self, request: wire.ListExpertsRequest, context: grpc.ServicerContext
    ) -> wire.ListExpertsResponse:
        seats = sorted(self._panel.seats.items())
        return wire.ListExpertsResponse(experts=[seat.provenance.to_wire() for _, seat in seats])

    def Consult(self, request: wire.ConsultRequest, context: grpc.ServicerContext) -> wire.ConsultResponse:
        panel, count = (
            self._panel,
            request.max_new_tokens or min(_NEW_TOKENS, self._access.limits.output_tokens),
        )
        self._access.check_prompt(request.question)
        answer = consult(panel, request.question, request.expert)
        if answer is None:
            self._access.check_output(count)
            answer = Answer(panel.llm.reply(request.question, count))
        return answer.to_wire()


def run(config: ExpertConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.EXPERT)
    access = Access(config.serving, credential)
    asking = access.rule(Role.READER, Role.AUDITOR, any_member=True)
    rules = dict.fromkeys(METHODS, asking) | {
        "reticent.v1.ExpertService/Consult": asking,
        "reticent.v1.ExpertService/ListExperts": access.rule(*asking.roles, Role.SILO, any_member=True),
        "reticent.v1.ExpertService/Publish": access.rule(
            Role.SILO, any_member=True, large=True, changes=True
        ),
        "reticent.v1.ExpertService/Withdraw": access.rule(
            Role.SILO, Role.EXPERT, any_member=True, changes=True
        ),
    }
    ANSWERS.labels("")
    with sole_use(config.state):
        panel = Panel(FrozenLlm(config.model), Meanings(config.encoder))
        shelf = Shelf(config, credential, panel)

        def register(server: grpc.Server) -> None:
            add_ExpertServiceServicer_to_server(
                Servicer(access, panel, shelf, ActionLog(config.state)), server
            )
            add_InferenceServiceServicer_to_server(
                ServedInference(access, partial(PanelInference, panel)), server
            )

        with (
            serving(config, credential, rules, register) as calls,
            serving_https(access, PanelBackend(panel), calls),
        ):
            while not stop.wait(_REVIEW_SECONDS):
                shelf.review()
