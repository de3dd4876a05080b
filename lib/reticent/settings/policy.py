"""A site policy: what an institution allows, and how it audits."""

import re
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from reticent.settings.audit import AuditPolicy
from reticent.settings.base import DataPath, ModelName, Name, Place, Settings
from reticent.settings.job import Unit
from reticent.settings.row_filter import Condition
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


# With a password, and perhaps made into a path.
_URL = re.compile(r"(^|/)[a-z][a-z0-9+_]+:/+[^/]*:.*@|\b(password|pwd)\s*=", re.IGNORECASE)
_NO_URL = "a database's URL is never written in a file or a command; put it in an environment variable"


class Sql(Settings):
    """A query, on the database whose URL an environment variable holds, or on the data set's SQLite file."""

    url_env: str | None = None
    query: str = Field(min_length=1)
    read_only_account: bool = False  # the site's word, for a database that cannot be opened read-only

    @field_validator("url_env")
    @classmethod
    def _names_a_variable(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
            raise ValueError(f"{_NO_URL}, and give only the variable's name")
        return value


class Dataset(Settings):
    """Where records lie, which rows and columns to take, and how to read a file that is ambiguous."""

    model_config = ConfigDict(hide_input_in_errors=True)

    path: DataPath | None = None
    sql: Sql | None = None
    where: Annotated[tuple[str, ...] | None, Place.FILTER] = None  # conditions, which a row must all meet
    text: str | None = None
    id: str | None = None
    subject: str | None = None
    label: str | None = None
    pair: str | None = None  # a second text, or what an instruction is about
    prompt: str | None = None
    response: str | None = None
    messages: str | None = None
    system: str | None = None  # the system prompt of each chat that has none of its own
    prompt_template: str | None = None  # in the place of `prompt`: a text with {column} in it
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
    date_format: str | None = None  # as for `strptime`

    dealt: bool = False  # a local run's own copy of records that it has read already

    @property
    def source(self) -> str:
        """What a message calls it."""
        return f"sql:{self.sql.url_env}" if self.sql and self.path is None else str(self.path)

    @property
    def template_columns(self) -> list[str]:
        return _placeholders(self.prompt_template or "")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.path is None) == (self.sql is None or self.sql.url_env is None):
            raise ValueError("give either a `path`, or `sql` with a `url_env`")
        return self

    @field_validator("path")
    @classmethod
    def _holds_no_password(cls, value: Path | None) -> Path | None:
        if _URL.search(str(value)):
            raise ValueError(f"{_NO_URL}, and name that as sql:NAME, or as `sql.url_env` in the policy")
        return value

    @field_validator("where", mode="before")
    @classmethod
    def _one_condition_alone(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("where")
    @classmethod
    def _conditions_parse(cls, value: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for text in value or ():
            Condition.parse(text)
        return value

    @field_validator("prompt_template")
    @classmethod
    def _names_columns(cls, value: str | None) -> str | None:
        if value is not None and not _placeholders(value):
            raise ValueError("it names no column; write one in braces, as in `Summarize: {note}`")
        return value

    @field_validator("date_format")
    @classmethod
    def _gives_a_day(cls, value: str | None) -> str | None:
        if value is not None and not all(re.search(part, value) for part in ("%d", "%[mbB]", "%[Yy]")):
            raise ValueError("it needs a day, a month and a year, as in %d/%m/%Y or %m/%d/%y")
        return value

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


def _placeholders(template: str) -> list[str]:
    try:
        fields = [parts[1:] for parts in Formatter().parse(template) if parts[1] is not None]
    except ValueError:
        fields = [("", None, None)]
    if any(not name or form or conversion for name, form, conversion in fields):
        raise ValueError("put only a column's name in braces, and write a brace of your own as {{ or }}")
    return [str(name) for name, _, _ in fields]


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


class Approval(Settings):
    """Whether an officer of the site must approve each job, and sign each release off."""

    jobs: Literal["automatic", "manual"] = "automatic"
    releases: Literal["automatic", "manual"] = "automatic"

    @model_validator(mode="before")
    @classmethod
    def _one_word_for_both(cls, value: object) -> object:
        return {"jobs": value, "releases": value} if value in ("automatic", "manual") else value


class Floor(Settings):
    """How useful a model must be on the site's held-out records. Each task is held to its own metrics."""

    beats_base: bool = False
    perplexity: float | None = Field(None, gt=1)  # the most
    accuracy: float | None = Field(None, gt=0, le=1)
    exact_match: float | None = Field(None, gt=0, le=1)
    rouge_l: float | None = Field(None, gt=0, le=1)


class SitePolicy(Settings):
    """What an institution allows a job to use, and how it audits the result.

    `models` and `peers` left unset mean the job's own in a local run, and none at a served silo.
    """

    models: tuple[ModelName, ...] | None = None
    peers: tuple[Name, ...] | None = None
    min_contributors: int = Field(3, ge=2, le=63)
    max_share: float | None = Field(None, ge=1 / 63, le=1)  # of a round's mean, for any one silo
    submitters: tuple[Name, ...] | None = None  # the institutions whose jobs are taken; unset, any member
    max_rounds: int | None = Field(None, ge=1)
    max_epochs: int | None = Field(None, ge=1)  # over all of a job's rounds
    approval: Approval = Approval()
    floor: Floor = Floor()
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    populations: dict[Name, Population] = Field(default_factory=dict)
    data: DataPolicy = DataPolicy()
    training: SiteTraining = SiteTraining()
    audit: AuditPolicy = AuditPolicy()
