"""What a silo checks of an invitation before it reads any record."""

import hashlib
import json
import logging
import os

from reticent.digests import digest
from reticent.errors import InputError, PolicyError
from reticent.federation.analyst import signed_by_submitter
from reticent.federation.terms import JOB_ID
from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.settings.policy import SitePolicy
from reticent.site.admission import admit_job, admit_peers
from reticent.site.parent import Parent, admit_parent, open_parent
from reticent.v1.aggregator_pb2 import JobStatus
from reticent_silo.stores import SiloStores

log = logging.getLogger(__name__)


def job_of(invitation: JobStatus) -> Job:
    """With the seed that it trains from."""
    job = parse_settings(invitation.spec, Job, origin="the job")
    if not invitation.reseeded:
        return job
    seed = int.from_bytes(digest(f"{job.seed} {invitation.id}".encode())[:8]) >> 1
    return job.model_copy(update={"seed": seed})


def job_digest(invitation: JobStatus, policy: SitePolicy) -> str:
    """What an approval is bound to: the job, who takes part, and which records are read and how."""
    dataset = policy.datasets.get(job_of(invitation).dataset)
    own = [
        part
        and {key: _real(value) for key, value in part.model_dump(mode="json", exclude_defaults=True).items()}
        for part in (dataset, policy.data, policy.training)
    ]
    parts = [invitation.id, invitation.spec, invitation.submitter, sorted(invitation.invited), *own]
    return f"sha256:{hashlib.sha256(json.dumps(parts).encode()).hexdigest()}"


def _real(value: object) -> object:
    """The silo and a command may have reached the policy's folder through different links."""
    return os.path.realpath(value) if isinstance(value, str) and value.startswith("/") else value


def admit(invitation: JobStatus, policy: SitePolicy, stores: SiloStores) -> Parent | None:
    """Returns the release that the job goes on from."""
    job = job_of(invitation)
    admit_peers(policy, stores.name, invitation.invited, stores.trust.institutions())
    if submitter := invitation.submitter:
        stores.trust.root(submitter)  # a member that was dropped spends no more of the budget
    if policy.submitters is not None:
        if submitter not in policy.submitters:
            raise PolicyError(f"the site policy's `submitters` does not list {submitter}")
        if not signed_by_submitter(stores.trust, invitation):
            raise PolicyError(
                f"the site policy sets `submitters`, and no analyst of {submitter} signed this job; submit "
                "it with `reticent job submit`"
            )
    admit_job(policy, job)
    if job.parent is None:
        return None
    parent = _open_parent(job.parent, stores)
    admit_parent(parent, job, stores.site, invitation.invited)
    return parent


def _open_parent(job: str, stores: SiloStores) -> Parent:
    """The cause of a refusal names the site's folders, and stays in its log."""
    config = stores.config
    if not JOB_ID.fullmatch(job):
        raise PolicyError("`from` takes the id of a released job")
    try:
        if config.simulated_parent:
            parent = open_parent(config.simulated_parent, None, allow_unenforced=True)
        else:
            parent = open_parent(stores.runs / job, stores.trust, allow_unenforced=config.allow_unenforced)
        if parent.release.job != job:
            raise InputError("its folder holds another job's release")
    except InputError as error:
        log.error("job %s cannot be gone on from: %s", job, error)
        raise PolicyError(
            f"the site holds no release of job {job} that it may go on from: it took no part in that job, or "
            "the model is withheld, unenforced or withdrawn, or an ancestor is withdrawn"
        ) from None
    return parent
