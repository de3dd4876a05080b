"""The site of a local run: the user's policy, with defaults for all that it leaves out."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from reticent.errors import InputError, PolicyError
from reticent.settings.base import HUB_PREFIX, Settings
from reticent.settings.job import Job
from reticent.settings.loader import load_settings, parse_settings
from reticent.settings.policy import Approval, Dataset, SitePolicy

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Settings)

_SQL_PREFIX = "sql:"
_POLICY_ONLY = {"path", "sql", "dealt", "population", "size", "table"}


def default_state() -> Path:
    if chosen := os.environ.get("RETICENT_STATE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "reticent"


def settings_from(given: T | Path | str | Mapping[str, Any], model: type[T]) -> T:
    """From a file, or what it would hold. An object is checked again, since `model_copy` checks nothing."""
    if isinstance(given, Path | str):
        return load_settings(Path(given), model)
    written = given.model_dump(mode="json") if isinstance(given, Settings) else dict(given)
    return parse_settings(json.dumps(written, default=str), model, origin=model.__name__)


def site_policy(
    site: SitePolicy | Path | str | Mapping[str, Any] | None, deidentify: bool = False
) -> SitePolicy:
    """`deidentify` can turn the policy's own setting on, and never off."""
    policy = SitePolicy() if site is None else settings_from(site, SitePolicy)
    data = policy.data.model_copy(update={"deidentify": True}) if deidentify else policy.data
    return policy.model_copy(update={"data": data})


def dataset_from(source: Path | str, /, **keys: Any) -> Dataset:
    """A file, a folder, a pattern, `hf:OWNER/NAME`, or `sql:VARIABLE` with a `query`.

    The keys are those of a policy's data set, and of the flags. A local path is made absolute.
    """
    query, name = keys.pop("query", None), str(source)
    keys = _checked(keys)
    if name.startswith(_SQL_PREFIX):
        if query is None:
            raise InputError('a database needs a query; give --query "select ..."')
        return _validated(keys | {"sql": {"url_env": name.removeprefix(_SQL_PREFIX), "query": query}})
    place = Path(name) if name.startswith(HUB_PREFIX) else Path(name).expanduser().absolute()
    return _validated(keys | {"path": place} | ({} if query is None else {"sql": {"query": query}}))


def job_dataset(policy: SitePolicy, job: Job, source: Path | str | None, /, **keys: Any) -> Dataset:
    """The policy's entry for the job's data set, with any other source and keys in the place of its own."""
    entry = _entry(policy, job)
    if source is not None:
        return with_entry(dataset_from(source, **keys), entry)
    if entry is None:
        raise InputError("no records are named; give --data, or a --site policy whose `datasets` has them")
    query = keys.pop("query", None)
    sql = entry.sql if query is None else dict(entry.sql or {}) | {"query": query}
    return with_entry(_validated(_checked(keys) | {"path": entry.path, "sql": sql}), entry)


def with_entry(given: Dataset, entry: Dataset | None) -> Dataset:
    """As `given` says, and otherwise as the policy's entry does. No flag lifts one of its conditions."""
    if entry is None:
        return given
    keys = {key: value for key, value in given if value is not None}
    keys["where"] = (*(entry.where or ()), *(given.where or ())) or None
    if given.path is None or entry.path is None:
        keys |= {"path": given.path, "sql": given.sql}
    if entry.sql and given.sql and given.sql.url_env == entry.sql.url_env:
        keys["sql"] = entry.sql.model_copy(update={"query": given.sql.query})
        if given.sql.query != entry.sql.query:
            log.warning("--query replaces the site policy's query, with any conditions that are in it")
    return entry.model_copy(update=keys)


def _checked(keys: dict[str, Any]) -> dict[str, Any]:
    if keys.get("index") is not None:
        keys["index"] = Path(keys["index"]).expanduser().absolute()
    for key in ("columns", "identifiers"):
        if isinstance(names := keys.get(key), str):
            keys[key] = [name.strip() for name in names.split(",")]
        elif names is not None and not names:  # it would clear the site policy's list
            raise InputError(f"`{key}` is empty; name the columns, or leave it out")
    if foreign := sorted(keys.keys() - (Dataset.model_fields.keys() - _POLICY_ONLY)):
        raise InputError(f"`{foreign[0]}` does not say how a file is read; see `reticent data show --help`")
    return {key: value for key, value in keys.items() if value is not None}


def _validated(keys: dict[str, Any]) -> Dataset:
    try:
        return Dataset.model_validate(keys)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = str(fault["loc"][-1] if fault["loc"][0] == "sql" else fault["loc"][0])
            flag = "" if key in ("path", "url_env") else f"--{key.replace('_', '-')}: "
            faults.append(flag + fault["msg"].removeprefix("Value error, "))
        raise InputError("\n".join(faults)) from None


def local_policy(
    policy: SitePolicy, job: Job, records: Path, silos: Sequence[str], index: Path | None, shares: int = 1
) -> SitePolicy:
    """`records` is one of `shares` parts of the user's file, as `partition` writes them."""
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
            # Whoever types the command submits the job and approves it, and signs off once it has ended.
            "submitters": None,
            "approval": Approval(),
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
