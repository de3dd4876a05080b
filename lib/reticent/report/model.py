"""The contents of report.json. Readers ignore keys that they do not know, so keys can be added."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from reticent.audit.result import Audit, Figure, People, Verdict
from reticent.evaluation.result import Utility

FORMAT = 1


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True)


class RoundReport(_Entry):
    """Who took part in one round, and what it cost."""

    round: int
    silos: list[str]
    seconds: float
    bytes_sent: int


class PeerAudit(_Entry):
    """All that a site learns of another site's audit."""

    verdict: Verdict
    enforced: bool
    membership_auc: None = None
    exposure_bits: None = None
    extraction_rate: None = None


class DataReport(_Entry):
    """Counts of what preparation did to one site's records."""

    declared_size: int
    training_records: int
    held_out_records: int
    duplicates: int
    split_records: int
    truncated_records: int
    words: int | None = None  # of the training texts; None where repeats were not capped
    masked_words: int | None = None  # that the cap left out of the loss
    identifiers: dict[str, int] | None = None  # of each kind, counted once in each record
    deidentified: bool = False


class PrivacyReport(_Entry):
    """The guarantee of the rounds that this site trained."""

    unit: Literal["record", "subject"]
    epsilon: float
    delta: float
    noise_multiplier: float
    sample_rate: float
    steps: int


class RoundAudit(_Entry):
    """The gate's figures for the model after one round."""

    round: int
    verdict: Verdict
    membership_auc: Figure | None
    exposure_bits: Figure | None
    extraction_rate: Figure | None
    exposures: tuple[float, ...] = ()  # of each canary
    utility: Utility | None = None
    people: People = People()
    findings: tuple[str, ...] = ()

    @classmethod
    def of(cls, round_number: int, audit: Audit, utility: Utility | None) -> Self:
        return cls(
            round=round_number,
            verdict=audit.verdict,
            membership_auc=audit.membership_auc,
            exposure_bits=audit.exposure_bits,
            extraction_rate=audit.extraction_rate,
            exposures=audit.ranks.exposures if audit.ranks else (),
            utility=utility,
            people=audit.people,
            findings=audit.findings,
        )


class SiloReport(_Entry):
    """One site's part of a report. In another site's report, it holds only the verdict."""

    privacy: PrivacyReport | None = None
    audit: Audit | PeerAudit = Field(union_mode="left_to_right")
    utility: Utility | None = None
    data: DataReport | None = None
    history: list[RoundAudit] = []
    earlier_withheld: int = 0  # jobs on the same data


class Report(_Entry):
    """The outcome of a run: its verdict, its utility, and each site's audit."""

    format: Literal[1] = 1
    verdict: Literal["released", "withheld", "unenforced"]
    model_digest: str
    job: dict[str, Any]
    base_model: dict[str, Any]
    utility: Utility | None
    rounds: list[RoundReport]
    silos: dict[str, SiloReport]
    declined: dict[str, str] = {}
    released_round: int | None = None  # if the job stopped early, and fell back on this round's model
