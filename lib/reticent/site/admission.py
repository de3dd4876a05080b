"""The site decides: whether its policy allows a job. A refusal goes to the consortium, and names the rule."""

from collections.abc import Collection

from reticent.errors import PolicyError
from reticent.federation.weighting import silos_needed
from reticent.privacy.budget import UNASSIGNED, default_population
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, Population, SitePolicy


def admit_job(policy: SitePolicy, job: Job) -> Dataset:
    for model in job.models:
        if model not in (policy.models or ()):
            raise PolicyError(f"the site policy's `models` does not list {model}")
    for key, asked in (("max_rounds", job.rounds), ("max_epochs", job.rounds * job.training.epochs)):
        if asked > (getattr(policy, key) or asked):
            raise PolicyError(
                f"the site policy's `{key}` is {getattr(policy, key)}, and this job has {asked} in all"
            )
    if job.stop_on_leak and not policy.audit.every_round:
        raise PolicyError(
            "`stop_on_leak` needs an audit of each round: the site policy's `audit.every_round`"
        )
    dataset = policy.datasets.get(job.dataset)
    if dataset is None:
        offered = ", ".join(sorted(policy.datasets))
        fix = f"set the job's `dataset` to one of {offered}" if offered else "it lists none"
        raise PolicyError(f"the site policy's `datasets` has no entry for {job.dataset}; {fix}")
    if job.spec.trainer == "retrieval" and dataset.index is None:
        raise PolicyError(
            f"{job.task} needs an index: give --index, or `index` for {job.dataset} in the policy"
        )
    allowed = dataset.table.digest if dataset.table else None
    if job.table and job.table.digest != allowed and (allowed or not dataset.dealt):
        raise PolicyError(
            f"a schema chooses the columns that are read, and this job's is not the `schema` of "
            f"{job.dataset} in the site policy; the order of its features counts too"
        )
    if (job.labels or job.table) and dataset.size is None and not dataset.dealt:
        raise PolicyError(
            f"the site policy must declare the `size` of {job.dataset}: a count of the records that have the "
            "job's labels would tell of those labels"
        )
    name, population = population_of(policy, dataset, job)
    if job.privacy is None:
        # Any of the site's populations might be the one that unassigned records belong to.
        concerned = policy.populations if name == UNASSIGNED else {name: population}
        if strict := [name for name, one in concerned.items() if one.require_dp]:
            raise PolicyError(
                f"the site policy sets `require_dp` for {strict[0]}, and this job has no differential privacy"
            )
    elif job.privacy.unit != population.unit:
        raise PolicyError(
            f"the site policy counts the privacy of {name} by {population.unit}, and ε for one unit does not "
            f"add to ε for the other; set the job's `privacy.unit` to {population.unit}"
        )
    return dataset


def population_of(policy: SitePolicy, dataset: Dataset, job: Job) -> tuple[str, Population]:
    """Whom the job is charged to."""
    if dataset.population is not None:
        if dataset.population not in policy.populations:
            raise PolicyError(f"the site policy's `populations` has no entry for {dataset.population}")
        return dataset.population, policy.populations[dataset.population]
    if len(policy.populations) == 1:
        return next(iter(policy.populations.items()))
    if job.privacy is None:
        return UNASSIGNED, Population()
    if policy.populations:
        raise PolicyError("the site policy has several `populations`, and this data set names none of them")
    return default_population(job.privacy.unit), Population(unit=job.privacy.unit)


def admit_peers(policy: SitePolicy, site: str, invited: Collection[str], pinned: Collection[str]) -> None:
    peers = set(invited) - {site}
    if unknown := peers - set(policy.peers or ()):
        raise PolicyError(f"the site policy's `peers` does not list {', '.join(sorted(unknown))}")
    if unknown := peers - set(pinned):
        raise PolicyError(f"no root is pinned for {', '.join(sorted(unknown))}; see `reticent pki trust`")
    if len(peers) + 1 < policy.min_contributors:
        raise PolicyError(
            f"the site policy's `min_contributors` is {policy.min_contributors}, and the job has "
            f"{len(peers) + 1} silos; invite more, or lower it (never under 2)"
        )
    if len(peers) + 1 < (least := least_contributors(policy)):
        raise PolicyError(
            f"the site policy's `max_share` is {policy.max_share:g}, which takes {least} silos, and the job "
            f"has {len(peers) + 1}; invite more, or raise it"
        )


def least_contributors(policy: SitePolicy) -> int:
    return max(policy.min_contributors, silos_needed(policy.max_share or 1))
