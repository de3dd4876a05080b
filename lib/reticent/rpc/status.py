"""The one table of how an error reaches a caller, over gRPC or HTTPS, and how it is counted."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import grpc
from prometheus_client import Counter

from reticent import errors
from reticent.monitoring.metrics import init_labels

_Code = grpc.StatusCode

RETRY_KEY = "retry-after"  # trailing metadata of a refusal for rate; gRPC's own refusal for size has none


class ErrorStatus(NamedTuple):
    """One kind of error, as each protocol and the metrics name it."""

    code: grpc.StatusCode
    http: int
    openai_type: str
    reason: str  # the label of `reticent_refusals`


# The more specific error comes first.
_STATUSES: dict[type[errors.ReticentError], ErrorStatus] = {
    errors.AuthenticationError: ErrorStatus(_Code.PERMISSION_DENIED, 401, "authentication_error", "identity"),
    errors.PolicyError: ErrorStatus(_Code.PERMISSION_DENIED, 403, "permission_error", "policy"),
    errors.NotFoundError: ErrorStatus(_Code.NOT_FOUND, 404, "not_found_error", "invalid"),
    errors.LimitError: ErrorStatus(_Code.INVALID_ARGUMENT, 413, "request_too_large", "invalid"),
    errors.CancelledError: ErrorStatus(_Code.CANCELLED, 499, "cancelled", "cancelled"),
    errors.InputError: ErrorStatus(_Code.INVALID_ARGUMENT, 400, "invalid_request_error", "invalid"),
    errors.StaleError: ErrorStatus(_Code.ABORTED, 500, "server_error", "late"),
    errors.ProtocolError: ErrorStatus(_Code.FAILED_PRECONDITION, 500, "server_error", "protocol"),
    errors.RateError: ErrorStatus(_Code.RESOURCE_EXHAUSTED, 429, "rate_limit_error", "rate"),
    errors.UnavailableError: ErrorStatus(_Code.UNAVAILABLE, 503, "unavailable_error", "unavailable"),
    errors.ReticentError: ErrorStatus(_Code.UNKNOWN, 500, "server_error", "fault"),
}
# Where errors share a code, a client raises the more general.
_ERRORS = {status.code: kind for kind, status in _STATUSES.items()} | {
    _Code.UNKNOWN: errors.RunError,
    _Code.UNIMPLEMENTED: errors.RunError,
    _Code.RESOURCE_EXHAUSTED: errors.ProtocolError,
}

# What gRPC says of a connection that failed, and what to tell the operator in its place.
_CONNECTION_FAULTS = {
    "certificate has expired": "its certificate has expired, so its operator must run `reticent pki renew`; "
    "if it has not, the clock here is fast",
    "certificate is not yet valid": "its certificate is not valid yet, so the clock here is slow or its "
    "own is fast; set the one that is wrong",
    "unable to get local issuer certificate": "the root that is pinned for it did not sign its certificate; "
    "check the address, and `reticent pki trust`",
    "Hostname Verification": "its certificate lacks the name that was asked for; check the address. "
    "For a `tls_name`, its operator must run `reticent pki renew aggregator --tls-name NAME`",
}

REFUSALS = Counter("reticent_refusals", "Calls refused, by reason", ["reason"])
init_labels(REFUSALS, (status.reason for status in _STATUSES.values()))


def status_of(error: errors.ReticentError) -> ErrorStatus:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Raises a failed call's own error. Any other status is a fault of the connection, and may pass."""
    try:
        yield
    except grpc.RpcError as error:
        details = error.details() or error.code().name
        if error.code() == _Code.RESOURCE_EXHAUSTED:
            trailers = dict(cast(Iterable[tuple[str, str]], error.trailing_metadata() or ()))
            if (seconds := trailers.get(RETRY_KEY, "")).isdecimal():
                raise errors.RateError(details, int(seconds)) from None
        if (kind := _ERRORS.get(error.code(), errors.UnavailableError)) is errors.UnavailableError:
            known = (cause for words, cause in _CONNECTION_FAULTS.items() if words in details)
            details = f"{peer} is unavailable: {next(known, details)}"
        raise kind(details) from None
