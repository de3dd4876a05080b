"""Follows the withdrawals that the aggregator relays, for a silo or an expert service."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from reticent.errors import ProtocolError, ReticentError
from reticent.federation.link import aggregator_client
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential
from reticent.identity.statements import LastingSigners, sign, verify
from reticent.monitoring.logs import log_fault
from reticent.settings.service import Host
from reticent.v1.aggregator_pb2 import ListWithdrawalsRequest, PostWithdrawalRequest
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceStub
from reticent.v1.statement_pb2 import Signed, Statement

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
_TIMEOUT = 20.0


class WithdrawalFeed:
    """The genuine withdrawals that name this institution. Whether an author contributed is not checked."""

    def __init__(self, host: Host, credential: Credential) -> None:
        self._client = aggregator_client(host, credential, AggregatorServiceStub)
        self._credential = credential
        self._request = ListWithdrawalsRequest()
        self._relayed: dict[tuple[str, str], Signed] = {}  # by job and author

    def fetch(self) -> None:
        while True:
            with self._client.stub() as stub:
                page = stub.ListWithdrawals(self._request, timeout=_TIMEOUT)
            if page.epoch != self._request.epoch:
                self._relayed = {}
            self._request = ListWithdrawalsRequest(epoch=page.epoch, after=page.last)
            if not page.statements:
                return
            for signed in page.statements:
                with suppress(ProtocolError):
                    said = verify(LastingSigners(self._credential.trust), signed)
                    if said.HasField("withdrawal") and JOB_ID.fullmatch(said.job):
                        self._relayed[said.job, said.author] = signed

    def statements(self) -> list[Statement]:
        return [Statement.FromString(signed.body) for signed in list(self._relayed.values())]

    def send(self, statement: Statement) -> None:
        """Unless the aggregator has it, under a certificate that others will still believe."""
        if signed := self._relayed.get((statement.job, self._credential.principal.institution)):
            with suppress(ProtocolError):
                verify(LastingSigners(self._credential.trust), signed)
                return
        with self._client.stub() as stub:
            request = PostWithdrawalRequest(statement=sign(self._credential, statement))
            stub.PostWithdrawal(request, timeout=_TIMEOUT)


def repeat_until(stop: threading.Event, work: Callable[[], None]) -> None:
    """Runs on a thread of its own, and logs each new fault once."""
    complaint = ""
    while not stop.is_set():
        try:
            work()
            complaint = ""
        except ReticentError as error:
            if str(error) != complaint:
                log.warning("withdrawals are not exchanged for now: %s", complaint := str(error))
        except Exception as error:
            log_fault(log, error)
            stop.wait(10 * POLL_SECONDS)
        stop.wait(POLL_SECONDS)
