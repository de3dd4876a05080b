"""The HTTP client for a server of the site's own, which is sent readers' questions."""

import os
import ssl

import httpx

from reticent.errors import InputError
from reticent.settings.service import SiteServer


def connect(settings: SiteServer, what: str) -> httpx.Client:
    """It uses no proxy and follows no redirect. `what` names the server in an error."""
    headers = {}
    if name := settings.api_key_env:
        key = os.environ.get(name, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(f"set the environment variable {name} to the key of {what}")
        headers["Authorization"] = f"Bearer {key}"
    try:
        tls = ssl.create_default_context(cafile=settings.ca)
    except OSError:
        raise InputError(f"{settings.ca} holds no certificate that can be read; check `ca`") from None
    # A server may close an idle connection just as it is used again, and a POST is not retried.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.Client(
        base_url=settings.url,
        headers=headers,
        verify=tls,
        timeout=settings.timeout,
        limits=limits,
        trust_env=False,
    )
