"""A silo's calls to the aggregator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from reticent.errors import PolicyError, UnavailableError
from reticent.identity import Credential, Principal, Role
from reticent.rpc.client import Client
from reticent.settings.service import Host
from reticent.v1.aggregator_pb2 import (
    Activity,
    GetChunkRequest,
    PollRequest,
    PollResponse,
    PostRequest,
    PutChunkRequest,
)
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceStub
from reticent.v1.statement_pb2 import Signed

_TIMEOUT = 120.0


class Link(Protocol):
    """A call that raises `UnavailableError` may or may not have arrived."""

    def post(self, statement: Signed) -> None: ...

    def put_chunk(self, request: PutChunkRequest) -> None: ...

    def get_chunk(self, request: GetChunkRequest) -> bytes: ...


def aggregator_client(host: Host, credential: Credential) -> Client[AggregatorServiceStub]:
    return Client(host.address, Principal(host.name, Role.AGGREGATOR), credential, AggregatorServiceStub)


class GrpcLink:
    def __init__(self, host: Host, credential: Credential) -> None:
        self._client = aggregator_client(host, credential)

    def poll(self, job: str, version: int, activity: Activity | None = None) -> PollResponse:
        with self._stub() as stub:
            return stub.Poll(PollRequest(job=job, version=version, activity=activity), timeout=_TIMEOUT)

    def post(self, statement: Signed) -> None:
        with self._stub() as stub:
            stub.Post(PostRequest(statement=statement), timeout=_TIMEOUT)

    def put_chunk(self, request: PutChunkRequest) -> None:
        with self._stub() as stub:
            stub.PutChunk(request, timeout=_TIMEOUT)

    def get_chunk(self, request: GetChunkRequest) -> bytes:
        with self._stub() as stub:
            return stub.GetChunk(request, timeout=_TIMEOUT).data

    @contextmanager
    def _stub(self) -> Iterator[AggregatorServiceStub]:
        """A lapsed certificate shuts a silo out until it is renewed. That is no reason to leave a job."""
        try:
            with self._client.stub() as stub:
                yield stub
        except PolicyError as error:
            raise UnavailableError(f"the aggregator turned this silo away: {error}") from None
