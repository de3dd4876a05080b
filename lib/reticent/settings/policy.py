"""A site policy: what an institution allows, and how it audits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from reticent.settings.audit import AuditPolicy
from reticent.settings.base import DataPath, ModelName, Name, Place, Settings
from reticent.settings.job import Unit
from reticent.settings.schema import Schema


class Dataset(Settings):
    path: DataPath
    text: str | None = None
    id: str | None = None
    subject: str | None = None
    label: str | None = None
    pair: str | None = None  # a second text, or what an instruction is about
    prompt: str | None = None
    response: str | None = None
    messages: str | None = None
    index: Path | None = None  # for retrieval_qa, which trains on its public passages only
    # The only one that a table job may bring, since a schema chooses which columns are read.
    table: Annotated[Schema | None, Place.SETTINGS] = Field(None, alias="schema")
    population: Name | None = None
    size: int | None = Field(None, ge=1)  # declared and public; unset, the count rounded to two figures

    # The rest is detected, and is set only for a file that is ambiguous.
    columns: tuple[str, ...] | None = Field(None, min_length=1)  # the names, for a file with no header
    header_row: int | None = Field(None, ge=1)
    delimiter: str | None = None
    encoding: str | None = None
    quotes: bool | None = None  # false: a quotation mark is ordinary text
    sheet: str | None = None
    json_key: str | None = None  # where a JSON object holds several lists of records
    split: str | None = None  # of a data set on the hub
    decimal: Literal[".", ","] | None = None

    dealt: bool = False  # a local run's own copy of records that it has read already

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is None:
            return None
        names = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"}
        value = names.get(value.lower(), value)
        if len(value) != 1 or value in '"\r\n':
            raise ValueError("give one character, or comma, semicolon, tab or pipe")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            if value is not None:
                "a".encode(value)
        except (LookupError, UnicodeError):
            raise ValueError("no such encoding; some are utf-8, utf-16, cp1252 and shift_jis") from None
        return value


class Population(Settings):
    """People whose privacy cost adds up, whatever their files are called."""

    unit: Unit = "record"
    epsilon: float | None = Field(None, gt=0)  # the cap, over all jobs with differential privacy
    delta: float = Field(1e-5, ge=1e-12, le=1e-2)
    require_dp: bool = False


class SiteTraining(Settings):
    """What this site uses instead of the job's."""

    learning_rate: float | None = Field(None, gt=0)
    batch_size: int | None = Field(None, ge=1, le=65536)


class DataPolicy(Settings):
    deduplicate: bool = True
    long_records: Literal["split", "truncate"] = "split"


class SitePolicy(Settings):
    """`models` and `peers` left unset mean the job's own in a local run, and none at a served silo."""

    models: tuple[ModelName, ...] | None = None
    peers: tuple[Name, ...] | None = None
    min_contributors: int = Field(3, ge=2, le=63)
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    populations: dict[Name, Population] = Field(default_factory=dict)
    data: DataPolicy = DataPolicy()
    training: SiteTraining = SiteTraining()
    audit: AuditPolicy = AuditPolicy()
