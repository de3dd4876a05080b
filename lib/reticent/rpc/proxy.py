"""Which calls go through a proxy: only those to the consortium's host, and never to a place nearby."""

import ipaddress
import os
from contextlib import suppress

from reticent.settings.service import is_loopback

_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")  # those that gRPC reads, in its order
_IN_CLUSTER = (".svc", ".cluster.local")


def proxy_for(address: str) -> str | None:
    """The environment's proxy, for an address of the host. gRPC itself applies `no_proxy`."""
    name = address.rpartition(":")[0].strip("[]").rstrip(".").lower()
    if name == "localhost" or is_loopback(name) or name.endswith(_IN_CLUSTER):
        return None
    proxy = next(filter(None, map(os.environ.get, _VARIABLES)), None)
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def is_exempt(address: str) -> bool:
    """Whether `no_proxy` makes gRPC dial this address itself. It lists ends of names, and networks."""
    name = address.rpartition(":")[0].strip("[]").lower()
    listed = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    for entry in filter(None, (one.strip().lower() for one in listed.split(","))):
        with suppress(ValueError):
            if name.endswith(entry) or ipaddress.ip_address(name) in ipaddress.ip_network(
                entry, strict=False
            ):
                return True
    return False
