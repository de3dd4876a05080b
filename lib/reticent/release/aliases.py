"""Names that callers ask for, and that can be moved from one release to another in a folder of runs."""

import re
from pathlib import Path

from reticent.errors import InputError
from reticent.federation.terms import JOB_ID
from reticent.release.evidence import Release
from reticent.release.export import find_base
from reticent.release.loading import task_of
from reticent.settings.base import NAME_PATTERN
from reticent.storage.documents import VersionedJson
from reticent.storage.state_folder import locked

FILE = "aliases.json"


class _Aliases(VersionedJson):
    aliases: dict[str, str] = {}  # noqa: RUF012  # each one's run, by the name of its folder


def aliases_in(folder: Path) -> dict[str, Path]:
    return {name: folder / run for name, run in (_Aliases.read(folder / FILE) or _Aliases()).aliases.items()}


def aliases_of(run: Path) -> list[str]:
    run = run.resolve()
    return sorted(name for name, target in aliases_in(run.parent).items() if target == run)


def check_alias(name: str, release: Release) -> None:
    """What would make requests fail is found before the name is moved."""
    if not re.fullmatch(NAME_PATTERN, name) or JOB_ID.fullmatch(name):
        raise InputError("an alias is up to 63 letters, digits, - and _, and is not a job's id")
    task_of(release)
    if (base := find_base(release, None)) is not None:
        release.check_base(base)


def set_alias(name: str, release: Release) -> Path | None:
    """Returns the run that the name stood for until now."""
    run = release.folder.parent.resolve()
    with locked(run.parent):
        before = aliases_in(run.parent)
        after = {alias: target.name for alias, target in (before | {name: run}).items()}
        _Aliases(aliases=after).write(run.parent / FILE, mode=0o644)
    return before.get(name)
