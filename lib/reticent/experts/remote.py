"""A client of the expert service. It needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from reticent.errors import ProtocolError
from reticent.experts.answers import ExpertAnswer, Provenance
from reticent.identity import Credential, Principal, Role
from reticent.inference.remote import RemoteInference
from reticent.progress import Progress, silent
from reticent.rpc.client import RpcClient
from reticent.rpc.proxy import proxy_for
from reticent.tables.expert import CARD, WEIGHTS
from reticent.tables.prediction import Threshold
from reticent.v1 import expert_pb2 as wire
from reticent.v1.expert_pb2_grpc import ExpertServiceStub
from reticent.v1.inference_pb2_grpc import InferenceServiceStub

_TIMEOUT = 600.0


class ExpertClient:
    """Asks an expert service, and publishes to it."""

    def __init__(self, address: str, institution: str, credential: Credential) -> None:
        """`institution` runs the service."""
        peer = Principal(institution, Role.EXPERT)
        self.trust = credential.trust
        proxy = None if institution == credential.principal.institution else proxy_for(address)
        self._client = RpcClient(address, peer, credential, ExpertServiceStub, proxy=proxy)
        self._inference = RpcClient(address, peer, credential, InferenceServiceStub, proxy=proxy)

    def ask(
        self,
        question: str,
        *,
        expert: str | None = None,
        max_new_tokens: int = 64,
        history: Sequence[str] = (),
        threshold: Threshold | None = None,
    ) -> ExpertAnswer:
        request = wire.ConsultRequest(
            question=question, expert=expert or "", max_new_tokens=max_new_tokens, history=history
        )
        if threshold:
            request.threshold, request.positive = threshold.probability, threshold.positive or ""
        with self._client.stub() as stub:
            answer = ExpertAnswer.from_wire(stub.Consult(request, timeout=_TIMEOUT))
        # An older service drops the fields that it does not know, and answers as if they were not there.
        if (threshold or history) and answer.label and not answer.probabilities:
            raise ProtocolError(
                "the expert service takes no threshold and no history; its host must upgrade it"
            )
        return answer

    def experts(self) -> list[Provenance]:
        with self._client.stub() as stub:
            served = stub.ListExperts(wire.ListExpertsRequest(), timeout=_TIMEOUT).experts
        return [Provenance.from_wire(one) for one in served]

    def publish(self, run: Path, progress: Progress = silent) -> Provenance:
        """Sends three files. The report, which holds figures about private rows, is not among them."""
        request = wire.PublishRequest(
            card=(run / "model" / CARD).read_bytes(),
            weights=(run / "model" / WEIGHTS).read_bytes(),
            evidence=(run / "verdicts.json").read_bytes(),
        )
        with self._client.stub() as stub:
            for update in stub.Publish(request):
                if update.HasField("expert"):
                    return Provenance.from_wire(update.expert)
                progress(update.stage, update.done, update.total)
        raise ProtocolError("the expert service did not say that it took the expert; publish it again")

    def withdraw(self, name: str) -> None:
        with self._client.stub() as stub:
            stub.Withdraw(wire.WithdrawRequest(name=name), timeout=_TIMEOUT)

    def inference(self, name: str) -> RemoteInference:
        return RemoteInference(self._inference, name)
