"""A federated job on a local consortium, from the user's files to the run's folder."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from reticent.errors import InputError, ReticentError
from reticent.federation.analyst import raise_if_undecided
from reticent.federation.phases import list_reasons, stage_name
from reticent.monitoring.actions import local_user
from reticent.privacy.forgotten import Forgotten, ForgottenStore
from reticent.privacy.ledger import Ledger
from reticent.progress import JobProgress, silent_job
from reticent.records import read_records
from reticent.records.partition import partition
from reticent.report import Report, read_report
from reticent.report.files import write_report
from reticent.report.model import merge_reports
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.simulation.consortium import Consortium
from reticent.site.admission import admit_job, admit_peers
from reticent.site.local_policy import local_policy
from reticent.site.local_release import destination, finish, keep_probes, local_parent, with_absolute_parent
from reticent.site.local_run import LocalRun
from reticent.site.outcome import copy_model
from reticent.site.plan import without_forgotten
from reticent.site.state import SiteState


def run_simulation(
    job: Job,
    policy: SitePolicy,
    sources: Mapping[tuple[str, ...], Dataset],
    out: Path,
    state: Path | None,
    show: JobProgress = silent_job,
    *,
    allow_unenforced: bool = False,
) -> Report:
    """Each source is partitioned among its silos. With no `state`, the run keeps its own."""
    run, job = LocalRun(out), with_absolute_parent(job)
    silos = [silo for names in sources for silo in names]
    if job.silos and set(job.silos) != set(silos):
        raise InputError(f"the job's `silos` must be those of the run ({', '.join(silos)}), or be left out")
    policies = {
        silo: local_policy(policy, job, run.records(silo), silos, dataset.index, shares=len(names))
        for names, dataset in sources.items()
        for silo in names
    }
    for silo, own in policies.items():
        admit_job(own, job)
        admit_peers(own, silo, silos, silos)
    with run.opened():
        forgotten = ForgottenStore(state).read() if state else Forgotten()
        for names, dataset in sources.items():
            # Copies of one record at two silos would be held out by one and trained on by the other.
            counts = partition(
                without_forgotten(read_records(dataset, job), forgotten),
                [run.incoming(silo) for silo in names],
                deduplicate=len(names) > 1 and policy.data.deduplicate and not job.spec.is_tabular,
                independently=job.privacy is not None,
            )
            if not all(counts):
                raise InputError(f"{dataset.source} has too few subjects for {len(names)} silos")
        places = (state, *(dataset.index for dataset in sources.values()))
        job_id, job = run.claim("simulate", job, policy, places, silos)
        if (report := run.finished()) is not None:
            return report
        sites = [SiteState(state or run.work / "state", silo) for silo in silos]
        sites[0].subjects.note_local_run(job_id, run.out)
        try:
            parent = local_parent(job, sites[0], silos, allow_unenforced=allow_unenforced)
        except ReticentError:
            if not (run.work / "consortium").exists():
                run.abandon()
            raise
        served = job.model_copy(update={"parent": parent.release.job if parent else None})
        with Consortium(run.work / "consortium", silos, run.logs) as consortium:
            for site in sites:
                consortium.add_institution(site.name, policies[site.name], site.folder, job.parent)
            folders = _run(consortium, served, job_id, run, sites[0].ledger, show)
        for site in sites:
            if (consortium.run_folder(site.name, job_id) / "model").exists():
                keep_probes(site, job_id, consortium.plan(site.name, job_id))
        return finish(_gather(folders, destination(run.out, policy), job), run.out, policy)


def _run(
    consortium: Consortium, job: Job, job_id: str, run: LocalRun, ledger: Ledger, show: JobProgress
) -> list[Path]:
    """Returns each contributor's own run folder."""
    show("job", "starting the services", 0, None)
    consortium.start()
    consortium.until(lambda: consortium.analyst.submit(job, job_id), "starting the aggregator")
    status = consortium.analyst.watch(job_id, show, consortium.check)
    ledger.close(job_id)  # the silos may be stopped before they do
    left = dict(status.left)
    try:
        for silo in status.left:
            # One user runs every site, and may see the causes that the consortium is not told.
            if (cause := consortium.run_folder(silo, job_id) / "error.txt").exists():
                left[silo] = cause.read_text()
        raise_if_undecided(stage_name(status.stage), list_reasons(left) or status.cause)
    except ReticentError:
        run.abandon()
        raise
    show("job", "writing the report", job.rounds, job.rounds + 1)
    folders = [consortium.run_folder(silo, job_id) for silo in sorted(status.verdicts)]
    consortium.until(lambda: all((one / "report.json").exists() for one in folders) or None, "the reports")
    return folders


def _gather(folders: Sequence[Path], out: Path, job: Job) -> Report:
    report = merge_reports([read_report(folder) for folder in folders])
    report = report.model_copy(update={"job": report.job | {"from": job.parent}, "submitter": local_user()})
    if report.verdict != "withheld":
        copy_model(folders[0] / "model", out / "model", report.model_digest)
    shutil.copy(folders[0] / "verdicts.json", out)
    write_report(report, out)
    return report
