"""`--out`: a folder that holds one run, which is resumed and never overwritten."""

import hashlib
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reticent.errors import InputError
from reticent.report import Report, read_report
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Deadlines, Job
from reticent.settings.policy import DataPolicy, Dataset, SitePolicy
from reticent.settings.training import SHORT_LENGTH, Training
from reticent.storage.documents import VersionedJson
from reticent.storage.files import private_folder
from reticent.storage.state_folder import exclusive_lock


class RunIdentity(VersionedJson):
    """run.json: which run a folder holds."""

    format: int = 3
    id: str
    fingerprint: str  # of the job, the policy, the records, and where the indexes and the ledger lie


class LocalRun:
    """`work` holds copies of the records and unreleased weights, and lasts only until the run ends."""

    def __init__(self, out: Path) -> None:
        self.out = out.absolute()
        self.work = self.out / ".reticent"
        self.logs = self.out / "logs"
        self._identity = self.out / "run.json"

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._refuse_foreign_files()
        new = not self.out.exists()
        self.out.mkdir(parents=True, exist_ok=True)
        with exclusive_lock(self.work):
            try:
                yield
            finally:
                shutil.rmtree(self.work / "incoming", ignore_errors=True)
                if not self._identity.exists() or (self.out / "report.json").exists():
                    shutil.rmtree(self.work)
                if new:
                    with suppress(OSError):
                        self.out.rmdir()

    def incoming(self, silo: str) -> Path:
        return private_folder(self.work / "incoming") / f"{silo}.jsonl"

    def records(self, silo: str) -> Path:
        return self.work / "records" / f"{silo}.jsonl"

    def claim(
        self, command: str, job: Job, policy: SitePolicy, places: Iterable[Path | None], silos: Sequence[str]
    ) -> tuple[str, Job]:
        """Takes the incoming records as this run's. Returns its job id, and the job as this run has it."""
        identity = RunIdentity.read(self._identity)
        version = identity.format if identity else RunIdentity.model_fields["format"].default
        if version < 3 and job.training.max_length is None:
            job = job.with_training(max_length=SHORT_LENGTH)  # the default that the run began with
        fingerprint = hashlib.sha256(f"{command} {hashed_settings(job, policy, version)}".encode())
        for place in places:
            fingerprint.update(b"\0" + (bytes(place.resolve()) if place else b""))
        for silo in silos:
            with self.incoming(silo).open("rb") as file:
                fingerprint.update(silo.encode() + hashlib.file_digest(file, "sha256").digest())
        if identity is None:
            for path in self.work.iterdir():
                if path.is_dir() and path.name != "incoming":
                    shutil.rmtree(path)
            shutil.rmtree(self.logs, ignore_errors=True)
            identity = RunIdentity(id=secrets.token_hex(16), fingerprint=fingerprint.hexdigest())
            identity.write(self._identity, mode=0o644)
        elif identity.fingerprint != fingerprint.hexdigest():
            raise InputError(
                f"{self.out} holds a run of another job, policy, data or --state; name another folder with "
                "--out"
            )
        private_folder(self.work / "records")
        for silo in silos:
            self.incoming(silo).replace(self.records(silo))
        # A run of format 1 began with one audit and the full rate. A waiver has no audit to fall back from.
        falls_back = job.fall_back and version > 1 and policy.audit.enforce
        training = job.training if version > 1 else job.training.model_copy(update={"full_rate_records": 0})
        return identity.id, job.model_copy(update={"fall_back": falls_back, "training": training})

    def job_id(self) -> str | None:
        identity = RunIdentity.read(self._identity)
        return identity.id if identity else None

    def finished(self) -> Report | None:
        return read_report(self.out) if (self.out / "report.json").exists() else None

    def abandon(self) -> None:
        """For a job that ended with nothing to resume. The folder may then take another run."""
        if self.logs.exists():
            (self.logs / ".reticent").touch()
        self._identity.unlink()

    def _refuse_foreign_files(self) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{self.out} is a file; name a folder with --out")
        if not self.out.exists() or self._identity.exists():
            return
        ours = {self.work, self.logs} if (self.logs / ".reticent").exists() else {self.work}
        if set(self.out.iterdir()) - ours:
            raise InputError(
                f"{self.out} is not empty, and holds no run to resume; name another folder with --out"
            )


# Format 1 hashed every key that there was. These came later.
_ADDED: dict[type[BaseModel], tuple[str, ...]] = {
    Job: ("fall_back", "purpose", "parent"),
    Deadlines: ("approval",),
    Training: ("full_rate_records",),
    Dataset: ("identifiers", "sql", "where", "system", "prompt_template", "date_format"),
    DataPolicy: ("cap_repeats", "deidentify", "patterns", "ner_model", "day_first"),
    AuditPolicy: ("people",),
    SitePolicy: ("max_share", "submitters", "max_rounds", "max_epochs", "approval", "floor"),
}
_ON_BY_DEFAULT = ("fall_back", "full_rate_records", "cap_repeats")  # a run of format 1 has none of them
_CANARIES = 100  # the default of format 1


def hashed_settings(job: Job, policy: SitePolicy, version: int) -> str:
    if version == 1:
        job = job.with_training(max_length=job.training.max_length or SHORT_LENGTH)
    elif version == 2 and job.training.max_length == SHORT_LENGTH:
        job = job.with_training(max_length=None)
    return " ".join(hashed(settings, version) for settings in (job, policy))


def hashed(settings: BaseModel, version: int) -> str:
    """From format 2 on, a key that has its default is left out."""
    if version > 1:
        return settings.model_dump_json(exclude_defaults=True)
    for name, value in settings:
        if isinstance(value, AuditPolicy) and value.canaries is None:
            settings = settings.model_copy(update={name: value.model_copy(update={"canaries": _CANARIES})})
    return settings.model_dump_json(exclude=_added(settings))


def _added(value: object) -> dict[str, Any]:
    """A later key stays in if it was set, since that run is another."""
    if isinstance(value, dict):
        return {name: _added(inner) for name, inner in value.items()}
    if not isinstance(value, BaseModel):
        return {}
    fields = type(value).model_fields
    left_out = {
        name: True
        for name in _ADDED.get(type(value), ())
        if name in _ON_BY_DEFAULT or getattr(value, name) == fields[name].default
    }
    return {name: inner for name, own in value if (inner := _added(own))} | left_out
