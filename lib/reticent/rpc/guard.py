"""Checks the caller of every RPC against that method's rule. A method with no rule is refused."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import grpc
from cryptography import x509
from prometheus_client import Counter, Histogram

from reticent.errors import AuthenticationError, PolicyError, RateError, ReticentError, RunError
from reticent.identity import Caller, Principal, Role, TrustStore
from reticent.monitoring.calls import CallLog
from reticent.monitoring.logs import log_fault
from reticent.monitoring.metrics import CALL_SECONDS
from reticent.rpc.status import REFUSALS, RETRY_KEY, status_of

log = logging.getLogger(__name__)
CALLS = Counter("reticent_rpc_calls", "Calls answered, by method and gRPC status", ["method", "status"])
SECONDS = Histogram("reticent_rpc_seconds", "Time to answer a call", ["method"], buckets=CALL_SECONDS)

_parse_certificate = lru_cache(maxsize=256)(x509.load_pem_x509_certificate)


@dataclass(frozen=True)
class MethodRule:
    """Who may call one gRPC method, and how its calls are limited and logged."""

    roles: tuple[Role, ...]
    institution: str | None = None  # None: any whose root is pinned
    # Given the caller and its request, refuses what is past a limit. The call runs inside it.
    meter: Callable[[Caller, Any], AbstractContextManager[None]] | None = None
    changes: bool = False  # it changes state, so its start and end are logged durably
    unlogged: tuple[Role, ...] = ()  # whose calls are too many, and tell too little, for the action log

    def admits(self, caller: Principal) -> bool:
        return caller.role in self.roles and self.institution in (None, caller.institution)


def certificate_of(context: grpc.ServicerContext) -> x509.Certificate:
    for pem in context.auth_context().get("x509_pem_cert", ()):
        return _parse_certificate(pem)
    raise PolicyError("the caller showed no certificate")


def principal_of(context: grpc.ServicerContext) -> Principal:
    """The institution and role of the caller. For handlers, which run after the guard has verified it."""
    return Principal.claimed_by(certificate_of(context))


def caller_of(context: grpc.ServicerContext) -> Caller:
    """The caller with its groups, which its own institution chose: see `serving.Access.caller`."""
    return Caller.claimed_by(certificate_of(context))


class GuardInterceptor(grpc.ServerInterceptor):
    """Authenticates, authorises, limits and logs each call, and turns errors into gRPC statuses."""

    def __init__(self, trust: TrustStore, rules: Mapping[str, MethodRule], calls: CallLog) -> None:
        self._trust = trust
        self._rules = rules
        self._calls = calls
        for method in rules:
            CALLS.labels(method, "OK")
            SECONDS.labels(method)

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], details: grpc.HandlerCallDetails
    ) -> Any:
        handler = continuation(details)
        if handler is None:
            return None
        method = details.method.lstrip("/")
        shape = "_".join(
            "stream" if streaming else "unary"
            for streaming in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, shape)

        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with self._checked(method, request, context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._checked(method, request, context):
                for message in behaviour(request, context):
                    self._identify(method, context)  # a revocation ends a stream too
                    yield message

        return getattr(grpc, f"{shape}_rpc_method_handler")(
            stream if handler.response_streaming else unary,
            handler.request_deserializer,
            # A handler may answer with a message that it has framed itself.
            lambda reply: reply if isinstance(reply, bytes) else handler.response_serializer(reply),
        )

    @contextmanager
    def _checked(self, method: str, request: Any, context: grpc.ServicerContext) -> Iterator[None]:
        began = time.perf_counter()
        try:
            caller, rule = self._identify(method, context), self._rules.get(method)
            if rule is None or not rule.admits(caller.principal):
                self._calls.refused(caller.name, _method_name(method), caller)
                raise PolicyError(f"{caller.principal} may not call {method}")
            with (
                rule.meter(caller, request) if rule.meter else nullcontext(),
                self._logged(rule, caller, method),
            ):
                yield
        except ReticentError as error:
            refusal = error
            log.warning("refused %s: %s", method, error)
        except Exception as error:
            refusal = RunError(log_fault(log, error))
        else:
            CALLS.labels(method, "OK").inc()
            SECONDS.labels(method).observe(time.perf_counter() - began)
            return
        status = status_of(refusal)
        CALLS.labels(method, status.code.name).inc()
        REFUSALS.labels(status.reason).inc()
        if isinstance(refusal, RateError):
            context.set_trailing_metadata(((RETRY_KEY, str(refusal.seconds)),))
        context.abort(status.code, str(refusal)[:2000])

    def _identify(self, method: str, context: grpc.ServicerContext) -> Caller:
        """TLS has shown that some pinned root signed the certificate, but not which, nor that it is valid."""
        claimed = None
        try:
            claimed = caller_of(context)
            self._trust.identify(certificate_of(context))
        except PolicyError as error:
            self._calls.refused(claimed.name if claimed else None, _method_name(method))
            raise AuthenticationError(str(error)) from None
        return claimed

    def _logged(self, rule: MethodRule, caller: Caller, method: str) -> AbstractContextManager[None]:
        if rule.changes:
            return self._calls.change(caller, _method_name(method))
        if caller.role not in rule.unlogged:
            self._calls.read(caller, _method_name(method))
        return nullcontext()


def _method_name(method: str) -> str:
    return method.rpartition("/")[2]
