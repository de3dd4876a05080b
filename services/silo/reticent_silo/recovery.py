"""What a silo's auditor keeps a copy of: the ledger, the sums disclosed, withdrawals and the forgotten."""

from pathlib import Path

from reticent.federation.journal import MIGRATIONS, Disclosure, DisclosureStore, Journal, Weights
from reticent.identity import Credential
from reticent.recovery.witness import Witness
from reticent.settings.service import SiloConfig
from reticent.storage.database import Database
from reticent_silo.forgetting import WitnessedForgetting
from reticent_silo.stores import SiloStores
from reticent_silo.withdrawals import WitnessedWithdrawals


def open_journal(config: SiloConfig) -> Database:
    return Database(config.state / "journal.sqlite", MIGRATIONS)


def open_witness(config: SiloConfig, credential: Credential) -> Witness:
    silo = SiloStores(config)
    stores = (
        silo.site.ledger,
        DisclosureStore(open_journal(config)),
        WitnessedWithdrawals(silo.runs),
        WitnessedForgetting(silo),
    )
    automatic = config.reconcile == "automatic"
    return Witness(config.auditor, credential, stores, (config.state, silo.site.folder), automatic=automatic)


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
