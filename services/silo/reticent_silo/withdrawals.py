"""A silo's withdrawals: it tells the other contributors of its own, and obeys theirs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from reticent.errors import ProtocolError, RunError, WithheldError
from reticent.federation.terms import JOB_ID
from reticent.federation.withdrawals import WithdrawalFeed
from reticent.identity import Credential, Principal, Role
from reticent.normalization import normalise
from reticent.release import withdrawal
from reticent.release.evidence import WITHDRAWN, claimed_release, failed_later
from reticent.report.model import Withdrawal
from reticent.storage.database import Fact
from reticent.storage.files import private_folder, write_atomic
from reticent.v1 import statement_pb2 as wire
from reticent_silo.stores import SiloStores

log = logging.getLogger(__name__)


class WithdrawalExchange:
    """Brings the runs' folders and the aggregator's list into step, whichever was restored or down."""

    def __init__(self, stores: SiloStores, credential: Credential) -> None:
        self._stores, self._feed = stores, WithdrawalFeed(stores.config.host, credential)

    def exchange(self) -> None:
        try:
            self._feed.fetch()
        finally:  # one that came before its run had ended is obeyed while the aggregator is away too
            for statement in self._feed.statements():
                self._obey(statement)
        for job, own in _withdrawals(self._stores.runs):
            if own.institution == self._stores.name:
                said = wire.Withdrawal(
                    reason=own.reason, recipients=self._recipients(job), unix_time=int(own.time.timestamp())
                )
                self._feed.send(wire.Statement(job=job, withdrawal=said))

    def _obey(self, statement: wire.Statement) -> None:
        run, author = self._stores.runs / statement.job, statement.author
        with suppress(RunError, WithheldError):  # damaged evidence releases nothing, and the rest must go on
            if not (run / "verdicts.json").exists() or author in {
                one.institution for one in withdrawal.withdrawals_of(run)
            }:
                return
            if author in claimed_release(run)[1].contributors:
                reason = "".join(filter(str.isprintable, normalise(statement.withdrawal.reason)))
                now = datetime.now(UTC).timestamp()
                time = datetime.fromtimestamp(min(max(statement.withdrawal.unix_time, 0), now), UTC)
                told = Withdrawal(institution=author, time=time, reason=reason[: withdrawal.MAX_REASON])
                withdrawal.withdraw(run, told)
                log.warning("job %s: %s withdrew its model", statement.job, author)
                self._stores.actions.try_record(
                    Principal(author, Role.SILO), "withdrew", job=statement.job, reason=told.reason
                )

    def _recipients(self, job: str) -> list[str]:
        if stored := self._stores.jobs.find(job):
            return list(stored.invitation.invited)
        return self._stores.trust.institutions()  # a restore has lost who took part


class WitnessedWithdrawals:
    """The jobs whose model failed a later audit or was withdrawn, as facts for the auditor to keep."""

    def __init__(self, runs: Path) -> None:
        self._runs = runs

    def facts(self) -> Iterator[Fact]:
        for run in sorted(audits.parent for audits in self._runs.glob("*/audits")):
            if JOB_ID.fullmatch(run.name) and failed_later(run):
                yield "withdrawn", run.name
        for job, one in _withdrawals(self._runs):
            yield "withdrawal", job, one.institution

    def adopt(self, facts: Sequence[Fact]) -> None:
        """The mark is left even where the run is missing, since the silo may yet write it again."""
        for kind, job, *rest in (fact for fact in facts if fact[0] in ("withdrawn", "withdrawal")):
            if not JOB_ID.fullmatch(job):
                raise ProtocolError("the auditor's copy names a malformed job id")
            if kind == "withdrawn":
                private_folder((mark := self._runs / job / WITHDRAWN).parent)
                write_atomic(mark, b"")
            else:
                lost = Withdrawal(
                    institution=rest[0], time=datetime.now(UTC), reason="a restore has lost the reason"
                )
                withdrawal.withdraw(self._runs / job, lost)


def _withdrawals(runs: Path) -> Iterator[tuple[str, Withdrawal]]:
    for run in sorted(path.parent for path in runs.glob(f"*/{withdrawal.FILE}")):
        if JOB_ID.fullmatch(run.name):
            yield from ((run.name, one) for one in withdrawal.withdrawals_of(run))
