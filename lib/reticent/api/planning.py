"""Looking ahead at a local run, with no training."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reticent.api.runs import File, JobSource, PolicySource
from reticent.progress import JobProgress, silent_job
from reticent.settings.job import Job
from reticent.site.local_policy import default_state, job_dataset, settings_from, site_policy

if TYPE_CHECKING:
    from reticent.site.forecast.result import Forecast


def plan(
    job: JobSource,
    data: File | None = None,
    *,
    site: PolicySource = None,
    state: File | None = None,
    deidentify: bool = False,
    allow_unenforced: bool = False,
    progress: JobProgress = silent_job,
    **columns: Any,
) -> "Forecast":
    """Says what `train` would do with the same arguments, as `reticent plan` does. It spends no ε.

    A job that would be declined is a result and not an error, so look at `problems`. The memory is the peak
    of this process, so it includes whatever the caller holds or has held.

        forecast = plan("job.yaml", "notes.csv", text="note", subject="patient_id")
        print(forecast.problems, forecast.cut_records, forecast.seconds, forecast.peak_mib)
    """
    began = time.process_time()
    from reticent.site.forecast.local import forecast_local

    job, policy = settings_from(job, Job), site_policy(site, deidentify)
    dataset, folder = job_dataset(policy, job, data, **columns), Path(state or default_state())
    importing = time.process_time() - began
    forecast = forecast_local(job, policy, dataset, folder, progress, allow_unenforced=allow_unenforced)
    return forecast.after_start_up(importing)
