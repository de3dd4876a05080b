"""A channel to one named peer.

gRPC does not show a client the server's certificate, so revocation is checked this way: ask the server
for its serial number, check that against the revocation list before every call, and make the calls on a
channel whose TLS name holds that number. A server that gave a false number cannot complete the handshake.

Where the TLS name must be a host's own, it can hold neither the number nor the role. The server is then
asked for its whole certificate, which is checked, and is the only one that the channel trusts.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import grpc
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc

from reticent.errors import PolicyError, RateError, UnavailableError
from reticent.identity import Credential, Principal
from reticent.identity.pem import PEM
from reticent.rpc.status import calling
from reticent.rpc.transport import CERTIFICATE_KEY, CLIENT_OPTIONS, SERIAL_KEY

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
        self,
        address: str,
        peer: Principal,
        credential: Credential,
        stub: Callable[[grpc.Channel], Stub],
        *,
        proxy: str | None = None,
        tls_name: str | None = None,
        handshake_seconds: float = _HANDSHAKE_SECONDS,
    ) -> None:
        """No proxy is used but this one, whatever the environment says."""
        credential.trust.root(peer.institution)
        self._address = address
        self._peer = peer
        self._proxy, self._tls_name = proxy, tls_name
        self._handshake_seconds = handshake_seconds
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
                serial, anchor = self._identify_server(*pems)
                if serial in revoked:
                    raise UnavailableError(f"the certificate of {self._peer} at {self._address} was revoked")
                channel = self._dial(anchor, pems[1], serial)
                connection = self._connection = _Connection(pems, serial, self._make_stub(channel))
                # Other threads may still be calling on a connection when it is replaced.
                weakref.finalize(connection, channel.close)
            return connection

    def _identify_server(self, root: bytes, pem: bytes) -> tuple[int, bytes]:
        """The serial number that the server claims, and the certificate to trust for calls to it."""
        with self._dial(root, pem, None) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            _, call = check.with_call(health_pb2.HealthCheckRequest(), timeout=self._handshake_seconds)
        claims = dict(call.trailing_metadata())
        try:
            if self._tls_name is None:
                return int(claims[SERIAL_KEY], 16), root
            certificate = x509.load_pem_x509_certificate(claims[CERTIFICATE_KEY])
            if (holder := self._credential.trust.identify(certificate)) != self._peer:
                raise PolicyError(f"it is {holder}")
        except (KeyError, ValueError):
            raise UnavailableError(f"{self._address} is not a Reticent service of this version") from None
        except PolicyError as error:
            raise UnavailableError(f"{self._address} is not trusted as {self._peer}: {error}") from None
        return certificate.serial_number, certificate.public_bytes(PEM)

    def _dial(self, anchor: bytes, pem: bytes, serial: int | None) -> grpc.Channel:
        options = [
            *CLIENT_OPTIONS,
            ("grpc.ssl_target_name_override", self._tls_name or self._peer.server_name(serial)),
            ("grpc.http_proxy", self._proxy) if self._proxy else ("grpc.enable_http_proxy", 0),
        ]
        return grpc.secure_channel(self._address, grpc.ssl_channel_credentials(anchor, pem, pem), options)
