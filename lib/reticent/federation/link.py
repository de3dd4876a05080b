"""A silo's calls to the aggregator."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import grpc

from reticent.errors import PolicyError, UnavailableError
from reticent.federation.chunks import Chunk
from reticent.identity import Credential, Principal, Role
from reticent.rpc.client import RpcClient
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


class ThrottledLink:
    """A link with at most `calls` chunks under way, while other threads go on computing."""

    def __init__(self, link: Link, calls: int) -> None:
        self._link = link
        self._slots = threading.Semaphore(calls)

    def post(self, statement: Signed) -> None:
        self._link.post(statement)

    def put_chunk(self, chunk: Chunk) -> None:
        with self._slots:
            self._link.put_chunk(chunk)

    def get_chunk(self, request: wire.GetChunkRequest) -> bytes:
        with self._slots:
            return self._link.get_chunk(request)


class _Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        self.service = AggregatorServiceStub(channel)
        self.put_chunk: grpc.UnaryUnaryMultiCallable[Chunk, bytes] = channel.unary_unary(
            "/reticent.v1.AggregatorService/PutChunk", _serialize
        )


def aggregator_client(host: Host, credential: Credential) -> RpcClient[AggregatorServiceStub]:
    return RpcClient(host.address, Principal(host.name, Role.AGGREGATOR), credential, AggregatorServiceStub)


class GrpcLink:
    """A `Link` to the real aggregator, over mutual TLS."""

    def __init__(self, host: Host, credential: Credential) -> None:
        self._client = RpcClient(host.address, Principal(host.name, Role.AGGREGATOR), credential, _Stubs)

    def poll(self, job: str, version: int, activity: wire.Activity | None = None) -> wire.PollResponse:
        with self._stub() as stub:
            request = wire.PollRequest(job=job, version=version, activity=activity)
            return stub.service.Poll(request, timeout=_TIMEOUT)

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
            raise UnavailableError(f"the aggregator turned this silo away: {error}") from None
