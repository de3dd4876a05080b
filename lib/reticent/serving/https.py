"""The HTTPS server behind the OpenAI-compatible endpoint and the console. There is no plaintext mode."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from reticent.errors import InputError, ReticentError
from reticent.identity.pem import PEM, read_pem
from reticent.monitoring.calls import CallLog
from reticent.rpc.quota import MAX_IN_PROGRESS
from reticent.rpc.transport import DRAIN_SECONDS
from reticent.serving.access import AccessControl
from reticent.serving.app import make_app
from reticent.serving.backend import Backend
from reticent.serving.operations import Operation

log = logging.getLogger(__name__)

IDLE_SECONDS = 10.0  # for which a connection may go without a request in progress
UNREAD_SECONDS = 30.0  # for which a caller may leave an answer unread, once the buffers are full
MAX_CONNECTIONS = 512
_MAX_HEADER_BYTES = 64 << 10


class _Connection(H11Protocol):
    """Passes the client's certificate to each request, and closes a connection that stays idle or unread."""

    _unread: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"certificate": transport.get_extra_info("ssl_object").getpeercert(binary_form=True)}
        self._idle = self.loop.call_later(IDLE_SECONDS, self._hang_up_if_idle)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def on_response_complete(self) -> None:
        self._idle.cancel()
        self._idle = self.loop.call_later(IDLE_SECONDS, self._hang_up_if_idle)
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread = self.loop.call_later(UNREAD_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread:
            self._unread.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.cancel()
        super().connection_lost(exc)

    def _hang_up_if_idle(self) -> None:
        if self.conn.our_state not in (h11.SEND_RESPONSE, h11.SEND_BODY):
            self.transport.close()


class _ReloadingTls:
    """Looks for a renewed certificate, and a replaced root, before each handshake."""

    def __init__(self, access: AccessControl) -> None:
        self._credential = access.credential
        self._path = access.settings.certificate or access.credential.path
        self._loaded = self._files()
        self.context = self._load(self._loaded[0])

    def _files(self) -> tuple[str, bytes]:
        root = self._credential.trust.root(self._credential.principal.institution)
        return root.public_bytes(PEM).decode(), read_pem(self._path)

    def _load(self, root: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.verify_mode = ssl.CERT_OPTIONAL  # a caller may show a token instead
        context.load_verify_locations(cadata=root)
        context.sni_callback = self._on_handshake
        try:
            context.load_cert_chain(self._path, password="")
        except OSError:
            raise InputError(
                f"{self._path} must hold an unencrypted key and its certificates, in PEM form"
            ) from None
        return context

    def _on_handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        with suppress(ReticentError):  # the file is being replaced
            if (files := self._files()) != self._loaded:
                self.context, self._loaded = self._load(files[0]), files
        connection.context = self.context


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError:
        raise InputError(
            f"cannot listen on {address}: the port is in use, or the address is not this machine's; "
            "change `https`"
        ) from None


@contextmanager
def serving_https(
    access: AccessControl, backend: Backend, calls: CallLog, operations: Sequence[Operation] = ()
) -> Iterator[None]:
    """Serves for as long as the block runs, if the settings name an address."""
    if (address := access.settings.https) is None:
        yield
        return
    workers = ThreadPoolExecutor(MAX_IN_PROGRESS)
    try:
        with serving_app(access, address, make_app(access, backend, workers, calls, operations)):
            log.info("the OpenAI-compatible endpoint is at https://%s/v1", address)
            yield
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


@contextmanager
def serving_app(access: AccessControl, address: str, app: ASGIApp) -> Iterator[None]:
    tls = _ReloadingTls(access)
    config = uvicorn.Config(
        app,
        http=_Connection,
        ssl_context_factory=lambda *_: tls.context,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",  # its reports of faults quote them, and so could quote a prompt
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=int(IDLE_SECONDS),
        timeout_graceful_shutdown=DRAIN_SECONDS,
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
    )
    config.load()
    server = uvicorn.Server(config)
    with _listen(address) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(DRAIN_SECONDS + 2)
