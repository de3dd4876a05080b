"""A channel to one named peer.

gRPC does not show a client the server's certificate, so revocation is checked this way: ask the server
for its serial number, check that against the revocation list before every call, and make the calls on a
channel whose TLS name holds that number. A server that gave a false number cannot complete the handshake.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from reticent.errors import RateError, UnavailableError
from reticent.identity import Credential, Principal
from reticent.identity.pem import PEM
from reticent.rpc.status import calling
from reticent.rpc.transport import CLIENT_OPTIONS, SERIAL_KEY

Stub = TypeVar("Stub")

_HANDSHAKE_SECONDS = 20.0


@dataclass(frozen=True)
class _Connection(Generic[Stub]):
    pems: tuple[bytes, bytes]  # the peer's root, and this side's key and certificate
    serial: int
    stub: Stub


class RpcClient(Generic[Stub]):
    """A gRPC client of one peer. The server must chain to that institution's root, and hold that role."""

    def __init__(
        self, address: str, peer: Principal, credential: Credential, stub: Callable[[grpc.Channel], Stub]
    ) -> None:
        credential.trust.root(peer.institution)
        self._address = address
        self._peer = peer
        self._credential = credential
        self._make_stub = stub
        self._lock = threading.Lock()
        self._connection: _Connection[Stub] | None = None

    @contextmanager
    def stub(self) -> Iterator[Stub]:
        """Calls made in the block raise Reticent's errors. Dials again after a failure or a renewal."""
        connection = None
        try:
            with calling(f"{self._peer} at {self._address}"):
                connection = self._connect()
                yield connection.stub
        except UnavailableError as error:
            if self._connection is connection and not isinstance(error, RateError):
                self._connection = None
            raise

    def _connect(self) -> _Connection[Stub]:
        trust, institution = self._credential.trust, self._peer.institution
        pems = trust.root(institution).public_bytes(PEM), self._credential.pem()
        revoked = trust.revoked(institution)
        with self._lock:
            connection = self._connection
            if connection is None or connection.pems != pems or connection.serial in revoked:
                serial = self._fetch_serial(pems)
                if serial in revoked:
                    raise UnavailableError(f"the certificate of {self._peer} at {self._address} was revoked")
                channel = self._dial(pems, serial)
                connection = self._connection = _Connection(pems, serial, self._make_stub(channel))
                # Other threads may still be calling on a connection when it is replaced.
                weakref.finalize(connection, channel.close)
            return connection

    def _fetch_serial(self, pems: tuple[bytes, bytes]) -> int:
        with self._dial(pems, None) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            _, call = check.with_call(health_pb2.HealthCheckRequest(), timeout=_HANDSHAKE_SECONDS)
        try:
            return int(dict(call.trailing_metadata())[SERIAL_KEY], 16)
        except (KeyError, ValueError):
            raise UnavailableError(f"{self._address} is not a Reticent service") from None

    def _dial(self, pems: tuple[bytes, bytes], serial: int | None) -> grpc.Channel:
        root, pem = pems
        options = [*CLIENT_OPTIONS, ("grpc.ssl_target_name_override", self._peer.server_name(serial))]
        return grpc.secure_channel(self._address, grpc.ssl_channel_credentials(root, pem, pem), options)
