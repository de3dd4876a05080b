"""Finding and forgetting a person at a served site: in its silo's state, and in its retriever's index."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from reticent.errors import UnavailableError
from reticent.identity import Credential, Role
from reticent.privacy.forgotten import check_subject
from reticent.recovery.witness import Witness
from reticent.retrieval import recovery as retriever_recovery
from reticent.retrieval.documents import SubjectCounts
from reticent.retrieval.remote import RemoteIndex
from reticent.retrieval.store.database import is_index
from reticent.retrieval.store.logs import forgotten_in
from reticent.settings.loader import load_settings
from reticent.settings.retrieval import RetrieverConfig
from reticent.site import consent
from reticent.site.consent import (
    FolderIndex,
    ForgettingReceipt,
    Holdings,
    SubjectIndex,
    Unknown,
    UsedIndex,
    Uses,
)
from reticent.site.forgetting import delete_local_probes
from reticent.storage.state_folder import refuse_unreconciled
from reticent_silo.forgetting import delete_kept, delete_records, jobs_with_records
from reticent_silo.officer import Officer
from reticent_silo.stores import SiloStores

WAIT_SECONDS = 60.0  # for the silo to stop a job
_CALL_SECONDS = 60.0
_NO_RETRIEVER = "none was found on this machine; if the site has one, set `retriever` in the silo's config"


@dataclass(frozen=True)
class _ServedIndex:
    name: str
    client: RemoteIndex

    def counts_of(self, subject: str) -> SubjectCounts:
        return self.client.counts_of(subject)

    def forget(self, subject: str, author: str) -> int:
        return self.client.erase("subject", subject, forever=True).documents


def find(officer: Officer, subject: str) -> Uses:
    stores = _ready(officer, subject)
    stores.actions.record(officer.author, "looked for a person", durably=False)
    return consent.find_uses(stores.site, subject, _holdings(stores))


def forget(officer: Officer, subject: str, witness: Witness) -> ForgettingReceipt:
    """Safe to repeat. A job that holds their records is left, since it would go on training on them."""
    stores, author, id = _ready(officer, subject), officer.author, secrets.token_hex(16)
    signer, holdings, site = Credential(stores.config.pki, Role.SILO), _holdings(stores), stores.site
    retriever = _retriever_here(stores)
    stores.actions.record(author, "forgot a person", receipt=id)
    site.subjects.forget(subject)
    with consent.until_finished():
        copied = witness.try_confirm()
        probes = delete_kept(stores)
        for state in (site.folder, *([retriever.state] if retriever else ())):
            forgotten_in(state).add(subject)
        indexes = consent.erase_passages(subject, author, holdings.indexes)
        copied &= _erasures_are_copied(subject, holdings, indexes, retriever)
        _wait_for_jobs(stores)
        probes += delete_kept(stores)  # of a job that ended meanwhile
        probes += delete_local_probes(site)
        uses = consent.find_uses(site, subject, holdings)
    return consent.receipt_for(
        signer,
        uses,
        id=id,
        subject=subject,
        author=author,
        probes=probes,
        indexes=indexes,
        ended=uses.unfinished,
        copied=copied,
    )


def _erasures_are_copied(
    subject: str, holdings: Holdings, erased: Sequence[UsedIndex], retriever: RetrieverConfig | None
) -> bool:
    """Only a retriever's erasures have a copy at the auditor, and only if its config names one."""
    served = [one for one in holdings.indexes if isinstance(one, _ServedIndex)]
    copied = {one.name: one.counts_of(subject).witnessed for one in served}
    if retriever and retriever.auditor and is_index(retriever.index):
        witness = retriever_recovery.open_witness(retriever, Credential(retriever.pki, Role.RETRIEVER))
        copied[str(retriever.index.resolve())] = witness.try_confirm()
    return all(copied.values()) and all(one.index in copied for one in erased)


def _ready(officer: Officer, subject: str) -> SiloStores:
    check_subject(subject)
    refuse_unreconciled(officer.stores.config.state)
    return officer.stores


def _wait_for_jobs(stores: SiloStores) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        delete_records(stores, silo_is_idle=not stores.is_running())
        if not (jobs := jobs_with_records(stores)):
            return
        if time.monotonic() > deadline:
            raise UnavailableError(f"job {jobs[0]} may hold their records, and is busy preparing or stopping")
        time.sleep(0.2)


def _retriever_here(stores: SiloStores) -> RetrieverConfig | None:
    path = stores.config.pki.parent / "retriever.yaml"
    return load_settings(path, RetrieverConfig) if stores.config.retriever is None and path.exists() else None


def _holdings(stores: SiloStores) -> Holdings:
    config, retriever = stores.config, _retriever_here(stores)
    logged, unknown = consent.indexes_logged_in(stores.site.folder)
    served: list[SubjectIndex] = []
    if config.retriever is not None:
        client = RemoteIndex(config.retriever, Credential(config.pki, Role.SILO), _CALL_SECONDS)
        served.append(_ServedIndex(config.retriever, client))
    elif retriever and is_index(retriever.index):
        served.append(FolderIndex(retriever.index.resolve(), retriever.state))
    else:
        unknown.append(Unknown(name="a retriever", why=_NO_RETRIEVER))
    trained_on = (one.index.resolve() for one in stores.policy().datasets.values() if one.index)
    folders = [*logged, *(FolderIndex(folder) for folder in trained_on if is_index(folder))]
    unfinished = stores.jobs.unfinished()
    return Holdings(
        runs={run.name: run for run in stores.runs.glob("*")},
        unfinished=[unfinished.id] if unfinished else [],
        indexes=[*served, *(one for one in dict.fromkeys(folders) if one not in served)],
        unknown=unknown,
    )
