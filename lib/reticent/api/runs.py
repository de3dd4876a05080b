"""Work that writes a folder and returns its report: training alone or together, and auditing any model."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from reticent.errors import InputError
from reticent.identity.principal import check_name
from reticent.progress import JobProgress, silent_job
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.site.local_policy import dataset_from, default_state, job_dataset, settings_from, site_policy

if TYPE_CHECKING:
    from reticent.audit import Audit
    from reticent.report import Report

File = Path | str
JobSource = File | Mapping[str, Any] | Job
PolicySource = File | Mapping[str, Any] | SitePolicy | None

MAX_SILOS = 63


def train(
    job: JobSource,
    data: File | None,
    out: File,
    *,
    site: PolicySource = None,
    state: File | None = None,
    deidentify: bool = False,
    progress: JobProgress = silent_job,
    allow_unenforced: bool = False,
    **columns: Any,
) -> "Report":
    """Trains and audits at one institution alone, as `reticent train` does.

    `job` and `site` are the paths of a job and a site policy, or mappings of their keys. `columns` are the
    command's file flags. With `data=None`, the records are those of the policy's data set. A withheld
    model is a result and not an error, so look at the report's verdict. With `allow_unenforced`, the job's
    `from` may be an unenforced run.

        report = train("job.yaml", "notes.csv", "runs/notes", text="note", subject="patient_id")
        print(report.verdict, report.utility.tuned)
    """
    from reticent.site.local_training import train_local

    job, policy = settings_from(job, Job), site_policy(site, deidentify)
    dataset = job_dataset(policy, job, data, **columns)
    return train_local(
        job,
        policy,
        dataset,
        Path(out),
        Path(state or default_state()),
        progress,
        allow_unenforced=allow_unenforced,
    )


def simulate(
    job: JobSource,
    data: File | Mapping[str, File] | None,
    out: File,
    *,
    silos: int | None = None,
    silo_index: Mapping[str, File] | None = None,
    site: PolicySource = None,
    state: File | None = None,
    deidentify: bool = False,
    progress: JobProgress = silent_job,
    allow_unenforced: bool = False,
    **columns: Any,
) -> "Report":
    """Runs a federated job on the real services, as processes on this machine, as `reticent simulate` does.

    `data` maps each silo's name to its file, or is one file whose subjects are divided among `silos` silos.
    `silo_index` gives named silos their own indexes. The rest is as for `train`.

        report = simulate("job.yaml", "notes.csv", "runs/three", silos=3, text="note", subject="patient_id")
        print({name: silo.audit.verdict for name, silo in report.silos.items()})
    """
    from reticent.simulation.run import run_simulation

    files: dict[tuple[str, ...], File | None]
    if isinstance(data, Mapping) and data and silos is None:
        if len({name.lower() for name in data}) < len(data):
            raise InputError("two silos' names differ only in case; each silo needs a name of its own")
        files = {(check_name(name),): file for name, file in data.items()}
    elif not isinstance(data, Mapping) and silos is not None and 2 <= silos <= MAX_SILOS:
        files = {tuple(f"silo-{n}" for n in range(1, silos + 1)): data}
    else:
        raise InputError(f"give either one file with `silos` from 2 to {MAX_SILOS}, or each silo's own file")
    indexes: dict[tuple[str, ...], Any] = {
        (name,): {"index": one} for name, one in (silo_index or {}).items()
    }
    if unknown := sorted(indexes.keys() - files.keys()):
        raise InputError(f"{unknown[0][0]} is given an index, and is no silo with a file of its own")
    job, policy = settings_from(job, Job), site_policy(site, deidentify)
    sources = {
        names: job_dataset(policy, job, file, **columns | indexes.get(names, {}))
        for names, file in files.items()
    }
    return run_simulation(
        job,
        policy,
        sources,
        Path(out),
        Path(state or default_state()),
        progress,
        allow_unenforced=allow_unenforced,
    )


def audit_model(
    model: File,
    members: File,
    non_members: File,
    out: File,
    *,
    reference: File | None = None,
    task: Literal["text", "instruction"] | None = None,
    sample: int | None = None,
    max_length: int = 128,
    site: PolicySource = None,
    send_records: bool = False,
    endpoint_model: str | None = None,
    ca: File | None = None,
    progress: JobProgress = silent_job,
    **columns: Any,
) -> "Audit":
    """Attacks any model with records that it did and did not see, as `reticent audit` does.

    `model` is a folder, a hub name or an endpoint's URL. Records go to an endpoint only with `send_records`.

        audit = audit_model("runs/notes", "notes.csv", "unseen.csv", "audits/notes", text="note")
        print(audit.verdict, audit.findings)
    """
    from reticent.site.external_audit import AuditRequest, run_request

    if (sample is not None and sample < 1) or max_length < 8 or task not in (None, "text", "instruction"):
        raise InputError(
            "`sample` must be at least 1, `max_length` at least 8, and `task` text or instruction"
        )
    policy = site_policy(site)
    request = AuditRequest(
        model=str(model),
        reference=None if reference is None else str(reference),
        endpoint_model=endpoint_model,
        members=dataset_from(members, **columns),
        non_members=dataset_from(non_members, **columns),
        task=task,
        sample=sample,
        max_length=max_length,
        policy=policy.audit,
        data=policy.data,
    )
    root = Path(ca) if ca else None
    return run_request(
        request, Path(out), send_records=send_records, ca=root, progress=partial(progress, "model")
    )
