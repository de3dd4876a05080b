"""The experts that the service holds: what may be published, and what lasts across a restart.

experts.json            the running and the withdrawn experts; replacing this file is what publishes one
runs/ID/                an expert's three files
attachments/DIGEST/     the encoder and decoder of the schema with this digest
"""

import logging
import secrets
import shutil
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cryptography import x509
from prometheus_client import Gauge
from pydantic import BaseModel

from reticent.errors import InputError, LimitError, NotFoundError, PolicyError, ReticentError
from reticent.experts.answers import Provenance
from reticent.experts.attachment import Attachment, attach
from reticent.experts.llm import FrozenLlm
from reticent.experts.released import open_to_publish
from reticent.experts.router import ExpertRouter, LoadedExpert
from reticent.identity import Credential, Principal
from reticent.identity.pem import PEM
from reticent.identity.trust import check_signer
from reticent.monitoring.logs import log_fault
from reticent.progress import Progress, silent
from reticent.release.evidence import claimed_release
from reticent.settings.base import LOCAL
from reticent.settings.schema import Schema
from reticent.settings.service import ExpertConfig
from reticent.storage.documents import VersionedJson
from reticent.storage.files import private_folder, sync, write_atomic
from reticent.tables.expert import CARD, WEIGHTS, Expert
from reticent.v1.expert_pb2 import PublishRequest
from reticent_expert.answering import ROUTED

log = logging.getLogger(__name__)
EXPERTS = Gauge("reticent_experts", "Experts that are answering")


class StoredExpert(BaseModel):
    """Where a published expert's files lie, who published it, and who may change it."""

    run: str
    publisher: str
    owners: tuple[str, ...]  # who may replace or withdraw it
    schema_digest: str
    model_digest: str
    certificate: str  # the publishing silo's, in PEM


class ExpertListing(VersionedJson):
    """experts.json: the published experts by name, and the withdrawn ones by digest."""

    format: int = 3
    experts: dict[str, StoredExpert] = {}  # noqa: RUF012
    withdrawn: dict[str, str] = {}  # noqa: RUF012  # by whom, for each model's digest


class ExpertStore:
    """Checks and keeps published experts, and has the router serve those whose evidence holds."""

    def __init__(self, config: ExpertConfig, credential: Credential, router: ExpertRouter) -> None:
        self._config, self._trust, self._router = config, credential.trust, router
        self._host = credential.principal.institution
        self._path = config.state / "experts.json"
        self._runs = private_folder(config.state / "runs")
        self._attachments = private_folder(config.state / "attachments")
        listing = ExpertListing.read(self._path) or ExpertListing()
        self._entries, self._withdrawn = listing.experts, listing.withdrawn
        self._lock = threading.Lock()  # for a change of the running experts, which is quick
        self._attaching = threading.Lock()
        self._relayed: set[tuple[str, str]] = set()  # the withdrawals that the aggregator has told of
        for folder in set(self._runs.iterdir()) - {self._runs / one.run for one in self._entries.values()}:
            shutil.rmtree(folder)
        EXPERTS.set_function(lambda: len(router.experts))
        self.review(may_attach=True)

    def publish(
        self, request: PublishRequest, certificate: x509.Certificate, progress: Progress
    ) -> Provenance:
        """Nothing that is running changes until all is checked and on the disk."""
        run, publisher = self._runs / secrets.token_hex(16), Principal.claimed_by(certificate).institution
        try:
            write_atomic(private_folder(run / "model") / CARD, request.card)
            write_atomic(run / "model" / WEIGHTS, request.weights)
            write_atomic(run / "verdicts.json", request.evidence)
            sync(self._runs)
            expert, provenance = self._open(run, certificate)
            entry = StoredExpert(
                run=run.name,
                publisher=publisher,
                owners=provenance.contributors,
                schema_digest=expert.schema.digest,
                model_digest=provenance.model_digest,
                certificate=certificate.public_bytes(PEM).decode(),
            )
            self._admit(provenance.name, entry)
            loaded = LoadedExpert(expert, self._attachment(expert.schema, progress), provenance)
            with self._lock:
                # Attaching takes minutes, in which anyone may be revoked.
                self._trust.identify(certificate)
                self._open(run, certificate)
                self._admit(provenance.name, entry)
                withdrawn = {key: who for key, who in self._withdrawn.items() if key != entry.model_digest}
                self._commit({**self._entries, provenance.name: entry}, {provenance.name: loaded}, withdrawn)
        except ReticentError as error:
            error.args = (str(error).replace(str(run), "the expert"),)
            raise
        finally:
            if all(one.run != run.name for one in self._entries.values()):
                shutil.rmtree(run, ignore_errors=True)
        log.info("%s published %s, %s", publisher, provenance.name, provenance.model_digest)
        return provenance

    def withdraw(self, name: str, institution: str, only: StoredExpert | None = None) -> None:
        with self._lock:
            if name not in self._entries or only not in (None, self._entries[name]):
                raise NotFoundError("no such expert; see `reticent expert list`")
            # The host may always stop serving something.
            if institution not in (*self._entries[name].owners, self._host):
                raise PolicyError(f"only a contributor to {name}, or the service's host, may withdraw it")
            others = {key: entry for key, entry in self._entries.items() if key != name}
            self._commit(others, {}, self._withdrawn | {self._entries[name].model_digest: institution})
        log.info("%s withdrew %s", institution, name)

    def obey(self, withdrawals: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """Takes each job and who withdrew it. Returns each expert that this takes out, and by whom."""
        self._relayed, taken = set(withdrawals), []
        for name, entry in self._entries.items() if self._relayed else ():
            with suppress(InputError):  # it is being replaced, or is not served anyway
                if (author := self._withdrawn_by(entry)) is not None:
                    self.withdraw(name, author, entry)
                    taken.append((name, author))
        return taken

    def _withdrawn_by(self, entry: StoredExpert) -> str | None:
        job, _ = claimed_release(self._runs / entry.run)
        return next((owner for owner in entry.owners if (job, owner) in self._relayed), None)

    def review(self, *, may_attach: bool = False) -> None:
        """Serves just the experts whose evidence holds now: a root may be dropped, or an auditor revoked.

        While the service answers it must not attach, or other experts' revocations would wait for that.
        """
        for name, entry in self._entries.items():
            try:
                certificate = x509.load_pem_x509_certificate(entry.certificate.encode())
                expert, provenance = self._open(self._runs / entry.run, certificate)
                if (loaded := self._router.experts.get(name)) is None:
                    get_attachment = (
                        partial(self._attachment, progress=silent) if may_attach else self._read_attachment
                    )
                    loaded = LoadedExpert(expert, get_attachment(expert.schema), provenance)
            except ReticentError as error:
                log.warning("the expert %s is not served: %s", name, error)
                loaded = None
            except Exception as error:  # such as its files going, as it is replaced; the others still answer
                log.warning("the expert %s is not served: %s", name, log_fault(log, error))
                loaded = None
            with self._lock:
                if self._entries.get(name) == entry:
                    others = {key: one for key, one in self._router.experts.items() if key != name}
                    self._router.experts = others | ({name: loaded} if loaded else {})

    def _open(self, run: Path, certificate: x509.Certificate) -> tuple[Expert, Provenance]:
        publisher = Principal.claimed_by(certificate).institution
        check_signer(certificate, self._trust.root(publisher))
        if self._config.publishers is not None and publisher not in self._config.publishers:
            raise PolicyError(f"the service's `publishers` does not list {publisher}")
        expert, provenance = open_to_publish(run, self._trust, allow_unenforced=self._config.allow_unenforced)
        if provenance.contributors == (LOCAL,):
            if certificate.serial_number in self._trust.revoked(publisher):
                raise PolicyError(f"the certificate that {publisher} published it with was revoked")
            return expert, replace(provenance, contributors=(publisher,))
        if publisher not in provenance.contributors:
            raise PolicyError(f"{publisher} did not contribute to this expert, and may not publish it")
        return expert, provenance

    def _admit(self, name: str, entry: StoredExpert) -> None:
        if name == ROUTED:
            raise InputError(f"the name {ROUTED} stands for all the experts; give the schema another name")
        if (author := self._withdrawn_by(entry)) is not None:
            raise PolicyError(f"{author} withdrew this expert's release; train it again")
        if (withdrawer := self._withdrawn.get(entry.model_digest, entry.publisher)) != entry.publisher:
            raise PolicyError(f"{withdrawer} withdrew this expert, and nobody else may publish it again")
        if (running := self._entries.get(name)) is None:
            if len(self._entries) >= self._config.max_experts:
                raise LimitError("the service holds its `max_experts` already; withdraw one first")
        elif entry.publisher not in running.owners:
            raise PolicyError(f"the name {name} belongs to others' expert; give the schema another name")
        elif absent := set(running.owners) - set(entry.owners):
            raise PolicyError(
                f"{', '.join(sorted(absent))} contributed to the running expert {name}, and not to this one; "
                "give the schema another name"
            )
        elif entry.schema_digest != running.schema_digest:
            raise InputError(
                f"the schema does not match that of the running expert {name}; use that schema, give this "
                "one another name, or first run `reticent expert withdraw`"
            )

    def _attachment(self, schema: Schema, progress: Progress) -> Attachment:
        loaded = self._router.experts.get(schema.name)
        if loaded and loaded.expert.schema.digest == schema.digest:
            return loaded.attachment
        config, llm, embedder = self._config, self._router.llm, self._router.embedder
        with self._attaching:
            try:
                return self._read_attachment(schema)
            except InputError:  # there is none yet, or the config names another LLM now
                log.info("attaching the schema %s", schema.name)
            writer = FrozenLlm(config.writer) if config.writer else None
            attachment = attach(
                schema,
                llm,
                embedder,
                layer=config.layer,
                writer=writer,
                steps=config.steps,
                progress=progress,
            )
            attachment.write(self._attachments / schema.digest, llm, embedder)
            return attachment

    def _read_attachment(self, schema: Schema) -> Attachment:
        folder = self._attachments / schema.digest
        return Attachment.read(folder, schema, self._router.llm, self._router.embedder)

    def _commit(
        self, entries: dict[str, StoredExpert], new: dict[str, LoadedExpert], withdrawn: dict[str, str]
    ) -> None:
        ExpertListing(experts=entries, withdrawn=withdrawn).write(self._path)
        before, self._entries, self._withdrawn = self._entries, entries, withdrawn
        kept = {name: loaded for name, loaded in self._router.experts.items() if name in entries}
        self._router.experts = kept | new
        for name, old in before.items():
            if entries.get(name) != old:
                shutil.rmtree(self._runs / old.run, ignore_errors=True)
            if name not in entries:
                shutil.rmtree(self._attachments / old.schema_digest, ignore_errors=True)
