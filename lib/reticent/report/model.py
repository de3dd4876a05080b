"""The contents of report.json. Readers ignore keys that they do not know, so keys can be added."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from reticent.audit.result import Audit, Figure, People, Verdict
from reticent.errors import RunError
from reticent.evaluation.result import OVERFLOW, Utility, WrittenAnswers
from reticent.settings.job import Job, Privacy

FORMAT = 1

Held = Literal["sign_off", "floor"]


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
    limits: dict[str, float] | None = None  # as its auditor signed them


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
    digest: str | None = None  # of the records, as they were read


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


class OfficerDecision(_Entry):
    """What a person at the site decided about the job."""

    decision: Literal["approved", "rejected", "signed off", "left"]
    author: str
    time: datetime
    digest: str  # of the job or, for a sign-off, of the model
    reason: str = ""


class Ancestor(_Entry):
    """A release that a model goes on from. It holds only what all of that one's contributors know."""

    job: str
    name: str
    date: datetime | None
    model_digest: str
    verdict: Literal["released", "unenforced"]
    audits: dict[str, Verdict]  # of each contributor
    privacy: Privacy | None


class Withdrawal(_Entry):
    """Who took a release out of service, when and why."""

    institution: str
    time: datetime
    reason: str


class SiloReport(_Entry):
    """One site's part of a report. In another site's report, it holds only the verdict."""

    privacy: PrivacyReport | None = None
    audit: Audit | PeerAudit = Field(union_mode="left_to_right")
    utility: Utility | None = None
    data: DataReport | None = None
    history: list[RoundAudit] = []
    earlier_withheld: int = 0  # jobs on the same data
    held: Held | None = None  # why the site did not send a verdict that would have released the model
    under_floor: list[str] = []
    decisions: list[OfficerDecision] = []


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
    date: datetime | None = None
    version: str | None = None  # of Reticent
    submitter: str | None = None
    parent: str | None = None  # the digest of the model that the job went on from
    lineage: list[Ancestor] = []  # the oldest first
    withdrawal: Withdrawal | None = None

    def settings(self) -> Job:
        return Job.model_validate({key: value for key, value in self.job.items() if key != "id"})


def merge_reports(reports: Sequence[Report]) -> Report:
    """Each site's entry, less the records and subjects that it names. The rounds are alike in all."""
    if not reports:
        raise RunError("no site wrote a report")
    if len({(report.model_digest, report.verdict) for report in reports}) > 1:
        raise RunError("the sites' reports disagree on the model or on its verdict, so they cannot be joined")
    silos: dict[str, SiloReport] = {}
    for report in reports:
        for name, entry in report.silos.items():
            known = silos.setdefault(name, entry)
            if (known.audit.verdict, known.audit.enforced) != (entry.audit.verdict, entry.audit.enforced):
                raise RunError(
                    f"the sites' reports disagree on the audit of {name}, so they cannot be joined"
                )
            if isinstance(entry.audit, Audit):
                silos[name] = entry.model_copy(update={"audit": entry.audit.anonymous()})
    own = [silo.utility for silo in silos.values() if silo.utility]
    return reports[0].model_copy(
        update={
            "silos": dict(sorted(silos.items())),
            "utility": _pool(own or [report.utility for report in reports if report.utility]),
            "rounds": max((report.rounds for report in reports), key=len),
            "declined": {name: why for report in reports for name, why in report.declined.items()},
        }
    )


def _pool(utilities: Sequence[Utility]) -> Utility | None:
    utilities = [utility for utility in utilities if utility.tokens]
    tokens = sum(utility.tokens for utility in utilities)
    if not tokens:
        return None

    metric, shares = utilities[0].metric, [utility.tokens / tokens for utility in utilities]

    def pooled(values: list[float]) -> float:
        """What all the held-out records would give together: a geometric mean for perplexity."""
        if metric != "perplexity":
            return math.fsum(value * share for value, share in zip(values, shares, strict=True))
        if OVERFLOW in values:
            return OVERFLOW
        return math.prod(value**share for value, share in zip(values, shares, strict=True))

    def site_mean(figures: list[float | None]) -> float | None:
        """Pooling these exactly would need each row's score or each label's count, which stay at the site."""
        known = [(one, share) for one, share in zip(figures, shares, strict=True) if one is not None]
        total = math.fsum(share for _, share in known)
        return math.fsum(one * share for one, share in known) / total if known else None

    return Utility(
        metric=metric,
        base=pooled([utility.base for utility in utilities]),
        tuned=pooled([utility.tuned for utility in utilities]),
        tokens=tokens,
        rouge_l=_pool_written([utility.rouge_l for utility in utilities if utility.rouge_l]),
        auc=site_mean([utility.auc for utility in utilities]),
        balanced_accuracy=site_mean([utility.balanced_accuracy for utility in utilities]),
    )


def _pool_written(sites: Sequence[WrittenAnswers]) -> WrittenAnswers | None:
    if not (records := sum(one.records for one in sites)):
        return None
    return WrittenAnswers(
        base=sum(one.base * one.records for one in sites) / records,
        tuned=sum(one.tuned * one.records for one in sites) / records,
        records=records,
    )
