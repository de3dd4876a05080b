"""The released models that a site serves. Evidence is checked on every request."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from reticent.errors import NotFoundError, ReticentError
from reticent.identity import TrustStore
from reticent.release.evidence import Release, check_release, model_digest
from reticent.release.loading import task_of
from reticent.release.withdrawal import withdrawals_of
from reticent.report import read_report
from reticent.serving.runners import Generation, Runners
from reticent.settings.service import ModelServing
from reticent.tasks import ModelTask

if TYPE_CHECKING:
    from reticent.models import OpenModel

_LABELS_SECONDS = 1.0


@dataclass(frozen=True)
class RegisteredModel:
    """A release whose evidence has just been checked."""

    name: str  # the job's
    task: ModelTask
    release: Release
    by_alias: bool = False


class ModelRegistry:
    """Finds a site's releases by name, and gives what runs each."""

    def __init__(
        self,
        runs: Callable[[], Iterable[Path]],
        trust: TrustStore | None,
        settings: ModelServing,
        base: Path | None = None,
        aliases: Callable[[], Mapping[str, Path]] = dict,
    ) -> None:
        self._aliases = aliases
        self._runs, self._trust, self._allow_unenforced = runs, trust, settings.allow_unenforced
        self.settings, self._runners = settings, Runners(settings, base)
        self._labels: dict[str, list[Path]] = {}
        self._labels_expire = 0.0

    def check(self, run: Path) -> RegisteredModel:
        release = check_release(run, self._trust, allow_unenforced=self._allow_unenforced, digest=_digest)
        return RegisteredModel(next(iter(_labels(run)), "") or release.job, task_of(release), release)

    def in_service(self, runs: Iterable[Path] | None = None) -> dict[str, RegisteredModel]:
        """By the job's name, which stays with the first release that had it. The others go by their ids.

        A withdrawn release's name passes only to one that was released after the withdrawal.
        """
        entries, free_from = [], defaultdict[str, float](lambda: -math.inf)
        for run in sorted(self._runs() if runs is None else runs, key=_date):
            with suppress(ReticentError):
                for name, withdrawal in product(_labels(run)[:1], withdrawals_of(run)):
                    free_from[name] = max(free_from[name], withdrawal.time.timestamp())
                entries.append((self.check(run), _date(run)))
        named: dict[str, RegisteredModel] = {}
        taken = {*self._aliases(), *(one.release.job for one, _ in entries)}
        for one, date in entries:
            if one.name in taken or date < free_from[one.name]:
                named[one.release.job] = one
            else:
                named[one.name] = one
                taken.add(one.name)
        return named

    def names(self) -> list[str]:
        return [
            *(name for name, run in self._aliases().items() if self.in_service([run])),
            *self.in_service(),
        ]

    def find(self, wanted: str) -> RegisteredModel:
        """By alias, name, job id or digest. With nothing named, the only model."""
        if (run := self._aliases().get(wanted)) is not None:
            for entry in self.in_service([run]).values():
                return replace(entry, by_alias=True)
            raise NotFoundError(
                "the release that this alias stands for is out of service; `reticent model alias` moves it"
            )
        if wanted and (found := _match(wanted, self.in_service(self._labelled(wanted)))):
            return found
        entries, self._labels_expire = self.in_service(), 0.0
        if not wanted and len(entries) == 1:
            return next(iter(entries.values()))
        if found := _match(wanted, entries):
            return found
        raise NotFoundError(
            f"no such model is in service; those that are: {', '.join(entries) or 'none'}. "
            "`reticent model list` at the site says why"
        )

    def _labelled(self, wanted: str) -> list[Path]:
        """The runs that may go by this label, so that a request need not check the evidence of the others."""
        if time.monotonic() > self._labels_expire:
            labels = defaultdict(list)
            for run in self._runs():
                for label in _labels(run):
                    labels[label].append(run)
            self._labels, self._labels_expire = dict(labels), time.monotonic() + _LABELS_SECONDS
        return self._labels.get(wanted, [])

    def using(self, entry: RegisteredModel) -> AbstractContextManager["OpenModel"]:
        """In this process. An alias that has just been moved does not wait for its last model's requests."""
        return self._runners.loaded(entry.release, entry.by_alias)

    def generating(self, entry: RegisteredModel) -> AbstractContextManager[Generation]:
        """For a language model."""
        return self._runners.generating(entry.release, entry.by_alias, partial(self._means, entry))

    def places(self, wanted: int) -> AbstractContextManager[int]:
        return self._runners.places(wanted)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Checks the inference server on its schedule while the block lasts, and then frees the models."""
        with self._runners.running(lambda: [one.release for one in self.in_service().values()]):
            yield

    def _means(self, entry: RegisteredModel, label: str) -> bool:
        if label not in self._aliases() and label not in _labels(entry.release.folder.parent):
            return label in (entry.release.job, entry.release.candidate.model_digest)
        try:
            return self.find(label).release.job == entry.release.job
        except NotFoundError:
            return False


def _match(wanted: str, entries: dict[str, RegisteredModel]) -> RegisteredModel | None:
    for name, entry in entries.items():
        if wanted in (name, entry.release.job, entry.release.candidate.model_digest):
            return entry
    return None


def _labels(run: Path) -> tuple[str, ...]:
    """A run's name, id and digest. The report is not signed: it labels a model, and decides nothing."""
    return _reported(run)[0]


def _date(run: Path) -> float:
    return _reported(run)[1]


def _reported(run: Path) -> tuple[tuple[str, ...], float]:
    try:
        return _reported_at(run, _stamp(run / "report.json"))
    except (OSError, ReticentError):
        return (), math.inf


@lru_cache(maxsize=1024)
def _reported_at(run: Path, stamp: object) -> tuple[tuple[str, ...], float]:
    """A report with no date is older than any that has one."""
    report = read_report(run)
    labels = dict.fromkeys(map(str, (report.job.get("name", ""), report.job.get("id"), report.model_digest)))
    return tuple(labels), report.date.timestamp() if report.date else 0.0


def _digest(folder: Path) -> str:
    """The files are hashed again only once one of them has changed."""
    return _digest_at(folder, frozenset(map(_stamp, folder.iterdir())))


@lru_cache(maxsize=1024)
def _digest_at(folder: Path, stamps: object) -> str:
    return model_digest(folder)


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_ino, status.st_size, status.st_ctime_ns
