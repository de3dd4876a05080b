"""People who show a token of the institution's OpenID Connect provider: whether a token is genuine."""

import json
import logging
import math
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx
import jwt

from reticent.errors import AuthenticationError, InputError, UnavailableError
from reticent.identity import Caller
from reticent.serving.token_claims import ClaimRules
from reticent.settings.service import Oidc, check_url

log = logging.getLogger(__name__)

# Never a shared secret's, under which the provider's public key would sign, and never "none".
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
KEYS_SECONDS = 300.0  # for which keys are believed; a key that the provider drops works no longer than this
RETRY_SECONDS = 5.0  # between fetches, however many tokens name unknown keys
_LEEWAY_SECONDS = 30
_TIMEOUT_SECONDS = 5.0
MAX_WAITING = 8  # callers at once, so that a provider that hangs leaves threads for everyone else
_MAX_BYTES = 1 << 20
PROVIDER_FAULTS = (httpx.HTTPError, httpx.InvalidURL, jwt.PyJWTError, ValueError, KeyError)


class OidcVerifier:
    """Verifies tokens against the provider's signing keys, which it fetches and caches.

    `jwt.PyJWKClient` would not serve: it limits neither the size of an answer, nor the fetches or waiting
    callers while the provider is down, and it needs a key id in every token.
    """

    def __init__(self, settings: Oidc, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock, self._rules = settings, clock, ClaimRules(settings, clock)
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca)
        except OSError:
            raise InputError(
                f"{settings.ca} holds no certificate that can be read; check `oidc.ca`"
            ) from None
        self._lock = threading.Lock()
        self._waiting = threading.Semaphore(MAX_WAITING)
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf

    def identify(self, token: str, institution: str) -> Caller:
        return self._rules.caller(self.claims(token), institution)

    def discover(self) -> dict[str, Any]:
        """The provider's description of itself."""
        issuer = self._settings.issuer
        url = self._settings.discovery or f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        if (name := (discovery := self.request("GET", url))["issuer"]) != issuer:
            raise ValueError(f"it calls itself {name!r}; make `oidc.issuer` exactly that")
        return discovery

    def claims(self, token: str) -> dict[str, Any]:
        try:
            return jwt.decode(
                token,
                self._key(jwt.get_unverified_header(token).get("kid")).key,
                algorithms=_ALGORITHMS,
                issuer=self._settings.issuer,
                audience=self._settings.audience,
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "iss", "aud", "sub"]},
            )
        # The last two: the token names an algorithm that is not for this kind of key.
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise AuthenticationError(_refusal(error)) from None

    def _key(self, name: str | None) -> jwt.PyJWK:
        if self._stale() or self._find_key(name) is None:
            self._refresh()
        if self._stale():
            raise UnavailableError("the identity provider's keys cannot be had for now; try again")
        if (key := self._find_key(name)) is None:
            raise AuthenticationError("the token is signed with no key of the identity provider")
        return key

    def _stale(self) -> bool:
        return self._clock() - self._fetched > KEYS_SECONDS

    def _refresh(self) -> None:
        if not self._waiting.acquire(blocking=False):
            raise UnavailableError("the identity provider is slow to answer; try again")
        try:
            with self._lock:
                if self._clock() - self._tried < RETRY_SECONDS:
                    return
                try:
                    self._keys, self._fetched = self._fetch(), self._clock()
                except PROVIDER_FAULTS as error:
                    log.warning("no keys came from %s: %s", self._settings.issuer, error)
                finally:
                    self._tried = self._clock()
        finally:
            self._waiting.release()

    def _find_key(self, name: str | None) -> jwt.PyJWK | None:
        keys = [key for key in self._keys if name is None or key.key_id == name]
        return keys[0] if len(keys) == 1 else None

    def _fetch(self) -> list[jwt.PyJWK]:
        listed = self.request("GET", str(self.discover()["jwks_uri"]))["keys"]
        if not isinstance(listed, list):
            raise ValueError("its `keys` are not a list")
        keys = jwt.PyJWKSet([key for key in listed if _may_sign_for(key, self._settings.issuer)]).keys
        return [key for key in keys if key.key_type != "oct" and key.public_key_use in (None, "sig")]

    def request(self, method: str, url: str, **options: Any) -> dict[str, Any]:
        body = bytearray()
        with httpx.stream(
            method, check_url(url), verify=self._tls, timeout=_TIMEOUT_SECONDS, **options
        ) as response:
            for piece in response.raise_for_status().iter_bytes():
                body += piece
                if len(body) > _MAX_BYTES:
                    raise ValueError("its answer is too large")
        if not isinstance(document := json.loads(body), dict):
            raise ValueError("its answer is not a JSON object")
        return document


def _may_sign_for(key: object, issuer: str) -> bool:
    """Entra ID also lists keys of other tenants. A key's `issuer` names its tenant, or `{tenantid}`."""
    if not isinstance(key, dict):
        return False
    its, ours = (
        urlsplit(str(url)).path.lower().split("/")[1:2] for url in (key.get("issuer", issuer), issuer)
    )
    return its in (ours, ["{tenantid}"])


def _refusal(error: Exception) -> str:
    """Never the library's own words, which may quote the token."""
    if isinstance(error, jwt.InvalidIssuerError):
        return (
            "the token's issuer is not `oidc.issuer`; with Entra ID, check the tenant, "
            "and the API's `requestedAccessTokenVersion`"
        )
    if isinstance(error, jwt.InvalidAudienceError):
        return "the token's audience is not in `oidc.audience`; ask for a token for this service"
    if isinstance(error, jwt.MissingRequiredClaimError):
        return f"the token has no `{error.claim}` claim; have the identity provider add it"
    return f"the token is refused ({type(error).__name__}); sign in again"
