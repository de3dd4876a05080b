"""Signing in at the institution's identity provider: OpenID Connect's code flow, with PKCE and a nonce."""

import base64
import hashlib
import hmac
import logging
import os
import secrets
from urllib.parse import quote

import httpx

from reticent.errors import AuthenticationError, InputError, UnavailableError
from reticent.serving.oidc import PROVIDER_FAULTS, OidcVerifier
from reticent.settings.service import ConsoleOidc, check_url

log = logging.getLogger(__name__)

CALLBACK = "/sign-in/callback"


class Provider:
    """The browser keeps one random value for a sign-in, from which its state, nonce and verifier follow."""

    def __init__(self, settings: ConsoleOidc, verifier: OidcVerifier) -> None:
        self._client, self._verifier = settings.audience, verifier
        self._callback = settings.url.rstrip("/") + CALLBACK
        self._secret = settings.client_secret_env and os.environ.get(settings.client_secret_env)
        if settings.client_secret_env and not self._secret:
            raise InputError(
                f"`console.oidc.client_secret_env` names {settings.client_secret_env}, which is not set"
            )
        self._key = secrets.token_bytes(32)

    def begin(self) -> tuple[str, str]:
        """The value for the browser to keep, and where to send it."""
        attempt = secrets.token_urlsafe(32)
        challenge = hashlib.sha256(self._derived("verifier", attempt).encode()).digest()
        asked = {
            "response_type": "code",
            "client_id": self._client,
            "redirect_uri": self._callback,
            "scope": "openid profile",
            "state": self._derived("state", attempt),
            "nonce": self._derived("nonce", attempt),
            "code_challenge": base64.urlsafe_b64encode(challenge).rstrip(b"=").decode(),
            "code_challenge_method": "S256",
        }
        try:
            endpoint = httpx.URL(check_url(str(self._verifier.discover()["authorization_endpoint"])))
        except PROVIDER_FAULTS as error:
            raise _unavailable(error) from None
        return attempt, str(endpoint.copy_merge_params(asked))

    def finish(self, attempt: str, state: str, code: str) -> str:
        """Returns the verified ID token."""
        if not (
            attempt and code and hmac.compare_digest(state.encode(), self._derived("state", attempt).encode())
        ):
            raise AuthenticationError(
                "the sign-in was not finished, or did not begin in this browser; try again"
            )
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "client_id": self._client,
            "redirect_uri": self._callback,
            "code_verifier": self._derived("verifier", attempt),
        }
        auth = (quote(self._client, safe=""), quote(self._secret, safe="")) if self._secret else None
        try:
            endpoint = str(self._verifier.discover()["token_endpoint"])
            token = str(self._verifier.request("POST", endpoint, data=form, auth=auth)["id_token"])
        except PROVIDER_FAULTS as error:
            raise _unavailable(error) from None
        if self._verifier.claims(token).get("nonce") != self._derived("nonce", attempt):
            raise AuthenticationError("the identity provider answered another sign-in; try again")
        return token

    def _derived(self, purpose: str, attempt: str) -> str:
        return hmac.digest(self._key, f"{purpose} {attempt}".encode(), "sha256").hex()


def _unavailable(error: Exception) -> UnavailableError:
    log.warning("a sign-in at the identity provider failed: %s", error)
    return UnavailableError("the identity provider did not sign you in; the silo's log says why")
