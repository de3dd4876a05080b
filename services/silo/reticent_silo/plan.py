"""A site's preparation for one job. It is made once, so a restart trains on the same records and canaries."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from reticent.audit import Probes, check_auditable, make_probes
from reticent.errors import PolicyError
from reticent.records import declared_size, prepare, read_records
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.storage.documents import Document
from reticent.training import BaseIdentity
from reticent.training.learner import Learner


class Plan(Document):
    base: BaseIdentity
    probes: Probes
    declared_size: int
    population: str | None
    long_records: Literal["split", "truncate"]


def make_plan(
    job: Job, engine: Learner[Any], policy: SitePolicy, dataset: Dataset, key: bytes, records: Path
) -> Plan:
    """Drops duplicates and holds out subjects into the folder `records`; last of all, draws the probes."""
    prepared = prepare(
        read_records(dataset),
        records,
        key=key,
        deduplicate=policy.data.deduplicate,
        holdout=policy.audit.holdout,
    )
    if not prepared.train:
        raise PolicyError("no record is left to train on; add records, or lower the site's `audit.holdout`")
    trained_parts = partial(engine.trained_parts, long_records=policy.data.long_records)
    probes = make_probes(prepared.train, prepared.held_out, policy.audit, trained_parts, job)
    check_auditable(probes, policy.audit)
    return Plan(
        base=engine.identity,
        probes=probes,
        declared_size=dataset.size or declared_size(len(prepared.train) + len(prepared.held_out)),
        population=dataset.population,
        long_records=policy.data.long_records,
    )
