"""What a silo's auditor keeps a copy of: the ledger, the sums disclosed, and the models withdrawn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from reticent.errors import ProtocolError, RunError
from reticent.federation.journal import MIGRATIONS, Disclosure, DisclosureStore, Journal, Weights
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential
from reticent.privacy.ledger import Ledger
from reticent.recovery.witness import Witness
from reticent.release.decision import is_veto
from reticent.release.evidence import WITHDRAWN, Evidence
from reticent.settings.service import SiloConfig
from reticent.storage.database import Database, Fact
from reticent.storage.files import private_folder, write_atomic
from reticent.v1.statement_pb2 import Signed, Statement


def open_journal(config: SiloConfig) -> Database:
    return Database(config.state / "journal.sqlite", MIGRATIONS)


def open_witness(config: SiloConfig, credential: Credential) -> Witness:
    site_state = config.site_state or config.state
    stores = Ledger(site_state), DisclosureStore(open_journal(config)), Withdrawals(config.state / "runs")
    automatic = config.reconcile == "automatic"
    return Witness(config.auditor, credential, stores, (config.state, site_state), automatic=automatic)


class WitnessedJournal(Journal):
    """Only an update that is kept here is encrypted, and only a sum that is disclosed here is decrypted."""

    def __init__(self, database: Database, job: str, folder: Path, witness: Witness) -> None:
        super().__init__(database, job, folder)
        self._witness = witness

    def keep_update(self, update: Weights) -> None:
        self._witness.confirm()  # its charge
        super().keep_update(update)

    def disclose(self, disclosure: Disclosure) -> None:
        super().disclose(disclosure)
        self._witness.confirm()
        super().disclose(disclosure)  # checks it against any that were put back meanwhile


class Withdrawals:
    """The jobs whose model failed a later audit."""

    def __init__(self, runs: Path) -> None:
        self._runs = runs

    def facts(self) -> Iterator[Fact]:
        for run in sorted(audits.parent for audits in self._runs.glob("*/audits")):
            if JOB_ID.fullmatch(run.name) and ((run / WITHDRAWN).exists() or _failed_later(run)):
                yield "withdrawn", run.name

    def adopt(self, facts: Sequence[Fact]) -> None:
        """The mark is left even where the run is missing, since the silo may yet write it again."""
        for job in (fact[1] for fact in facts if fact[0] == "withdrawn"):
            if not JOB_ID.fullmatch(job):
                raise ProtocolError("the auditor's copy names a malformed job id")
            private_folder((mark := self._runs / job / WITHDRAWN).parent)
            write_atomic(mark, b"")


def _failed_later(run: Path) -> bool:
    with suppress(RunError, DecodeError):  # damaged evidence releases nothing
        if evidence := Evidence.read(run / "verdicts.json"):
            bodies = (Signed.FromString(one).body for one in evidence.later)
            return any(is_veto(Statement.FromString(body).verdict) for body in bodies)
    return False
