"""A gRPC server with mutual TLS. There is no plaintext mode."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import Gauge

from reticent.errors import InputError
from reticent.identity import Credential, Role
from reticent.identity.pem import PEM
from reticent.monitoring.actions import ActionLog
from reticent.monitoring.calls import CallLog
from reticent.monitoring.metrics import serving_metrics
from reticent.rpc.guard import GuardInterceptor, MethodRule
from reticent.rpc.transport import (
    CERTIFICATE_KEY,
    DRAIN_SECONDS,
    SERIAL_KEY,
    SERVER_OPTIONS,
    TIME_KEY,
    VERSION_KEY,
)
from reticent.runtime import installed_version
from reticent.settings.service import ServiceConfig

log = logging.getLogger(__name__)
EXPIRY = Gauge("reticent_certificate_expiry_seconds", "Unix time at which this service's certificate expires")
INFO = Gauge("reticent_service_info", "Always 1", ["role", "institution", "version"])

# Enough for 63 silos, each with a poll and its chunks in flight. Threads are made only when needed.
_THREADS = 256
_HEALTH = "grpc.health.v1.Health/Check"
_REFLECTION = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


class _Health(health.HealthServicer):  # type: ignore[misc]
    def __init__(self, credential: Credential) -> None:
        super().__init__()
        self._credential, self._version = credential, installed_version()

    def Check(self, request: object, context: grpc.ServicerContext) -> object:
        certificate = self._credential.current()[1]
        context.set_trailing_metadata(
            (
                (SERIAL_KEY, f"{certificate.serial_number:x}"),
                (CERTIFICATE_KEY, certificate.public_bytes(PEM)),
                (TIME_KEY, f"{time.time():.3f}"),
                (VERSION_KEY, self._version),
            )
        )
        return super().Check(request, context)


def _credentials(credential: Credential) -> grpc.ServerCredentials:
    """Looks for a renewed certificate and newly pinned roots before each handshake."""
    loaded: tuple[bytes, bytes] | None = None

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        nonlocal loaded
        trust = credential.trust
        pem = credential.pem()
        roots = b"".join(trust.root(name).public_bytes(PEM) for name in trust.institutions())
        if loaded == (pem, roots):
            return None
        loaded = pem, roots
        return grpc.ssl_server_certificate_configuration([(pem, pem)], roots)

    return grpc.dynamic_ssl_server_credentials(fetch(), fetch, require_client_authentication=True)  # type: ignore[arg-type]


@contextmanager
def serving(
    config: ServiceConfig,
    credential: Credential,
    rules: Mapping[str, MethodRule],
    register: Callable[[grpc.Server], None],
) -> Iterator[CallLog]:
    """Serves for as long as the block runs. `rules` is keyed by "package.Service/Method"."""
    # A reflection stream holds a thread for as long as its caller likes, so it is not for other members.
    me, calls, anyone = credential.principal, CallLog(ActionLog(config.state)), tuple(Role)
    standard = {
        _HEALTH: MethodRule(anyone, unlogged=anyone),
        _REFLECTION: MethodRule(anyone, me.institution, unlogged=anyone),
    }
    guard = GuardInterceptor(credential.trust, {**rules, **standard}, calls)
    server = grpc.server(ThreadPoolExecutor(_THREADS), interceptors=[guard], options=SERVER_OPTIONS)
    register(server)
    services = sorted({method.split("/")[0] for method in rules})
    checks = _Health(credential)
    for service in services:
        checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        server.add_secure_port(config.listen, _credentials(credential))
    except RuntimeError:
        raise InputError(
            f"cannot listen on {config.listen}: the port is in use, or the address is not this machine's; "
            "change `listen` in the config"
        ) from None
    EXPIRY.set_function(lambda: credential.current()[1].not_valid_after_utc.timestamp())
    INFO.labels(me.role, me.institution, release := installed_version()).set(1)
    with serving_metrics(config.metrics), calls.running(me, version=release):
        server.start()
        log.info("%s is listening on %s", me, config.listen)
        try:
            yield calls
        finally:
            checks.enter_graceful_shutdown()
            server.stop(grace=DRAIN_SECONDS).wait()
