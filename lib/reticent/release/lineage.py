"""The releases that a model goes on from."""

from contextlib import suppress
from pathlib import Path

from reticent.errors import InputError, ReticentError
from reticent.identity.statements import verdict_name
from reticent.release.evidence import Release, is_withdrawn
from reticent.release.run_folder import runs_in
from reticent.report import Report, read_report
from reticent.report.model import Ancestor


def as_ancestor(release: Release, report: Report) -> Ancestor:
    if report.model_digest != release.candidate.model_digest:
        raise InputError(f"{release.folder.parent}: its report is of another model; restore the run's own")
    assert release.decision != "withheld"
    job = report.settings()
    return Ancestor(
        job=release.job,
        name=job.name,
        date=report.date,
        model_digest=report.model_digest,
        verdict=release.decision,
        audits={name: verdict_name(one.finding) for name, one in sorted(release.verdicts.items())},
        privacy=job.privacy,
    )


def withdrawn_ancestors(run: Path) -> list[str]:
    """Their jobs' ids, of those that lie beside the run, or where its own `from` and theirs lead."""
    report = _report(run)
    if report is None or not report.lineage:
        return []
    places, followed = runs_in(run.resolve().parent), report
    for _ in report.lineage:
        places.append(parent := Path(followed.job.get("from") or ""))
        followed = _report(parent) or followed
    withdrawn = {one.job.get("id") for one in map(_report, filter(is_withdrawn, places)) if one}
    withdrawn |= {one.job for one in report.lineage if is_withdrawn(run.resolve().parent / one.job)}
    return [one.job for one in report.lineage if one.job in withdrawn]


def _report(run: Path) -> Report | None:
    with suppress(ReticentError):
        return read_report(run)
    return None


def descendants(run: Path, job: str) -> list[Path]:
    """The runs beside this one that go on from it, and have a model."""
    others = (
        one for one in runs_in(run.resolve().parent) if (one / "model").exists() and not is_withdrawn(one)
    )
    return [
        one for one in others if (report := _report(one)) and any(each.job == job for each in report.lineage)
    ]
