"""What `reticent plan` finds. It holds counts and estimates, and nothing of any record."""

from typing import Self

from pydantic import BaseModel, ConfigDict, computed_field

from reticent.report.model import PrivacyReport


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True)


class TokenLengths(_Entry):
    """Of whole training records, before any is split or cut."""

    median: int
    p95: int
    max: int


class Budget(_Entry):
    """The ε that the job's population has spent, and would have spent after it, at the population's δ."""

    population: str
    delta: float
    cap: float | None
    before: float
    reserved: float  # `before`, with what unfinished jobs hold
    after: float


class TimeParts(_Entry):
    """The seconds of each part of a run, over all of its rounds."""

    loading: float
    preparing: float
    training: float
    audits: float
    utility: float
    writing: float


class Forecast(_Entry):
    """What `reticent train` would do with a job. A figure is None if a problem kept it from being found.

    The counts that a report's `data` also has bear the same names and values.
    """

    records: int  # that were read
    subjects: int | None = None
    training_records: int | None = None
    held_out_records: int | None = None
    validation_records: int | None = None
    duplicates: int | None = None
    declared_size: int | None = None
    canaries: int | None = None
    tokens: TokenLengths | None = None
    max_length: int | None = None
    max_length_to_keep_all: int | None = None
    cut_records: int | None = None  # training records that do not fit whole, be they split or truncated
    split_records: int | None = None
    truncated_records: int | None = None
    omissions: dict[str, int] = {}  # the training records that have each `Omission`
    words: int | None = None
    masked_words: int | None = None
    identifiers: dict[str, int] | None = None
    deidentified: bool = False
    privacy: PrivacyReport | None = None
    budget: Budget | None = None
    rounds: int
    audits: int
    steps: int | None = None  # over all rounds
    seconds_by_part: TimeParts | None = None
    peak_mib: int | None = None
    gpu_peak_mib: int | None = None
    problems: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> float | None:
        """The wall time of the whole run, if no audit ends it early."""
        parts = self.seconds_by_part
        return None if parts is None else round(sum(seconds for _, seconds in parts), 2)

    def after_start_up(self, seconds: float) -> Self:
        """With the time that a command takes before it calls the library."""
        if (parts := self.seconds_by_part) is None:
            return self
        parts = parts.model_copy(update={"loading": round(parts.loading + seconds, 2)})
        return self.model_copy(update={"seconds_by_part": parts})
