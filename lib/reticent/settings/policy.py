"""A site policy: what an institution allows, and how it audits."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from reticent.settings.base import Name, Settings


class Dataset(Settings):
    path: Path
    text: str | None = None
    id: str | None = None
    subject: str | None = None
    population: Name | None = None
    size: int | None = Field(None, ge=1)  # declared and public; unset, the count rounded to two figures


class Population(Settings):
    unit: Literal["record", "subject"] = "record"
    epsilon: float | None = Field(None, gt=0)
    delta: float | None = Field(None, gt=0, lt=1)
    require_dp: bool = False


class DataPolicy(Settings):
    deduplicate: bool = True
    long_records: Literal["split", "truncate"] = "split"


class Limits(Settings):
    membership_auc: float = Field(0.70, gt=0.5, le=1)
    exposure_bits: float = Field(2.0, gt=0, le=6)
    extraction_rate: float = Field(0.05, gt=0, le=1)


class AuditPolicy(Settings):
    enforce: bool = True
    canaries: int = Field(100, ge=0, le=5000)  # and as many controls
    repeats: int = Field(2, ge=1, le=1000)
    holdout: float | None = Field(None, ge=0, lt=1)  # unset: a tenth, and at least 100 records
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _enforcing_needs_probes(self) -> Self:
        if self.enforce and (self.canaries == 0 or self.holdout == 0):
            raise ValueError("an enforced audit needs canaries and held-out records; 0 needs `enforce: false`")
        return self


class SitePolicy(Settings):
    """`models` and `peers` left unset mean the job's own in a local run, and none at a served silo."""

    models: tuple[str, ...] | None = None
    peers: tuple[Name, ...] | None = None
    min_contributors: int = Field(3, ge=2, le=63)
    datasets: dict[Name, Dataset] = {}
    populations: dict[Name, Population] = {}
    data: DataPolicy = DataPolicy()
    audit: AuditPolicy = AuditPolicy()
