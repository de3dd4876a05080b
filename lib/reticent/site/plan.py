"""A site's preparation for one job. It is made once, so a restart trains on the same records and canaries."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from reticent.audit.gate import check_auditable
from reticent.audit.probes import Probes, make_probes
from reticent.errors import PolicyError
from reticent.identifiers import identify
from reticent.models.files import BaseIdentity
from reticent.models.manifest import ADAPTER_FORMAT
from reticent.privacy.accountant import calibrate
from reticent.privacy.forgotten import Forgotten
from reticent.privacy.mechanism import Mechanism
from reticent.records import Prepared, Record, prepare, read_records
from reticent.records.preparation import declared_size, fixed_holdout
from reticent.report.model import Ancestor
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.storage.documents import VersionedJson
from reticent.training.trainer import Trainer

log = logging.getLogger(__name__)


class Plan(VersionedJson):
    """plan.json. One of format 1 trains with no cap, as its job began, and its probes hold no people."""

    format: int = 3
    base: BaseIdentity
    probes: Probes
    declared_size: int
    mechanism: Mechanism | None
    long_records: Literal["split", "truncate"]
    adapter_format: int = 1
    cap_repeats: bool = False
    deidentified: bool = False
    identifiers: dict[str, int] | None = None  # of each kind, counted once in each record
    data_digest: str | None = None
    threshold: bytes = b""  # of the hold-out
    lineage: tuple[Ancestor, ...] = ()


@dataclass(frozen=True, repr=False)
class Inheritance:
    """What a job takes over from the release that it goes on from."""

    lineage: tuple[Ancestor, ...] = ()
    probes: dict[str, Probes] = field(default_factory=dict)  # of each ancestor that this site contributed to
    threshold: bytes = b""  # whom they held out must stay held out, or those probes would have no controls
    warnings: tuple[str, ...] = ()
    controls: Callable[[Prepared], Sequence[Record]] = lambda prepared: prepared.held_out


_NOBODY, _NOTHING = Forgotten(), Inheritance()


def make_plan(
    job: Job,
    trainer: Trainer[Any],
    policy: SitePolicy,
    dataset: Dataset,
    key: bytes,
    records: Path,
    forgotten: Forgotten = _NOBODY,
    inherited: Inheritance = _NOTHING,
) -> Plan:
    """Drops duplicates and holds out subjects into the folder `records`; last of all, draws the probes."""
    rows = 0
    identifiers: Counter[str] = Counter()
    digest = hashlib.sha256()

    def read() -> Iterator[Record]:
        for record in without_forgotten(read_records(dataset, job, lenient=True), forgotten):
            digest.update(json.dumps([record.id, record.subject, record.prompt, record.text]).encode())
            yield record

    def counted() -> Iterator[Record]:
        nonlocal rows
        for record in identify(read(), job.task, policy.data, key):
            rows += 1
            identifiers.update(identifier.kind for identifier in record.identifiers)
            yield record

    def public_size() -> int:
        """Under DP, once the records have been read."""
        return dataset.size or max(1, declared_size(rows))

    holdout = policy.audit.holdout
    near = job.defences.near_duplicates
    prepared = prepare(
        counted(),
        records,
        key=key,
        deduplicate=policy.data.deduplicate,
        holdout=(lambda: fixed_holdout(public_size())) if job.privacy and holdout is None else holdout,
        unit=job.privacy.unit if job.privacy else None,
        near_duplicates=near.threshold if near else None,
        validation=job.defences.early_stopping is not None,
        equal_by_chance=job.spec.is_tabular,
        least_threshold=inherited.threshold,
    )
    if identifiers and not policy.data.deidentify:
        log.warning("the records hold %d identifier(s); `data.deidentify` replaces them", identifiers.total())
    size, mechanism = dataset.size or declared_size(len(prepared.train) + len(prepared.held_out)), None
    if job.privacy:
        size, batch, epochs = public_size(), job.training.batch_size, job.training.epochs
        mechanism = calibrate(job.privacy, size=size, batch_size=batch, epochs=epochs, rounds=job.rounds)
        if dataset.size is None:
            log.warning("the site policy declares no `size`, so the count, rounded to %d, is public", size)
        if job.privacy.delta * size >= 1:
            log.warning("δ is not below 1/%d, so it would allow whole records to be revealed", size)
    controlled = replace(prepared, held_out=inherited.controls(prepared))
    try:
        probes = _draw_probes(job, trainer, policy, controlled, size)
    except PolicyError as error:
        if dataset.dealt or not job.labels:
            raise
        # Which need is unmet would tell the job's author how many rows have a label: none, say, or one.
        log.warning("%s", error)
        raise PolicyError("the site cannot audit a job with these `labels`; its log says why") from None
    warnings = (*probes.warnings, *inherited.warnings)
    probes = probes.model_copy(update={"earlier": inherited.probes, "warnings": warnings})
    for warning in probes.warnings:
        log.warning("%s", warning)
    return Plan(
        base=trainer.identity,
        probes=probes,
        declared_size=size,
        mechanism=mechanism,
        long_records=policy.data.long_records,
        adapter_format=ADAPTER_FORMAT,
        cap_repeats=policy.data.cap_repeats and job.spec.writes_prose,
        deidentified=policy.data.deidentify and not job.spec.is_tabular,
        identifiers=None if job.spec.is_tabular else dict(identifiers.most_common()),
        data_digest=f"sha256:{digest.hexdigest()}",
        threshold=prepared.threshold,
        lineage=inherited.lineage,
    )


def without_forgotten(records: Iterable[Record], forgotten: Forgotten) -> Iterator[Record]:
    left_out = subjectless = 0
    for record in records:
        subjectless += not record.has_subject
        if record.subject in forgotten:
            left_out += 1
        else:
            yield record
    if left_out:
        log.warning("left out %d record(s) of people who were forgotten", left_out)
    if forgotten and subjectless:
        log.warning(
            "%d record(s) name no subject, so a person who was forgotten cannot be left out of them",
            subjectless,
        )


def _draw_probes(
    job: Job, trainer: Trainer[Any], policy: SitePolicy, prepared: Prepared, size: int
) -> Probes:
    if not prepared.train:
        raise PolicyError("no record is left to train on; add records, or lower the site's `audit.holdout`")
    if job.defences.early_stopping and not prepared.validation:
        raise PolicyError("too few subjects to set some aside for `defences.early_stopping`; leave it out")
    trained_parts = partial(trainer.trained_parts, long_records=policy.data.long_records)
    probes = make_probes(
        prepared.train,
        prepared.held_out,
        policy.audit,
        trained_parts,
        job,
        trainer.counts_in_loss,
        size=size,
        data=policy.data,
    )
    check_auditable(probes, policy.audit, audits=job.rounds if job.stop_on_leak else 1)
    return probes


def at_this_site(job: Job, policy: SitePolicy, silos: int = 1) -> Job:
    """The job, with the site's own learning rate and batch size.

    The mean over at least `silos` updates dilutes what each has learnt of its own records, so fewer of them
    bear the full rate.
    """
    own = policy.training.model_dump(exclude_none=True)
    own["full_rate_records"] = 0 if "learning_rate" in own else job.training.full_rate_records // silos
    return job.with_training(**own)
