"""What every job at a running silo shares."""

from dataclasses import dataclass

from reticent.errors import InputError, UnavailableError
from reticent.federation.link import Link
from reticent.identity import Credential
from reticent.monitoring.actions import Detail
from reticent.recovery.witness import Witness
from reticent.settings.policy import SitePolicy
from reticent.storage.database import Database
from reticent_silo.auditor_client import AuditorClient
from reticent_silo.stores import SiloStores


@dataclass(frozen=True)
class Silo:
    """Its state, its credential, and its links to the aggregator and the auditor."""

    stores: SiloStores
    credential: Credential
    journal: Database
    link: Link
    auditor: AuditorClient
    witness: Witness

    @property
    def name(self) -> str:
        return self.stores.name

    def try_record(self, action: str, **details: Detail) -> None:
        self.stores.actions.try_record(self.credential.principal, action, **details)

    def present_policy(self) -> SitePolicy:
        """For a job that is under way, which a typo in the file should hold up and not end."""
        try:
            return self.stores.policy()
        except InputError as error:
            raise UnavailableError(str(error)) from None
