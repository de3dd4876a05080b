"""How a site audits."""

from typing import Self

from pydantic import Field, model_validator

from reticent.settings.base import Settings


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
            raise ValueError(
                "an enforced audit needs canaries and held-out records; 0 needs `enforce: false`"
            )
        return self
