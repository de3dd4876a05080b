"""Serves /metrics over plain HTTP, for the institution's own Prometheus."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import start_http_server

from reticent.errors import InputError


@contextmanager
def serving_metrics(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    host, _, port = address.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"))
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {address}: {error.strerror}; change `metrics` in the config"
        ) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
