"""Checks the caller of every RPC against that method's rule. A method with no rule is refused."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import grpc
from cryptography import x509
from prometheus_client import Counter

from reticent.errors import PolicyError, RateError, ReticentError, RunError
from reticent.identity import Caller, Principal, Role, Trust
from reticent.monitoring.logs import log_fault
from reticent.rpc.status import RETRY_KEY, status_of

log = logging.getLogger(__name__)
CALLS = Counter("reticent_rpc_calls", "Calls answered, by method and gRPC status", ["method", "status"])

_parse_certificate = lru_cache(maxsize=256)(x509.load_pem_x509_certificate)


@dataclass(frozen=True)
class Rule:
    roles: tuple[Role, ...]
    institution: str | None = None  # None: any whose root is pinned
    # Given the caller and its request, refuses what is past a limit. The call runs inside it.
    meter: Callable[[Caller, Any], AbstractContextManager[None]] | None = None

    def admits(self, caller: Principal) -> bool:
        return caller.role in self.roles and self.institution in (None, caller.institution)


def _certificate(context: grpc.ServicerContext) -> x509.Certificate:
    for pem in context.auth_context().get("x509_pem_cert", ()):
        return _parse_certificate(pem)
    raise PolicyError("the caller showed no certificate")


def caller_of(context: grpc.ServicerContext) -> Principal:
    """For handlers, which run only after the guard has checked this certificate."""
    return Principal.claimed_by(_certificate(context))


def identity_of(context: grpc.ServicerContext) -> Caller:
    """Likewise. Its groups are whatever its own institution wrote: see `serving.Access.caller`."""
    return Caller.claimed_by(_certificate(context))


class Guard(grpc.ServerInterceptor):
    def __init__(self, trust: Trust, rules: Mapping[str, Rule]) -> None:
        self._trust = trust
        self._rules = rules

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

        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            with self._checked(method, request, context):
                return behaviour(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._checked(method, request, context):
                yield from behaviour(request, context)

        return getattr(grpc, f"{shape}_rpc_method_handler")(
            stream if handler.response_streaming else answer,
            handler.request_deserializer,
            # A handler may answer with a message that it has framed itself.
            lambda answer: answer if isinstance(answer, bytes) else handler.response_serializer(answer),
        )

    @contextmanager
    def _checked(self, method: str, request: Any, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            # TLS has shown that some pinned root signed the certificate, but not which.
            caller = self._trust.identify(_certificate(context))
            rule = self._rules.get(method)
            if rule is None or not rule.admits(caller):
                raise PolicyError(f"{caller} may not call {method}")
            with rule.meter(identity_of(context), request) if rule.meter else nullcontext():
                yield
        except ReticentError as error:
            refusal = error
            log.warning("refused %s: %s", method, error)
        except Exception as error:
            refusal = RunError(log_fault(log, error))
        else:
            CALLS.labels(method, "OK").inc()
            return
        CALLS.labels(method, status_of(refusal).name).inc()
        if isinstance(refusal, RateError):
            context.set_trailing_metadata(((RETRY_KEY, str(refusal.seconds)),))
        context.abort(status_of(refusal), str(refusal)[:2000])
