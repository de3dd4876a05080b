"""All of a job that an officer sees before deciding. It is made without reading any record."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from reticent.errors import ReticentError
from reticent.federation.analyst import signed_by_submitter
from reticent.federation.phases import stage_name
from reticent.privacy.accountant import calibrate
from reticent.privacy.budget import LedgerEntry, entries_for, held
from reticent.report.model import OfficerDecision
from reticent.settings.job import Job, Privacy
from reticent.settings.policy import SitePolicy
from reticent.site.admission import population_of
from reticent.site.plan import at_this_site
from reticent_silo.invitation import job_digest, job_of
from reticent_silo.job_store import Awaited, StoredJob
from reticent_silo.stores import SiloStores

DRAFT = "draft.html"  # in a run's folder, the report that an officer reads before signing off

_calibrate = lru_cache(maxsize=16)(calibrate)


class Cost(BaseModel):
    """What a job with differential privacy takes of a population's budget."""

    epsilon: float
    delta: float
    unit: str
    population: str
    before: float  # spent or reserved by other jobs
    after: float | None  # None if the data set declares no `size`
    cap: float | None


class JobReview(BaseModel):
    """The attributes are the keys of `reticent job show --json`."""

    id: str
    name: str
    purpose: str
    submitter: str
    submitter_signed: bool  # false: only the aggregator says who it was
    peers: list[str]
    received: datetime | None
    settings: dict[str, Any]
    source: str | None  # of the site's records
    deidentify: bool
    privacy: Privacy | None
    cost: Cost | None
    digest: str
    awaits: Awaited | None
    model_digest: str | None  # that awaits a sign-off
    stage: str
    cause: str
    rounds_done: int
    waiting_for: list[str]
    declined: dict[str, str]
    finished: bool
    decisions: list[OfficerDecision]
    report: str | None  # the page's path


def review(stores: SiloStores, stored: StoredJob) -> JobReview:
    invitation, status, policy = stored.invitation, stored.status, stores.policy()
    job, run = job_of(invitation), stores.runs / stored.id
    dataset, digest = policy.datasets.get(job.dataset), job_digest(invitation, policy)
    awaits = awaited(stores, stored, digest)
    pages = [page for page in (run / "report.html", run / DRAFT) if page.exists()]
    return JobReview(
        id=stored.id,
        name=job.name,
        purpose=job.purpose,
        submitter=invitation.submitter,
        submitter_signed=signed_by_submitter(stores.trust, invitation),
        peers=[name for name in invitation.invited if name != stores.name],
        received=stored.received,
        settings=json.loads(job.model_dump_json()),
        source=dataset.source if dataset else None,
        deidentify=policy.data.deidentify and not job.spec.is_tabular,
        privacy=job.privacy,
        cost=None if stored.finished else _cost(stores, stored.id, job, policy),
        digest=digest,
        awaits=awaits,
        model_digest=stored.model if awaits == "sign-off" else None,
        stage=_stage(stores, stored),
        cause=status.cause,
        rounds_done=len(status.rounds),
        waiting_for=[] if stored.finished else list(status.waiting_for),
        declined=dict(status.left),
        finished=stored.finished,
        decisions=stores.jobs.decisions(stored.id),
        report=str(pages[0]) if pages else None,
    )


def awaited(stores: SiloStores, stored: StoredJob, digest: str) -> Awaited | None:
    """What the silo asked for, unless an officer has since answered."""
    answer = ("approved", digest) if stored.awaits == "approval" else ("signed off", stored.model or "")
    decided = stores.jobs.refusal(stored.id) or stores.jobs.has_decided(stored.id, *answer)
    return None if decided else stored.awaits


def _stage(stores: SiloStores, stored: StoredJob) -> str:
    if not stored.status.stage:
        return "ended" if stored.finished else "inviting"
    if (
        stored.finished
        and stores.name in stored.status.left
        and not (stores.runs / stored.id / "report.json").exists()
    ):
        return "left"
    return stage_name(stored.status.stage)


def _cost(stores: SiloStores, job_id: str, job: Job, policy: SitePolicy) -> Cost | None:
    if job.privacy is None or (dataset := policy.datasets.get(job.dataset)) is None:
        return None
    try:
        name, population = population_of(policy, dataset, job)
        others = [
            one
            for one in entries_for(stores.site.ledger.entries(), name, population.unit)
            if one.job != job_id
        ]
        after, own = None, at_this_site(job, policy).training
        if dataset.size:
            steps = {
                "size": dataset.size,
                "batch_size": own.batch_size,
                "epochs": own.epochs,
                "rounds": job.rounds,
            }
            entry = LedgerEntry(
                job_id, stores.name, job.name, name, _calibrate(job.privacy, **steps), job.rounds
            )
            after = held([*others, entry], population.delta)
    except ReticentError:  # the silo declines such a job
        return None
    return Cost(
        **job.privacy.model_dump(exclude={"clip"}),
        population=name,
        before=held(others, population.delta),
        after=after,
        cap=population.epsilon,
    )


def cost_in_words(job: JobReview) -> str:
    if job.privacy is None:
        return "No differential privacy: no ε bounds what the model reveals, and the other members see it"
    own = f"ε = {job.privacy.epsilon:g} at δ = {job.privacy.delta:g}, for each {job.privacy.unit}"
    if (cost := job.cost) is None:
        return own
    after = "" if cost.after is None else f", and {cost.after:.2f} with this job"
    cap = "There is no cap" if cost.cap is None else f"The cap is {cost.cap:g}"
    return f"{own}. The population {cost.population} has used ε = {cost.before:.2f}{after}. {cap}"
