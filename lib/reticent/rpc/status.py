"""The one table between Reticent's errors and gRPC's statuses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import grpc

from reticent.errors import (
    InputError,
    NotFoundError,
    PolicyError,
    ProtocolError,
    RateError,
    ReticentError,
    RunError,
    StaleError,
    UnavailableError,
)

_Code = grpc.StatusCode

RETRY_KEY = "retry-after"  # trails a refusal for rate, and tells it from gRPC's own for size

# The more specific error comes first.
_STATUSES: dict[type[ReticentError], grpc.StatusCode] = {
    PolicyError: _Code.PERMISSION_DENIED,
    NotFoundError: _Code.NOT_FOUND,
    InputError: _Code.INVALID_ARGUMENT,
    StaleError: _Code.ABORTED,
    ProtocolError: _Code.FAILED_PRECONDITION,
    RateError: _Code.RESOURCE_EXHAUSTED,
    UnavailableError: _Code.UNAVAILABLE,
    ReticentError: _Code.UNKNOWN,
}
_ERRORS = {code: kind for kind, code in _STATUSES.items()} | {
    _Code.UNKNOWN: RunError,
    _Code.UNIMPLEMENTED: RunError,
    _Code.RESOURCE_EXHAUSTED: ProtocolError,
}


def status_of(error: ReticentError) -> grpc.StatusCode:
    return next(code for kind, code in _STATUSES.items() if isinstance(error, kind))


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Raises a failed call's own error. Any other status is the link's doing, and may pass."""
    try:
        yield
    except grpc.RpcError as error:
        kind = _ERRORS.get(error.code(), UnavailableError)
        details = error.details() or error.code().name
        if error.code() == _Code.RESOURCE_EXHAUSTED:
            trailers = dict(cast(Iterable[tuple[str, str]], error.trailing_metadata() or ()))
            if (seconds := trailers.get(RETRY_KEY, "")).isdecimal():
                raise RateError(details, int(seconds)) from None
        raise kind(f"{peer} is unavailable: {details}" if kind is UnavailableError else details) from None
