"""The site decides: whether its policy allows a job. A refusal goes to the consortium, and names the rule."""

from collections.abc import Collection

from reticent.errors import PolicyError
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy


def admit_work(policy: SitePolicy, job: Job) -> Dataset:
    if job.model not in (policy.models or ()):
        raise PolicyError(f"the site policy's `models` does not list {job.model}")
    dataset = policy.datasets.get(job.dataset)
    if dataset is None:
        raise PolicyError(f"the site policy's `datasets` has no entry for {job.dataset}")
    if dataset.population is None:
        # Any of the site's populations might be the one that these records belong to.
        populations = policy.populations
    elif dataset.population in policy.populations:
        populations = {dataset.population: policy.populations[dataset.population]}
    else:
        raise PolicyError(f"the site policy's `populations` has no entry for {dataset.population}")
    for name, population in populations.items():
        if population.require_dp:
            raise PolicyError(
                f"the site policy sets `require_dp` for {name}, and this job has no differential privacy"
            )
    return dataset


def admit_peers(policy: SitePolicy, site: str, invited: Collection[str], pinned: Collection[str]) -> None:
    peers = set(invited) - {site}
    if strangers := peers - set(policy.peers or ()):
        raise PolicyError(f"the site policy's `peers` does not list {', '.join(sorted(strangers))}")
    if strangers := peers - set(pinned):
        raise PolicyError(f"no root is pinned for {', '.join(sorted(strangers))}; see `reticent pki trust`")
    if len(peers) + 1 < policy.min_contributors:
        raise PolicyError(
            f"the site policy's `min_contributors` is {policy.min_contributors}, and the job has "
            f"{len(peers) + 1} silos; invite more, or lower it (never under 2)"
        )
