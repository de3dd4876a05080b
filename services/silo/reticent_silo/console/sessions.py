"""Who is using the console. A session only remembers a credential, which every request checks again."""

import hashlib
import hmac
import secrets
import threading
import time
from collections.abc import Callable

from reticent.identity import Caller

IDLE_SECONDS, LONGEST_SECONDS = 30 * 60, 12 * 3600
_MOST = 1000


class Sessions:
    """In memory, so a restart signs everyone out. A cookie is kept only as its hash."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._sessions: dict[
            bytes, tuple[str, float, float]
        ] = {}  # the credential, its start and its last use
        self._key = secrets.token_bytes(32)

    def begin(self, credential: str) -> str:
        """Takes an API key or a token that has been verified, and returns the cookie."""
        cookie, now = secrets.token_urlsafe(32), self._clock()
        with self._lock:
            if len(self._sessions) >= _MOST:
                del self._sessions[min(self._sessions, key=lambda one: self._sessions[one][2])]
            self._sessions[_hashed(cookie)] = credential, now, now
        return cookie

    def credential(self, cookie: str, *, in_use: bool) -> str | None:
        """A page that refreshes itself is not `in_use`, or an open window would never be signed out."""
        now = self._clock()
        with self._lock:
            if (found := self._sessions.pop(_hashed(cookie), None)) is None:
                return None
            credential, began, used = found
            if now - used > IDLE_SECONDS or now - began > LONGEST_SECONDS:
                return None
            self._sessions[_hashed(cookie)] = credential, began, now if in_use else used
        return credential

    def end(self, cookie: str) -> None:
        with self._lock:
            self._sessions.pop(_hashed(cookie), None)

    def csrf_token(self, caller: Caller, cookie: str) -> str:
        """A browser sends a cookie or a certificate to any site's form, but only these pages have this."""
        return hmac.digest(self._key, f"{caller.name}\n{cookie}".encode(), "sha256").hex()


def _hashed(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()
