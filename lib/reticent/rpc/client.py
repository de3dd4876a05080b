"""A channel to one named peer."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import grpc

from reticent.identity import Credential, Principal
from reticent.identity.pem import PEM
from reticent.rpc.status import calling
from reticent.rpc.transport import CLIENT_OPTIONS

Stub = TypeVar("Stub")


class Client(Generic[Stub]):
    """Accepts only `peer`: the server must chain to that institution's root, and hold that role."""

    def __init__(
        self, address: str, peer: Principal, credential: Credential, stub: Callable[[grpc.Channel], Stub]
    ) -> None:
        self._address = address
        self._peer = peer
        self._credential = credential
        self._make_stub = stub
        self._lock = threading.Lock()
        self._secrets = self._current_secrets()
        self._stub = self._dial()

    @contextmanager
    def stub(self) -> Iterator[Stub]:
        """Calls made in the block raise Reticent's errors. Dials again after a renewal."""
        secrets = self._current_secrets()
        with self._lock:
            if secrets != self._secrets:
                self._secrets = secrets
                self._stub = self._dial()
            stub = self._stub
        with calling(f"{self._peer} at {self._address}"):
            yield stub

    def _current_secrets(self) -> tuple[bytes, bytes]:
        return self._credential.trust.root(self._peer.institution).public_bytes(PEM), self._credential.pem()

    def _dial(self) -> Stub:
        root, pem = self._secrets
        options = [*CLIENT_OPTIONS, ("grpc.ssl_target_name_override", self._peer.server_name)]
        channel = grpc.secure_channel(self._address, grpc.ssl_channel_credentials(root, pem, pem), options)
        return self._make_stub(channel)
