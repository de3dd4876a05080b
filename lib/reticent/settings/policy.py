"""A site policy: what an institution allows, and how it audits."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from reticent.settings.audit import AuditPolicy
from reticent.settings.base import DataPath, ModelName, Name, Place, Settings
from reticent.settings.job import Unit
from reticent.settings.schema import Schema

# `number` is a long number with no label. `other` is any other declared column, or a site's own pattern.
IdentifierKind = Literal[
    "record_number",
    "national_id",
    "account_number",
    "number",
    "email",
    "name",
    "phone",
    "address",
    "date",
    "other",
]


class Dataset(Settings):
    """A file of records, which column has which role, and how to read the file if that is ambiguous."""

    path: DataPath
    text: str | None = None
    id: str | None = None
    subject: str | None = None
    label: str | None = None
    pair: str | None = None  # a second text, or what an instruction is about
    prompt: str | None = None
    response: str | None = None
    messages: str | None = None
    identifiers: tuple[str, ...] | None = None  # columns that hold a name, a record number and the like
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

    @field_validator("identifiers")
    @classmethod
    def _named_columns(cls, value: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if value and not all(name.strip() for name in value):
            raise ValueError("a column's name is empty; list them as name,mrn")
        return value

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


class SitePattern(Settings):
    """A site's own form of identifier: the whole match, or its group `value` if it has one."""

    regex: str
    kind: IdentifierKind = "other"

    @model_validator(mode="before")
    @classmethod
    def _regex_alone(cls, value: object) -> object:
        return {"regex": value} if isinstance(value, str) else value

    @field_validator("regex")
    @classmethod
    def _compiles(cls, value: str) -> str:
        try:
            pattern = re.compile(value)
        except (re.error, OverflowError) as error:
            raise ValueError(f"it is not a regular expression ({error}); see Python's `re`") from None
        if pattern.fullmatch(""):
            raise ValueError("it matches an empty text; write + in place of * or ?")
        return value


class DataPolicy(Settings):
    """How a site prepares its records: duplicates, long records, repeats and de-identification."""

    deduplicate: bool = True
    long_records: Literal["split", "truncate"] = "split"
    cap_repeats: bool = True  # what one person's records repeat counts in the loss `audit.repeats` times
    deidentify: bool = False
    patterns: tuple[SitePattern, ...] = ()
    ner_model: ModelName = "dslim/bert-base-NER"  # loaded only to de-identify
    day_first: bool = False  # whether 01/02/1950 is in February


class SitePolicy(Settings):
    """What an institution allows a job to use, and how it audits the result.

    `models` and `peers` left unset mean the job's own in a local run, and none at a served silo.
    """

    models: tuple[ModelName, ...] | None = None
    peers: tuple[Name, ...] | None = None
    min_contributors: int = Field(3, ge=2, le=63)
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    populations: dict[Name, Population] = Field(default_factory=dict)
    data: DataPolicy = DataPolicy()
    training: SiteTraining = SiteTraining()
    audit: AuditPolicy = AuditPolicy()
