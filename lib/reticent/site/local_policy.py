"""The site of a local run: the user's policy, with defaults for all that it leaves out."""

import os
from collections.abc import Sequence
from pathlib import Path

from reticent.errors import PolicyError
from reticent.settings.job import Job
from reticent.settings.loader import load_settings
from reticent.settings.policy import Dataset, SitePolicy
from reticent_cli.flags.files import Flags, dataset_from_flags


def default_state() -> Path:
    if chosen := os.environ.get("RETICENT_STATE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "reticent"


def site_policy(file: Path | None) -> SitePolicy:
    return load_settings(file, SitePolicy) if file else SitePolicy()


def source(policy: SitePolicy, job: Job, path: Path | str, flags: Flags) -> Dataset:
    """How to read a file: by the flags, and otherwise by the policy's entry for the job's data set."""
    given = dataset_from_flags(path, **flags)
    entry = _entry(policy, job)
    if entry is None:
        return given
    return entry.model_copy(update={key: value for key, value in given if value is not None})


def local_policy(
    policy: SitePolicy, job: Job, records: Path, silos: Sequence[str], index: Path | None, shares: int = 1
) -> SitePolicy:
    """`records` is one of `shares` parts of the user's file, as `deal` writes them."""
    entry = _entry(policy, job)
    dataset = Dataset(
        path=records,
        dealt=True,
        index=index,
        schema=entry.table if entry else None,
        population=entry.population if entry else None,
        size=-(-entry.size // shares) if entry and entry.size else None,
    )
    return policy.model_copy(
        update={
            "models": job.models if policy.models is None else policy.models,
            "peers": tuple(silos) if policy.peers is None else policy.peers,
            "datasets": {job.dataset: dataset},
        }
    )


def _entry(policy: SitePolicy, job: Job) -> Dataset | None:
    if not policy.datasets or job.dataset in policy.datasets:
        return policy.datasets.get(job.dataset)
    if len(policy.datasets) == 1 and job.dataset == Job.model_fields["dataset"].default:
        return next(iter(policy.datasets.values()))
    raise PolicyError(
        f"the site policy's `datasets` has no entry for {job.dataset}; set the job's `dataset` to one of "
        f"{', '.join(policy.datasets)}"
    )
