"""A site policy that loads, and under which a job could be admitted."""

from collections.abc import Iterator
from pathlib import Path

from reticent.settings.policy import SitePolicy
from reticent.site.admission import least_contributors
from reticent.site.doctor.finding import POLICY, Finding


def check_policy(path: Path, policy: SitePolicy, name: str | None) -> list[Finding]:
    counts = f"{len(policy.models or ())} model(s), {len(policy.datasets)} data set(s)"
    approval = f"approval is {policy.approval.jobs} for jobs, and {policy.approval.releases} for releases"
    return list(_faults(path.name, policy, name)) or [POLICY.ok(f"{path.name} lists {counts}; {approval}")]


def _faults(file: str, policy: SitePolicy, name: str | None) -> Iterator[Finding]:
    if not policy.datasets:
        yield POLICY.failed(
            f"{file} lists no data set, so every job is declined",
            "add one to `datasets`, such as notes: {path: notes.csv, text: note, subject: patient_id}",
        )
    if not policy.models and not any(dataset.table for dataset in policy.datasets.values()):
        yield POLICY.failed(
            f"{file} lists no model, so every job is declined", "list those that you allow in `models`"
        )
    if (count := len(set(policy.peers or ()) - {name}) + 1) < (least := least_contributors(policy)):
        key = "lower `min_contributors`" if least == policy.min_contributors else "raise `max_share`"
        yield POLICY.failed(
            f"{file} asks for {least} silos in a job, and with its `peers` there are {count}",
            f"add members to `peers`, as `reticent join accept` does, or {key}",
        )
    for key, dataset in policy.datasets.items():
        if dataset.population is not None and dataset.population not in policy.populations:
            yield POLICY.failed(
                f"the data set {key} is of the population {dataset.population}, which has no entry",
                "add it to `populations`",
            )
        elif dataset.population is None and len(policy.populations) > 1:
            yield POLICY.warning(
                f"the data set {key} names none of the `populations`, so jobs with DP are declined",
                "set its `population`",
            )
        if dataset.table and dataset.size is None:
            yield POLICY.failed(
                f"the table {key} has no `size`, so its jobs are declined", "declare its `size`"
            )
    if not policy.audit.enforce:
        yield POLICY.warning("this site has waived its veto over releases", "set `audit.enforce: true`")
