"""What can go wrong, by whose fault. A message names the cause and the fix, and never holds record text."""

from collections.abc import Iterator
from contextlib import contextmanager


class ReticentError(Exception):
    """A fault that is reported in one message, with no traceback."""

    exit_code = 1


class InputError(ReticentError):
    """The caller's mistake: a file, a setting or an argument."""

    exit_code = 2


class PolicyError(InputError):
    """A site's policy, or a caller's identity, forbids what was asked."""


class AuthenticationError(PolicyError):
    """The caller did not prove who it is."""


class LapsedCertificateError(PolicyError):
    """A genuine certificate has expired or was revoked, or by this machine's clock is not valid yet."""


class WithheldError(PolicyError):
    """A model lacks the evidence that its release needs."""

    exit_code = 3


class NotFoundError(InputError):
    """What the caller named is not there, or not for this caller."""


class LimitError(InputError):
    """A request is past a stated limit on its size."""


class CancelledError(InputError):
    """The caller hung up before its answer was ready."""


class RunError(ReticentError):
    """The work was well posed, and failed."""


class DivergenceError(RunError):
    """Training gave values that are not finite, or out of range."""


class MemoryShortError(RunError):
    """A device ran out of memory."""


class UnavailableError(RunError):
    """A service, a link or a disk is out of reach for now. The same call may be tried again."""


class DiskFullError(UnavailableError):
    """This machine's disk refuses a write."""


class LinkError(UnavailableError):
    """The aggregator is out of a silo's reach, or turns it away."""


class AuditorUnavailableError(UnavailableError):
    """A site's auditor is out of reach, or cannot work."""


class RateError(UnavailableError):
    """A caller is asking too often, and may ask again after `seconds`."""

    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message)
        self.seconds = seconds


class ProtocolError(ReticentError):
    """A peer sent something that the protocol forbids."""


class StaleError(ProtocolError):
    """A message that is late or replayed: its job, round, attempt or phase is over."""


class LapsedSignatureError(StaleError):
    """A statement's certificate does not hold here and now. Its author may sign it again."""


class SumCheckError(ProtocolError):
    """An encrypted sum is not that of the parties' updates. The adder changed it, or a party lied."""


@contextmanager
def consequence(outcome: str) -> Iterator[None]:
    """Adds to a fault that may pass, such as a full disk, what it means for the work in the block."""
    try:
        yield
    except UnavailableError as error:
        error.args = (f"{error}. {outcome}",)
        raise
