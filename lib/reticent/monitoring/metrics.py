"""Serves /metrics and /healthz over plain HTTP, for the institution's own Prometheus and orchestrator.

A label's values come from the code or from the operator's own files, never from a caller or a record.
"""

import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import Gauge, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.metrics import MetricWrapperBase

from reticent.errors import InputError

Metric = TypeVar("Metric", bound=MetricWrapperBase)

LONG_SECONDS = [4.0**n for n in range(9)]  # buckets, from a second to 18 hours
CALL_SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120]


def init_labels(metric: Metric, values: Iterable[str]) -> Metric:
    """Makes each series now: `increase()` cannot see the event that creates one."""
    for value in values:
        metric.labels(value)
    return metric


def set_one(gauge: Gauge, values: Iterable[str], chosen: str) -> None:
    """Sets the series `chosen` to 1, and the other series to 0."""
    for value in values:
        gauge.labels(value).set(value == chosen)


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, *_: object) -> None:
        pass


def _app(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
    if request["PATH_INFO"] != "/healthz":
        return list(make_wsgi_app()(request, respond))
    respond("200 OK", [("Content-Type", "text/plain")])
    return [b"ok\n"]


@contextmanager
def serving_metrics(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    host, _, port = address.rpartition(":")

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up is no reason for a traceback among the JSON lines."""

    try:
        server = make_server(host.strip("[]"), int(port), _app, Server, _QuietHandler)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {address}: {error.strerror}; change `metrics` in the config"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
