"""Keeps, for the institution's silo and retriever, the facts that restoring their backups must not undo."""

from pathlib import Path

import grpc

from reticent.errors import StaleError
from reticent.identity import Role
from reticent.rpc.guard import MethodRule, principal_of
from reticent.storage.database import Database
from reticent.storage.state_folder import RESTORED, clear_mark
from reticent.v1.witness_pb2 import KeepRequest, KeepResponse, RecallRequest, RecallResponse
from reticent.v1.witness_pb2_grpc import WitnessServiceServicer

_PAGE_BYTES = 1 << 20
_PAGE_FACTS = 4096

_MIGRATIONS = (
    (
        "CREATE TABLE facts (role TEXT, number INTEGER, fact BLOB NOT NULL, PRIMARY KEY (role, number))",
        "CREATE TABLE complete (role TEXT PRIMARY KEY)",
    ),
)


def witness_rules(institution: str) -> dict[str, MethodRule]:
    roles = (Role.SILO, Role.RETRIEVER)
    rule = MethodRule(roles, institution, unlogged=roles)
    return {f"reticent.v1.WitnessService/{method}": rule for method in ("Keep", "Recall")}


class WitnessServicer(WitnessServiceServicer):
    """An append-only list of facts for each calling role, which the caller reads back after a restore."""

    def __init__(self, state: Path) -> None:
        self._database = Database(state / "witness.sqlite", _MIGRATIONS)
        if (state / RESTORED).exists():
            self._database.write("DELETE FROM complete")
            clear_mark(state / RESTORED)

    def Keep(self, request: KeepRequest, context: grpc.ServicerContext) -> KeepResponse:
        role = str(principal_of(context).role)
        with self._database.transaction() as connection:
            last = "SELECT coalesce(max(number), 0) FROM facts WHERE role = ?"
            if connection.execute(last, (role,)).fetchone()[0] != request.after:
                raise StaleError("the copy is not as long as the caller thinks")
            rows = [(role, number, fact) for number, fact in enumerate(request.facts, request.after + 1)]
            connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", rows)
            if request.complete:
                connection.execute("INSERT OR IGNORE INTO complete VALUES (?)", (role,))
        return KeepResponse()

    def Recall(self, request: RecallRequest, context: grpc.ServicerContext) -> RecallResponse:
        role, size = str(principal_of(context).role), 0
        page = RecallResponse(
            complete=bool(self._database.read("SELECT 1 FROM complete WHERE role = ?", role))
        )
        query = "SELECT fact FROM facts WHERE role = ? AND number > ? ORDER BY number LIMIT ?"
        for (fact,) in self._database.read(query, role, request.after, _PAGE_FACTS):
            page.facts.append(fact)
            if (size := size + len(fact)) > _PAGE_BYTES:
                break
        return page
