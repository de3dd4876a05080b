"""Relays withdrawals. Each is signed by a silo, and those who get one check it for themselves."""

import secrets
from pathlib import Path

from reticent.errors import LimitError, ProtocolError
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential
from reticent.identity.statements import verify
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import ListWithdrawalsRequest, ListWithdrawalsResponse
from reticent.v1.statement_pb2 import Signed

MAX_PER_MEMBER = 10_000
_MAX_BYTES = 16 << 10
_PAGE = 200

_MIGRATIONS = (
    (
        """CREATE TABLE withdrawals (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, author TEXT,
           recipients TEXT NOT NULL, signed BLOB NOT NULL, UNIQUE (author, job))""",
    ),
)


class WithdrawalStore:
    """Each member's withdrawal of each job. It needs no record of the job, which a restore may have lost."""

    def __init__(self, folder: Path, credential: Credential) -> None:
        self._database = Database(folder / "withdrawals.sqlite", _MIGRATIONS)
        self._trust, self._host = credential.trust, credential.principal.institution
        self._epoch = secrets.token_hex(16)

    def post(self, silo: str, signed: Signed) -> str:
        """Returns the job's id."""
        if signed.ByteSize() > _MAX_BYTES:
            raise ProtocolError(f"oversized statement: the limit is {_MAX_BYTES} bytes")
        statement = verify(self._trust, signed)
        if (
            statement.author != silo
            or not statement.HasField("withdrawal")
            or not JOB_ID.fullmatch(statement.job)
        ):
            raise ProtocolError(f"malformed statement: it is not {silo}'s own withdrawal of a job")
        recipients = f" {' '.join(statement.withdrawal.recipients)} "
        with self._database.transaction() as connection:
            others = "SELECT count(*) FROM withdrawals WHERE author = ? AND job != ?"
            if connection.execute(others, (silo, statement.job)).fetchone()[0] >= MAX_PER_MEMBER:
                raise LimitError(f"a member may withdraw {MAX_PER_MEMBER:,} jobs")
            connection.execute(
                "REPLACE INTO withdrawals VALUES (NULL, ?, ?, ?, ?)",
                (statement.job, silo, recipients, signed.SerializeToString()),
            )
        return statement.job

    def page(self, caller: str, request: ListWithdrawalsRequest) -> ListWithdrawalsResponse:
        after = min(request.after, 2**63 - 1) if request.epoch == self._epoch else 0
        rows = self._database.read(
            """SELECT number, signed FROM withdrawals WHERE number > ? AND (? OR instr(recipients, ?))
               ORDER BY number LIMIT ?""",
            after,
            caller == self._host,
            f" {caller} ",
            _PAGE,
        )
        return ListWithdrawalsResponse(
            statements=[Signed.FromString(signed) for _, signed in rows],
            epoch=self._epoch,
            last=rows[-1][0] if rows else after,
        )
