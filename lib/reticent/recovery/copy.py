"""A service's calls to the list of its facts that its auditor keeps."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reticent.errors import ReticentError, StaleError, UnavailableError
from reticent.identity import Credential, Principal, Role
from reticent.rpc.client import Client
from reticent.storage.facts import Fact
from reticent.v1.witness_pb2 import KeepRequest, RecallRequest
from reticent.v1.witness_pb2_grpc import WitnessServiceStub

_BATCH_BYTES = 1 << 20
_TIMEOUT = 30.0


class AuditorsCopy:
    def __init__(self, address: str, credential: Credential) -> None:
        auditor = Principal(credential.principal.institution, Role.AUDITOR)
        self._client = Client(address, auditor, credential, WitnessServiceStub)

    def recall(self) -> tuple[list[Fact], bool]:
        """The list, and whether the auditor knows it to be complete."""
        facts: list[Fact] = []
        while True:
            with self._stub() as stub:
                page = stub.Recall(RecallRequest(after=len(facts)), timeout=_TIMEOUT)
            if not page.facts:
                return facts, page.complete
            facts += (tuple(json.loads(one)) for one in page.facts)

    def keep(self, after: int, facts: Sequence[Fact]) -> None:
        """Raises `StaleError` unless the list has just `after` facts."""
        request, size = KeepRequest(after=after), 0
        with self._stub() as stub:
            for fact in facts:
                if size > _BATCH_BYTES:
                    stub.Keep(request, timeout=_TIMEOUT)
                    request, size = KeepRequest(after=request.after + len(request.facts)), 0
                request.facts.append(data := json.dumps(fact).encode())
                size += len(data)
            request.complete = True
            stub.Keep(request, timeout=_TIMEOUT)

    @contextmanager
    def _stub(self) -> Iterator[WitnessServiceStub]:
        """A lapsed certificate or an auditor of an older version can be mended, so the work waits."""
        try:
            with self._client.stub() as stub:
                yield stub
        except (StaleError, UnavailableError):
            raise
        except ReticentError as error:
            raise UnavailableError(f"the auditor keeps no copy for now: {error}") from None
