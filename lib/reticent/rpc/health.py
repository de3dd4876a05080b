"""What a service says of itself in a health check, which changes nothing there and is not logged."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cryptography import x509
from grpc_health.v1 import health_pb2

from reticent.rpc.client import RpcClient
from reticent.rpc.transport import CERTIFICATE_KEY, TIME_KEY, VERSION_KEY


@dataclass(frozen=True)
class Health:
    """Each part is None if the service does not tell it, as one of an earlier version does not."""

    version: str | None
    ahead: float | None  # the seconds by which this machine's clock is ahead of the service's
    certificate: x509.Certificate | None


def check_health(client: RpcClient[Any], seconds: float) -> Health:
    """`client` has a `HealthStub`."""
    with client.stub() as stub:
        sent = time.time()
        _, call = stub.Check.with_call(health_pb2.HealthCheckRequest(), timeout=seconds)
        midway = (sent + time.time()) / 2
    claims, ahead, certificate = dict(call.trailing_metadata()), None, None
    with suppress(KeyError, ValueError):
        certificate = x509.load_pem_x509_certificate(claims[CERTIFICATE_KEY])
        if math.isfinite(theirs := float(claims[TIME_KEY])):
            ahead = midway - theirs
    return Health(claims[VERSION_KEY][:64] if VERSION_KEY in claims else None, ahead, certificate)
