"""The auditor's gRPC face. It takes its limits from the site policy, and never from the request."""

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from pydantic import ValidationError

from reticent.audit import Audit
from reticent.audit.auditor import Auditor
from reticent.audit.interim import InterimAudit
from reticent.audit.probes import Probes
from reticent.audit.runner import suite_fingerprint
from reticent.errors import InputError
from reticent.identity import Credential, Principal, Role
from reticent.inference.remote import RemoteInference
from reticent.monitoring.actions import ActionLog, Detail
from reticent.monitoring.calls import add_call_details
from reticent.rpc.client import RpcClient
from reticent.rpc.guard import MethodRule
from reticent.rpc.server import serving
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import AuditorConfig
from reticent.storage.state_folder import exclusive_lock
from reticent.v1.auditor_pb2 import AuditRequest, AuditResponse, StandardRequest, StandardResponse
from reticent.v1.auditor_pb2_grpc import AuditorServiceServicer, add_AuditorServiceServicer_to_server
from reticent.v1.inference_pb2_grpc import InferenceServiceStub
from reticent.v1.statement_pb2 import Signed
from reticent.v1.witness_pb2_grpc import add_WitnessServiceServicer_to_server
from reticent_auditor.metrics import observe, show
from reticent_auditor.retriever_watch import watching
from reticent_auditor.witness import WitnessServicer, witness_rules

CONFIG = AuditorConfig


class AuditorServicer(AuditorServiceServicer):
    """Audits the models that the institution's own silo serves, and streams progress back to it."""

    def __init__(self, config: AuditorConfig, credential: Credential) -> None:
        self._site, self._me, self._actions = config.site, credential.principal, ActionLog(config.state)
        self._auditor = Auditor(credential, config.state, observe)
        if latest := self._auditor.latest():
            show(*latest)
        silo = Principal(credential.principal.institution, Role.SILO)
        self._silo = RpcClient(config.silo, silo, credential, InferenceServiceStub)

    def Audit(self, request: AuditRequest, context: grpc.ServicerContext) -> Iterator[AuditResponse]:
        try:
            probes = Probes.model_validate_json(request.probes)
            interim = InterimAudit.model_validate_json(request.look or "{}")
        except ValidationError:
            raise InputError("the request is malformed; run one version of Reticent throughout") from None
        about: dict[str, Detail] = {
            "job": request.job,
            "model": request.candidate.model_digest,
            "round": None if request.again else interim.round,
        }
        add_call_details(**about)
        policy = load_settings(self._site, SitePolicy).audit
        inference = RemoteInference(self._silo, request.candidate.model_digest)
        updates: queue.SimpleQueue[AuditResponse | None] = queue.SimpleQueue()

        def progress(stage: str, done: int, total: int) -> None:
            updates.put(AuditResponse(stage=stage, done=done, total=total))

        def judge() -> tuple[Signed, Audit]:
            """Logged here, since the verdict stands even if the silo has hung up."""
            asked = request.job, request.candidate, probes, inference, policy, progress
            verdict, audit = (
                self._auditor.audit_again(*asked) if request.again else self._auditor.audit(*asked, interim)
            )
            self._actions.try_record(
                self._me, "judged", **about, verdict=audit.verdict, standard=audit.standard
            )
            return verdict, audit

        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(judge)
            result.add_done_callback(lambda _: updates.put(None))
            yield from iter(updates.get, None)
        verdict, audit = result.result()
        yield AuditResponse(verdict=verdict, audit=audit.model_dump_json())

    def Standard(self, request: StandardRequest, context: grpc.ServicerContext) -> StandardResponse:
        return StandardResponse(standard=suite_fingerprint(load_settings(self._site, SitePolicy).audit))


def run(config: AuditorConfig, stop: threading.Event) -> None:
    credential = Credential(config.pki, Role.AUDITOR)
    load_settings(config.site, SitePolicy)
    own, silo = credential.principal.institution, (Role.SILO,)
    rules = {
        "reticent.v1.AuditorService/Audit": MethodRule(silo, own, changes=True),
        "reticent.v1.AuditorService/Standard": MethodRule(silo, own, unlogged=silo),
        **witness_rules(own),
    }
    with exclusive_lock(config.state):

        def register(server: grpc.Server) -> None:
            add_AuditorServiceServicer_to_server(AuditorServicer(config, credential), server)
            add_WitnessServiceServicer_to_server(WitnessServicer(config.state), server)

        with (
            serving(config, credential, rules, register),
            watching(config.retriever, credential, config.state),
        ):
            stop.wait()
