"""Which run a path stands for, and whose roots its verdicts are checked against.

A user may name a run's folder, the `model/` in it, an export, or a merged export.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reticent.digests import file_sha256
from reticent.errors import InputError, WithheldError
from reticent.identity import TrustStore
from reticent.storage.documents import VersionedJson

AUDITED = "audited"  # in a merged export, the folder that the verdicts are for


class MergedFiles(VersionedJson):
    """export.json: the SHA-256 of each merged file. Nobody signs it."""

    files: dict[str, str]

    @classmethod
    def of(cls, folder: Path) -> Self:
        """The card is left out, since its owner may add to it."""
        paths = (path for path in sorted(folder.iterdir()) if path.is_file() and path.name != "README.md")
        return cls(files={path.name: file_sha256(path) for path in paths if not path.name.startswith(".")})


@dataclass(frozen=True)
class RunFolder:
    """Where a path's evidence lies, or would. Resolving a path checks nothing."""

    path: Path  # holds verdicts.json and model/
    merged: Path | None = None  # the merged export around it

    @classmethod
    def resolve(cls, path: Path | str) -> Self:
        path = Path(path)
        if (path / "verdicts.json").exists():
            return cls(path)
        if any((path / AUDITED / file).exists() for file in ("verdicts.json", "export.json", "model")):
            return cls(path / AUDITED, path)
        runs = [cls(one.parent) for one in (path, path.resolve()) if one.name == "model"]  # or a link to it
        return max(runs, key=lambda run: run.has_evidence, default=cls(path))

    @property
    def has_evidence(self) -> bool:
        """False for a model from elsewhere."""
        return self.merged is not None or (self.path / "verdicts.json").exists()

    @property
    def weights(self) -> Path:
        """The files that other tools load."""
        return self.merged or self.path / "model"

    @property
    def silo_state(self) -> Path | None:
        """The state folder of the silo that keeps this run, if one does."""
        state = self.path.resolve().parent.parent
        return state if (state / "jobs.sqlite").exists() else None

    def check_merged(self) -> None:
        if self.merged and MergedFiles.read(self.path / "export.json") != MergedFiles.of(self.merged):
            raise WithheldError(f"{self.merged} has changed since it was exported; export it again")

    def pki(self, named: Path | None) -> Path | None:
        """A run in a silo's state belongs to the institution whose folder holds it."""
        if named or os.environ.get("RETICENT_PKI") or (state := self.silo_state) is None:
            return own_pki(named)
        for folder in (state, *state.parents, Path()):
            if (folder / "pki/trusted").is_dir():
                return folder / "pki"
        raise InputError(f"{self.path} is a silo's run; name that institution's pki folder with --pki")

    def trust(self, pki: Path | None, recorded_roots: bool) -> TrustStore | None:
        """None where the roots that the run itself records are to be believed."""
        folder = None if recorded_roots else self.pki(pki)
        return None if folder is None else TrustStore(folder)


def own_pki(named: Path | None) -> Path | None:
    """The institution's pki folder: the one that is named, or else ./pki if it exists."""
    if chosen := named or os.environ.get("RETICENT_PKI"):
        return Path(chosen)
    return Path("pki") if Path("pki/trusted").is_dir() else None


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run's, or else the runs in it or in its `runs/`."""
    if (run := RunFolder.resolve(folder)).has_evidence:
        return [run.merged or run.path]
    patterns = ("*/verdicts.json", "runs/*/verdicts.json")
    return sorted({path.parent for pattern in patterns for path in folder.glob(pattern)})


def finished_runs(state: Path) -> list[Path]:
    """Of a silo, which writes report.json last."""
    return sorted(report.parent for report in state.glob("runs/*/report.json"))
