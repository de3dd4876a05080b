"""Where each finished run's model stands, for `reticent model list` and the console."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reticent.errors import ReticentError
from reticent.identity import TrustStore
from reticent.release import withdrawal
from reticent.release.aliases import aliases_of
from reticent.release.lineage import withdrawn_ancestors
from reticent.release.loading import open_release
from reticent.report import read_report


@dataclass(frozen=True)
class ListedRun:
    """The attributes are the keys of `reticent model list --json`."""

    run: str
    name: str | None
    job: str | None
    model_digest: str | None
    cause: str | None  # for which it may not be used
    status: str
    roots: str
    aliases: list[str]
    withdrawn_ancestors: list[str]


def list_run(run: Path, trust: TrustStore | None) -> ListedRun:
    name = job = digest = cause = None
    with suppress(ReticentError):
        name = str(read_report(run).job.get("name", ""))
    try:
        release = open_release(run, trust, allow_unenforced=True)
    except ReticentError as error:
        status = "withdrawn" if (run / withdrawal.FILE).exists() else "withheld"
        cause = str(error).removeprefix(f"{run}: ")
    else:
        status, job, digest = release.decision, release.job, release.candidate.model_digest
    roots = "pinned" if trust else "recorded"
    return ListedRun(
        str(run), name, job, digest, cause, status, roots, aliases_of(run), withdrawn_ancestors(run)
    )
