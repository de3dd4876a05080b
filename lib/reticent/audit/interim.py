"""Which of a job's audits this is, and how much of the gate's error rate it may spend."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reticent.audit.stats.bounds import ALPHA


class Claim(BaseModel):
    """The differential privacy that the model is said to have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epsilon: float = Field(ge=0)
    delta: float = Field(ge=0, lt=1)


class InterimAudit(BaseModel):
    """An audit of the model after `round` of a job's `rounds`.

    A job that `may_stop` can release any round's model, so its audits share the error rate equally
    (Bonferroni). A job that is audited `in_order` can too, but only while every audit so far has passed. A
    model beyond a limit is then released only if the first such model passes, so each audit keeps the whole
    rate. In any other job, only the last round's audit can release the model.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    round: int = Field(1, ge=1)
    rounds: int = Field(1, ge=1)
    may_stop: bool = False
    in_order: bool = False
    claim: Claim | None = None  # unset: what the job asked for

    @model_validator(mode="after")
    def _within_the_job(self) -> Self:
        if self.round > self.rounds:
            raise ValueError("the round is beyond the job's last")
        return self

    @property
    def can_release(self) -> bool:
        return self.may_stop or self.in_order or self.round == self.rounds

    @property
    def alpha(self) -> float:
        return ALPHA / self.rounds if self.may_stop else ALPHA


SINGLE_AUDIT = InterimAudit()
