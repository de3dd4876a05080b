"""Who is asking, and whether the request is within the limits: one answer for gRPC and HTTPS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import grpc
from cryptography import x509
from google.protobuf.message import Message

from reticent.errors import AuthenticationError, LimitError, PolicyError
from reticent.identity import Caller, Credential, Role, keys
from reticent.identity.principal import ASKING_ROLES
from reticent.rpc.guard import MethodRule, caller_of
from reticent.rpc.quota import Quota
from reticent.serving.oidc import OidcVerifier
from reticent.settings.service import Serving

_OWN_SERVICES = (Role.SILO, Role.AUDITOR, Role.RETRIEVER, Role.EXPERT)


class AccessControl:
    """Identifies a service's callers, and enforces its limits on their requests."""

    def __init__(
        self,
        settings: Serving,
        credential: Credential,
        ready: Callable[[], None] = lambda: None,
        roles: tuple[Role, ...] = ASKING_ROLES,
    ) -> None:
        """`ready` raises while the service may do no work. `roles` are those that HTTPS lets in."""
        self.ready, self._roles = ready, roles
        self.settings, self.credential, self.limits = settings, credential, settings.limits
        self.quota = Quota(self.limits.requests_per_minute, self.limits.concurrent_requests)
        self._institution = credential.principal.institution
        self._keys = keys.ApiKeys(credential.folder)
        self.issuer = OidcVerifier(settings.oidc) if settings.oidc else None

    def rule(
        self, *roles: Role, any_member: bool = False, large: bool = False, changes: bool = False
    ) -> MethodRule:
        """For a gRPC method. `large` leaves the size of its message to gRPC's own limit."""
        meter = partial(self._metered, large=large)
        return MethodRule(roles, None if any_member else self._institution, meter, changes)

    def caller(self, context: grpc.ServicerContext) -> Caller:
        """For a gRPC handler. Another institution's caller gets no groups, since it could claim any."""
        caller = caller_of(context)
        return caller if caller.institution == self._institution else replace(caller, groups=frozenset())

    def identify(self, certificate: bytes | None, authorization: str, roles: tuple[Role, ...] = ()) -> Caller:
        """For HTTPS. A certificate decides alone, since OpenAI's clients send some key in any case."""
        caller, roles = self._authenticate(certificate, authorization), roles or self._roles
        if caller.institution != self._institution or caller.role not in roles:
            raise PolicyError(
                f"{caller.principal} may not ask here; use a credential of this site's {roles[0]}s"
            )
        return caller

    def _authenticate(self, certificate: bytes | None, authorization: str) -> Caller:
        if certificate is not None:
            return self._identify_certificate(x509.load_der_x509_certificate(certificate))
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise AuthenticationError("show a client certificate, or send `Authorization: Bearer` with a key")
        if self.issuer is None or token.startswith(keys.PREFIX):
            return self._keys.identify(token, self._institution)
        return self.issuer.identify(token, self._institution)

    def claimed_name(self, certificate: bytes | None, authorization: str) -> str | None:
        """The name of the credential that a caller showed, valid or not, for the log."""
        if certificate is not None:
            with suppress(PolicyError):
                return Caller.claimed_by(x509.load_der_x509_certificate(certificate)).name
        token = authorization.partition(" ")[2].strip()
        return self._keys.name(token) if token.startswith(keys.PREFIX) else None

    def is_metered(self, caller: Caller) -> bool:
        """The institution's own services have no limits, since a limit could weaken an audit."""
        return caller.role not in _OWN_SERVICES or caller.institution != self._institution

    def check_message(self, size: int, limit: int | None = None) -> None:
        if size > (limit := limit or self.limits.message_bytes):
            raise LimitError(f"a message may have {limit} bytes; send less at a time")

    def check_prompt(self, *parts: str) -> None:
        if (length := sum(map(len, parts))) > (limit := self.limits.prompt_characters):
            raise LimitError(f"a prompt may have {limit} characters, and this has {length}; shorten it")

    def check_texts(self, count: int) -> None:
        if count > self.limits.texts:
            raise LimitError(f"one call may hold {self.limits.texts} texts, not {count}; send it in parts")

    def check_output(self, tokens: int) -> None:
        if tokens > self.limits.output_tokens:
            raise LimitError(f"an answer may have {self.limits.output_tokens} tokens; ask for no more")

    def _identify_certificate(self, certificate: x509.Certificate) -> Caller:
        try:
            self.credential.trust.identify(certificate)
        except PolicyError as error:
            raise AuthenticationError(str(error)) from None
        return Caller.claimed_by(certificate)

    @contextmanager
    def _metered(self, caller: Caller, request: object, *, large: bool) -> Iterator[None]:
        self.ready()
        if not self.is_metered(caller):
            yield
            return
        # Another member could issue itself any number of certificates.
        own = caller.institution == self._institution
        with self.quota.admitted(caller.name if own else f"member:{caller.institution}"):
            if not large and isinstance(request, Message):
                self.check_message(request.ByteSize())
            yield
