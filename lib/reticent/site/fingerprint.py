"""The settings of a run as its fingerprint has them, so that a new key never makes it read as another run."""

from typing import Any

from pydantic import BaseModel

from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.settings.policy import DataPolicy, Dataset, SitePolicy
from reticent.settings.training import Training

# Format 1 hashed every key that there was. These came later.
_ADDED: dict[type[BaseModel], tuple[str, ...]] = {
    Job: ("fall_back",),
    Training: ("full_rate_records",),
    Dataset: ("identifiers",),
    DataPolicy: ("cap_repeats", "deidentify", "patterns", "ner_model", "day_first"),
    AuditPolicy: ("people",),
}
_ON_BY_DEFAULT = ("fall_back", "full_rate_records", "cap_repeats")  # a run of format 1 has none of them
_CANARIES = 100  # the default of format 1


def hashed_settings(job: Job, policy: SitePolicy, version: int) -> str:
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
