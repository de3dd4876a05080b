"""Asks the site's auditor for a verdict, and shows it the candidate only for as long as that takes."""

from reticent.audit import Audit
from reticent.audit.interim import SINGLE_AUDIT, InterimAudit
from reticent.audit.probes import Probes
from reticent.errors import AuditorUnavailableError, InputError, UnavailableError
from reticent.identity import Credential, Principal, Role
from reticent.inference import Inference
from reticent.progress import Progress
from reticent.rpc.client import RpcClient
from reticent.v1.auditor_pb2 import AuditRequest, StandardRequest
from reticent.v1.auditor_pb2_grpc import AuditorServiceStub
from reticent.v1.statement_pb2 import Candidate, Signed

_TIMEOUT = 20.0


class AuditorClient:
    """The silo's calls to its own auditor, and the candidates that the auditor may query meanwhile."""

    def __init__(self, address: str, credential: Credential) -> None:
        auditor = Principal(credential.principal.institution, Role.AUDITOR)
        self._auditor = RpcClient(address, auditor, credential, AuditorServiceStub)
        self._shown: dict[str, Inference | None] = {}

    def find(self, digest: str) -> Inference:
        inference = self._shown.get(digest)
        if inference is None:
            raise UnavailableError("no candidate with this digest is under audit")
        return inference

    def standard(self) -> str:
        """Names the auditor's present policy and attacks."""
        with self._auditor.stub() as stub:
            return stub.Standard(StandardRequest(), timeout=_TIMEOUT).standard

    def ask(
        self,
        job: str,
        progress: Progress,
        candidate: Candidate,
        probes: Probes,
        inference: Inference | None,
        *,
        interim: InterimAudit = SINGLE_AUDIT,
        again: bool = False,
    ) -> tuple[Signed, Audit]:
        """`again` is for a released model, which may be asked about while another job's candidate is.

        With no `inference`, the auditor can only sign again what it has found before.
        """
        request = AuditRequest(
            job=job,
            candidate=candidate,
            probes=probes.model_dump_json(),
            look=interim.model_dump_json(),
            again=again,
        )
        self._shown[candidate.model_digest] = inference
        try:
            with self._auditor.stub() as stub:
                for response in stub.Audit(request):
                    if response.HasField("verdict"):
                        return response.verdict, Audit.model_validate_json(response.audit)
                    progress(response.stage, response.done, response.total)
        except InputError as error:
            # A typo in the policy or a lapsed certificate can be mended; it must not cost the training.
            raise AuditorUnavailableError(f"the auditor cannot audit for now: {error}") from None
        except UnavailableError as error:
            raise AuditorUnavailableError(str(error)) from None
        finally:
            self._shown.pop(candidate.model_digest, None)
        raise AuditorUnavailableError("the auditor hung up before its verdict")
