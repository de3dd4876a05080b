"""A study, its arms, and where their results lie."""

import hashlib
import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from reticent.errors import InputError

ROOT = Path(__file__).resolve().parents[2]
FORMAT = 1

Json = dict[str, Any]
Profile = Literal["tiny", "cpu", "paper"]


@dataclass(frozen=True)
class Arm:
    """`run` gets a folder of its own, which holds what an interrupted attempt left.

    `minutes` is a rough cost, which only orders the arms. An arm starts after those that it `needs`, and
    finds their files in `folder.parent / name` and their results by `result_of`. With `settings`, the part of
    the study's that decides its result, it outlives a change to the rest.
    """

    run: Callable[[Path], Json]
    minutes: float = 1
    needs: tuple[str, ...] = ()
    settings: Json | None = None


@dataclass(frozen=True)
class Study:
    """`settings` and `seeds` are all that decides the arms' results. `summarize` gets those by arm."""

    settings: Json
    seeds: Sequence[int]
    arms: Mapping[str, Arm]
    summarize: Callable[[Mapping[str, Json]], Json]

    def __post_init__(self) -> None:
        for name, arm in self.arms.items():
            if not re.fullmatch(r"\w[\w.=+-]*", name):
                raise ValueError(f"the arm {name!r} needs a name that a file can have")
            if unknown := set(arm.needs) - set(self.arms):
                raise ValueError(f"the arm {name} needs {min(unknown)}, which is no arm")
        TopologicalSorter({name: arm.needs for name, arm in self.arms.items()}).prepare()

    def digest(self, arm: str) -> str:
        text = json.dumps([self.arms[arm].settings or self.settings, list(self.seeds)], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def chain_minutes(self, name: str) -> float:
        """The cost of an arm and of the longest chain that waits for it."""
        waiting = (other for other, arm in self.arms.items() if name in arm.needs)
        return self.arms[name].minutes + max(map(self.chain_minutes, waiting), default=0)


@dataclass(frozen=True)
class Plan:
    """One profile of a study, in one work folder."""

    name: str
    profile: Profile
    work: Path
    study: Study

    @classmethod
    def load(cls, name: str, profile: Profile, work: Path) -> "Plan":
        if name not in study_names():
            raise InputError(f"there is no study {name}; choose from {', '.join(study_names())}")
        package = importlib.import_module(f"studies.{name.replace('-', '_')}")
        return cls(name, profile, work.resolve(), package.study(profile))

    @property
    def folder(self) -> Path:
        return self.work / self.name / self.profile

    def result_file(self, arm: str) -> Path:
        return _result_file(self.folder, arm)

    def log_file(self, arm: str) -> Path:
        return self.folder / f"{arm}.log"

    def finished(self) -> dict[str, Json]:
        """The record of each arm that is done."""
        files = {arm: self.result_file(arm) for arm in self.study.arms}
        records = {arm: json.loads(file.read_text()) for arm, file in files.items() if file.exists()}
        for arm, record in records.items():
            if record["format"] > FORMAT or record["settings_digest"] != self.study.digest(arm):
                raise InputError(
                    f"{files[arm]} is from other settings, or a newer version; "
                    f"remove it and the folder {arm} beside it, or name another --work"
                )
        return records


def result_of(needed: str, folder: Path) -> Json:
    """The result of an arm that the one in `folder` needs."""
    result: Json = json.loads(_result_file(folder.parent, needed).read_text())["result"]
    return result


def _result_file(folder: Path, arm: str) -> Path:
    return folder / f"{arm}.json"


def study_names() -> list[str]:
    packages = pkgutil.iter_modules([str(ROOT / "studies")])
    return [one.name.replace("_", "-") for one in packages if one.ispkg and one.name != "harness"]
