"""A silo's calls to the aggregator."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import grpc

from reticent.errors import LinkError, PolicyError, UnavailableError
from reticent.federation.chunks import Chunk
from reticent.federation.phases import SOFTWARE, software_name
from reticent.identity import Credential, Principal, Role
from reticent.rpc.client import RpcClient, Stub
from reticent.rpc.proxy import proxy_for
from reticent.rpc.transport import frame
from reticent.settings.service import Host
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceStub
from reticent.v1.statement_pb2 import Signed

_TIMEOUT = 120.0


class Link(Protocol):
    """The calls that a round makes. One that raises `UnavailableError` may or may not have arrived."""

    def post(self, statement: Signed) -> None: ...

    def put_chunk(self, chunk: Chunk) -> None: ...

    def get_chunk(self, request: wire.GetChunkRequest) -> bytes: ...


def _serialize(chunk: Chunk) -> bytes:
    parts = ((wire.PutChunkRequest.PARTS_FIELD_NUMBER, part) for part in chunk.parts)
    return frame((wire.PutChunkRequest.HEADER_FIELD_NUMBER, chunk.header.SerializeToString()), *parts)


class _Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        self.service = AggregatorServiceStub(channel)
        self.put_chunk: grpc.UnaryUnaryMultiCallable[Chunk, bytes] = channel.unary_unary(
            "/reticent.v1.AggregatorService/PutChunk", _serialize
        )


def aggregator_client(
    host: Host, credential: Credential, stub: Callable[[grpc.Channel], Stub]
) -> RpcClient[Stub]:
    peer, proxy = Principal(host.name, Role.AGGREGATOR), host.proxy or proxy_for(host.address)
    return RpcClient(host.address, peer, credential, stub, proxy=proxy, tls_name=host.tls_name)


def poll_request(
    job: str,
    version: int = 0,
    activity: wire.Activity | None = None,
    obstacle: wire.Obstacle.ValueType = wire.Obstacle.OBSTACLE_UNSPECIFIED,
    awaits_officer: bool = False,
) -> wire.PollRequest:
    return wire.PollRequest(
        job=job,
        version=version,
        activity=activity,
        obstacle=obstacle,
        awaits_officer=awaits_officer,
        software=SOFTWARE,
        unix_time=time.time(),
    )


class GrpcLink:
    """A `Link` to the real aggregator, over mutual TLS."""

    def __init__(self, host: Host, credential: Credential) -> None:
        self._host = host.name
        self._client = aggregator_client(host, credential, _Stubs)

    def poll(self, request: wire.PollRequest) -> wire.PollResponse:
        with self._stub() as stub:
            response = stub.service.Poll(request, timeout=_TIMEOUT)
        if response.software != SOFTWARE:
            raise LinkError(
                f"the host, {self._host}, runs {software_name(response.software)}, and this silo {SOFTWARE}; "
                "all members must run one version"
            )
        return response

    def post(self, statement: Signed) -> None:
        with self._stub() as stub:
            stub.service.Post(wire.PostRequest(statement=statement), timeout=_TIMEOUT)

    def put_chunk(self, chunk: Chunk) -> None:
        with self._stub() as stub:
            stub.put_chunk(chunk, timeout=_TIMEOUT)

    def get_chunk(self, request: wire.GetChunkRequest) -> bytes:
        with self._stub() as stub:
            return stub.service.GetChunk(request, timeout=_TIMEOUT).data

    @contextmanager
    def _stub(self) -> Iterator[_Stubs]:
        """A lapsed certificate shuts a silo out until it is renewed. That is no reason to leave a job."""
        try:
            with self._client.stub() as stub:
                yield stub
        except PolicyError as error:
            raise LinkError(f"the aggregator turned this silo away: {error}") from None
        except UnavailableError as error:
            raise LinkError(str(error)) from None
