"""A data set's columns, and its first rows, as a job would read them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from reticent.errors import InputError, ReticentError
from reticent.records.columns import ROLES, find_column, identifier_columns
from reticent.records.declared import declared_in
from reticent.records.filtering import filtered
from reticent.records.formatters import formatter_for
from reticent.records.reading import subject_of
from reticent.records.row_formatter import RowFormatter
from reticent.records.schema_rows import open_rows
from reticent.records.sources.formats import read_table
from reticent.records.table import Row, Table
from reticent.settings.base import HUB_PREFIX
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.doctor.finding import DATA, Finding

SAMPLE_ROWS = 1000
BY_HAND = "read all of it with `reticent data show`"

# A policy does not say which tasks a data set is for, so any one of these will do.
_JOBS = (
    Job(task="text", model="any"),
    Job(task="instruction", model="any"),
    Job(task="retrieval_qa", model="any"),
    Job(task="classification", model="any", labels=("one", "another")),
)


def check_data(name: str, dataset: Dataset, policy: SitePolicy) -> Iterator[Finding]:
    if dataset.index is not None and not dataset.index.is_dir():
        yield DATA.failed(
            f"{name}: its index, {dataset.index}, is missing", "make it with `reticent index add`"
        )
    if str(dataset.path).startswith(HUB_PREFIX):
        yield DATA.warning(f"{name}: not checked, since it would be downloaded", BY_HAND)
        return
    try:
        yield from _read_sample(name, dataset, policy)
    except ReticentError as error:
        yield from DATA.of_error(error, "mend it, or its entry in the site policy", f"{name}: ")


def _read_sample(name: str, dataset: Dataset, policy: SitePolicy) -> Iterator[Finding]:
    formatter: RowFormatter | None
    if dataset.table:  # whose reader applies `where`, and so needs all that a query gives
        table, formatter = open_rows(dataset, dataset.table, lenient=True)
        rows = list(islice(table, SAMPLE_ROWS))
    else:
        table, rows = _sample(dataset)
        formatter = _formatter(table, dataset)
    find_column(table, dataset, "id")
    subject, declared = find_column(table, dataset, "subject"), identifier_columns(table, dataset)
    subjectless = 0
    for row in rows:
        declared_in(row, declared)
        subjectless += subject is None or subject_of(row, subject) is None
    if not rows:
        yield DATA.warning(f"{name}: none of its first {SAMPLE_ROWS:,} rows meets `where`", BY_HAND)
    elif formatter and not [row for row in rows if formatter.example(row)]:
        report = DATA.warning if len(rows) == SAMPLE_ROWS else DATA.failed
        yield report(
            f"{name}: none of the rows that were read has any {formatter.needs}",
            "check the export, and the columns",
        )
    elif subjectless and _needs_subjects(dataset, policy):
        yield DATA.failed(
            f"{name}: some records have no subject, and its privacy is counted by subject",
            "name the column of the person's id as `subject`, and fill it in for every row",
        )
    elif subject is None and not dataset.table:
        yield DATA.warning(
            f"{name}: it has no subject column, so each record counts as a person of its own",
            "name the column of the person's id as `subject`",
        )
    else:
        yield DATA.ok(f"{name}: its columns are there, and its first rows can be read")


def _sample(dataset: Dataset) -> tuple[Table, list[Row]]:
    """The first rows are taken before `where`, which could otherwise pass over the whole of a large file."""
    sql = dataset.sql
    if sql and not sql.read_only_account:  # so it is PostgreSQL or SQLite, which both know LIMIT
        query = sql.query.strip().rstrip("; \t\r\n")
        sql = sql.model_copy(update={"query": f"select * from (\n{query}\n) as sample limit {SAMPLE_ROWS}"})
    whole = read_table(dataset.model_copy(update={"sql": sql, "where": None}))
    if not (first := list(islice(whole, SAMPLE_ROWS))):
        raise InputError(f"{whole.source}: it holds no rows; check the export")
    table, rows = filtered(replace(whole, scan=lambda _: iter(first)), dataset), list[Row]()
    try:
        rows.extend(table.scan(Counter()))
    except InputError as error:
        if len(first) < SAMPLE_ROWS or "no row meets" not in str(error):
            raise
    return replace(table, scan=lambda _: iter(rows)), rows


def _formatter(table: Table, dataset: Dataset) -> RowFormatter | None:
    """None for classification, whose rows cannot be read without a job's labels."""
    named = {role for role in (*ROLES, "system", "prompt_template") if getattr(dataset, role)} - {
        "id",
        "subject",
    }
    faults = []
    for job in [job for job in _JOBS if named <= set(job.spec.columns)] or _JOBS:
        try:
            formatter = formatter_for(table, dataset, job, lenient=True)
        except InputError as error:
            faults.append(error)
        else:
            return None if job.labels or (dataset.label and not dataset.prompt) else formatter
    raise faults[0]


def _needs_subjects(dataset: Dataset, policy: SitePolicy) -> bool:
    named = policy.populations.get(dataset.population or "")
    concerned = [named] if named else list(policy.populations.values())
    return bool(concerned) and all(population.unit == "subject" for population in concerned)
