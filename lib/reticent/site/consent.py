"""A person who withdraws consent: where a site used them, and the receipt for forgetting them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, ConfigDict

from reticent.errors import ReticentError
from reticent.identity import Credential, Role
from reticent.identity.receipts import SignedReceipt
from reticent.release.evidence import is_withdrawn
from reticent.report import read_report
from reticent.retrieval import Index
from reticent.retrieval.documents import SubjectCounts
from reticent.retrieval.store.database import index_id
from reticent.retrieval.store.logs import logged_indexes, places_of
from reticent.site.state import SiteState

NOTE = (
    "Their probes and passages were deleted from this site's state, and later jobs and imports leave them "
    "out. Weights cannot forget: withdraw each release that was trained on them, or train it again. This "
    "does not reach the site's own data sets, backups, exports, or what other people's records say of them."
)
_TOO_OLD = "it ran before this state listed each job's people, or a restore has lost that list"


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True)


class UsedRelease(_Entry):
    """A release whose job read the person."""

    job: str
    model_digest: str
    name: str
    trained: bool  # false: they were only held out, for its audit
    withdrawn: bool


class UsedIndex(_Entry):
    """An index that holds, or held, documents of the person."""

    index: str  # its folder, or its retriever's address
    documents: int


class Unknown(_Entry):
    """A job or an index that may have used the person, and why that cannot be told."""

    job: str | None = None
    name: str
    why: str


class Uses(_Entry):
    """The attributes are the keys of `reticent subject find --json`."""

    releases: list[UsedRelease]
    indexes: list[UsedIndex]
    unfinished: list[str]  # jobs that hold their records
    unknown: list[Unknown]
    forgotten: bool


class ForgettingReceipt(SignedReceipt):
    """What was done for one person. It names them, so it goes to whoever asked, and no copy is kept."""

    DOMAIN = b"reticent.v1.ForgettingReceipt\0"
    SIGNER = Role.SILO

    id: str  # which the action log has
    subject: str
    author: str
    probes: int
    indexes: list[UsedIndex]
    jobs_ended: list[str]
    releases: list[UsedRelease]
    train_again: list[str]
    unknown: list[Unknown]
    auditor_has_copy: bool  # so that restoring the site's state cannot undo it
    note: str = NOTE


class SubjectIndex(Protocol):
    """An index, here or behind a retriever."""

    @property
    def name(self) -> str: ...

    def counts_of(self, subject: str) -> SubjectCounts: ...

    def forget(self, subject: str, author: str) -> int:
        """Erases for good, and returns the number of documents."""


@dataclass(frozen=True)
class FolderIndex:
    """With `state`, it is opened as its retriever opens it."""

    folder: Path
    state: Path | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return str(self.folder)

    def counts_of(self, subject: str) -> SubjectCounts:
        with self._opened() as index:
            return index.counts_of(subject)

    def forget(self, subject: str, author: str) -> int:
        with self._opened() as index:
            return index.erase("subject", subject, who=author, forever=True).documents

    def _opened(self) -> closing[Index]:
        return closing(Index(self.folder, state=self.state, every_copy=self.state is not None))


@dataclass(frozen=True)
class Holdings:
    """Where a site may have a person's records, beside its state."""

    runs: Mapping[str, Path]  # by job
    unfinished: Sequence[str]
    indexes: Sequence[SubjectIndex]
    unknown: Sequence[Unknown]


def indexes_logged_in(state: Path) -> tuple[list[FolderIndex], list[Unknown]]:
    found, unknown = [], []
    for index in logged_indexes(state):
        places = places_of(state, index)
        found += (at_hand := [FolderIndex(place) for place in places if index_id(place) == index])
        if not at_hand:
            why = "it was moved or replaced, or this version has not opened it; search it once, and try again"
            unknown.append(Unknown(name=f"the index {places[-1] if places else index}", why=why))
    return found, unknown


def find_uses(site: SiteState, subject: str, holdings: Holdings) -> Uses:
    jobs, released = site.subjects.jobs_of(subject), site.subjects.releases()
    for job in jobs.keys() & holdings.runs.keys() - released.keys():  # of a version that noted no release
        if all((holdings.runs[job] / name).exists() for name in ("model", "report.json")):
            report = read_report(holdings.runs[job])
            released[job] = report.job["name"], report.model_digest
    counts = {one.name: one.counts_of(subject) for one in holdings.indexes}
    unattributed = [
        Unknown(name=f"the index {name}", why=f"{one.without_subject:,} of its documents name no subject")
        for name, one in counts.items()
        if one.without_subject
    ]
    releases = [
        UsedRelease(
            job=job,
            name=released[job][0],
            model_digest=released[job][1],
            trained=trained,
            withdrawn=job in holdings.runs and is_withdrawn(holdings.runs[job]),
        )
        for job, trained in jobs.items()
        if job in released
    ]
    return Uses(
        releases=releases,
        indexes=_holding((name, one.documents) for name, one in counts.items()),
        unfinished=[job for job in holdings.unfinished if job in jobs],
        unknown=[*_unknown_jobs(site, holdings.unfinished), *unattributed, *holdings.unknown],
        forgotten=subject in site.subjects.forgotten.read(),
    )


def erase_passages(subject: str, author: str, indexes: Iterable[SubjectIndex]) -> list[UsedIndex]:
    """In every index, since a backup may hold what one does not."""
    return _holding((one.name, one.forget(subject, author)) for one in indexes)


@contextmanager
def until_finished() -> Iterator[None]:
    """For the steps that follow a person's entry in the list of the forgotten."""
    try:
        yield
    except ReticentError as error:
        error.args = (f"{error}. Later jobs leave them out already, but there is no receipt; run this again",)
        raise


def receipt_for(
    signer: Credential,
    uses: Uses,
    *,
    id: str,
    subject: str,
    author: str,
    probes: int,
    indexes: list[UsedIndex],
    ended: list[str],
    copied: bool,
) -> ForgettingReceipt:
    return ForgettingReceipt(
        id=id,
        time=datetime.now(UTC),
        subject=subject,
        author=author,
        probes=probes,
        indexes=indexes,
        jobs_ended=ended,
        releases=uses.releases,
        train_again=[one.job for one in uses.releases if one.trained and not one.withdrawn],
        unknown=uses.unknown,
        auditor_has_copy=copied,
    ).signed_by(signer)


def _holding(counts: Iterable[tuple[str, int]]) -> list[UsedIndex]:
    return [UsedIndex(index=name, documents=count) for name, count in counts if count]


def _unknown_jobs(site: SiteState, unfinished: Sequence[str]) -> list[Unknown]:
    """The ledger has every job that trained, and outlives a restore."""
    gaps, kept, unknown = site.subjects.gaps(), {*site.subjects.releases(), *unfinished}, {}
    for entry in site.ledger.entries():
        recorded = site.subjects.is_recorded(entry.job, entry.site)
        why = gaps.get(entry.job, "") * (entry.job in kept) if recorded else _TOO_OLD
        if why and (entry.charged or entry.job in unfinished):
            unknown[entry.job] = Unknown(
                job=entry.job, name=f"{entry.name}, of {entry.accepted[:10]}", why=why
            )
    return list(unknown.values())
