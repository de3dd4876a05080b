"""What each page of the console shows, and what each form does. The caller is a verified officer."""

import base64
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from reticent.errors import InputError, NotFoundError, ReticentError, RunError
from reticent.federation.terms import JOB_ID
from reticent.identity import Caller
from reticent.monitoring.actions import Action, read_actions
from reticent.recovery.witness import Witness
from reticent.release.aliases import aliases_in
from reticent.release.evidence import is_withdrawn
from reticent.release.lineage import descendants
from reticent.release.listing import list_run
from reticent.release.run_folder import finished_runs
from reticent.report import read_report, text
from reticent.v1.aggregator_pb2 import Activity
from reticent_silo import consent
from reticent_silo.invitation import job_of
from reticent_silo.job_store import StoredJob
from reticent_silo.officer import Officer, may_withdraw
from reticent_silo.review import DRAFT, JobReview, cost_in_words, review
from reticent_silo.stores import SiloStores

_JOBS, _LOG_ENTRIES = 100, 100
# A report is one file, with its style in it.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_DONE = {
    "approved": "You approved the job.",
    "rejected": "You rejected it. The submitter gets your reason.",
    "left": "This site leaves the job.",
    "signed-off": "You signed the model off. It is released once every site has.",
    "withdrawn": "The model is withdrawn here, and the other contributors are being told.",
    "alias": "The name now answers with this model.",
}


@dataclass(frozen=True)
class Visit:
    """One request of an officer's."""

    officer: Officer
    caller: Caller
    witness: Witness
    activity: Activity | None  # what the silo is doing
    csrf: str
    can_sign_out: bool  # not with a certificate, which the browser would go on showing
    http: Request
    form: Mapping[str, str]

    @property
    def stores(self) -> SiloStores:
        return self.officer.stores

    @property
    def job(self) -> str:
        if not JOB_ID.fullmatch(job := self.http.path_params["job"]):
            raise NotFoundError("there is no such page")
        return str(job)

    @property
    def notice(self) -> str:
        return _DONE.get(self.http.query_params.get("done", ""), "")

    @property
    def obstacle(self) -> str:
        """Why the silo does no work, if so."""
        try:
            self.witness.require()
        except ReticentError as error:
            return str(error)
        return ""

    def page(self, template: str, **values: Any) -> Response:
        return render(template, self.stores.name, self, **values)

    def confirm(self) -> None:
        if self.form.get("confirmed") != "yes":
            raise InputError("this cannot be undone; go back, and tick the box to confirm it")


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("reticent_silo.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(when=text.when, counted=text.counted)
    environment.globals.update(text=text, cost_in_words=cost_in_words)
    return environment


def render(template: str, site: str, visit: Visit | None, status: int = 200, **values: Any) -> Response:
    page = _templates().get_template(f"{template}.html.jinja")
    return HTMLResponse(page.render(site=site, visit=visit, **values), status)


def waiting(visit: Visit) -> Response:
    stores, stored = visit.stores, visit.stores.jobs.unfinished()
    releases = [list_run(run, stores.trust) for run in _released(stores) if read_report(run).lineage]
    flagged = [Path(one.run).name for one in releases if one.withdrawn_ancestors and not one.cause]
    subjects = stores.site.subjects
    to_train_again = [
        job
        for job in subjects.releases()
        if subjects.holds_forgotten(job, trained=True) and not is_withdrawn(stores.runs / job)
    ]
    names = {job: name for job, (name, _) in subjects.releases().items()}
    return visit.page(
        "waiting",
        job=review(stores, stored) if stored else None,
        flagged=flagged,
        to_train_again=to_train_again,
        names=names,
    )


def jobs(visit: Visit) -> Response:
    stores = visit.stores
    return visit.page(
        "jobs", jobs=[one for stored in stores.jobs.latest(_JOBS) if (one := _readable(stores, stored))]
    )


def job(visit: Visit) -> Response:
    shown = review(visit.stores, visit.stores.jobs.get(visit.job))
    settings = yaml.safe_dump(shown.settings, sort_keys=False, allow_unicode=True)
    run = visit.stores.runs / shown.id
    return visit.page(
        "job",
        job=shown,
        settings=settings,
        has_model=(run / "model").exists(),
        may_withdraw=may_withdraw(visit.stores, shown.id) and not is_withdrawn(run),
    )


def report(visit: Visit) -> Response:
    run = visit.stores.runs / visit.job
    for page in (run / "report.html", run / DRAFT):
        if page.exists():
            visit.stores.actions.record(visit.officer.author, "read a report", durably=False, job=visit.job)
            return HTMLResponse(page.read_bytes(), headers={"Content-Security-Policy": _REPORT_POLICY})
    raise NotFoundError("this job has no report at this site")


def approve(visit: Visit) -> Response:
    visit.officer.approve(visit.job, visit.form.get("digest", ""))
    return _back("jobs", visit, "approved")


def sign_off(visit: Visit) -> Response:
    visit.confirm()
    visit.officer.sign_off(visit.job, visit.form.get("digest", ""))
    return _back("jobs", visit, "signed-off")


def reject(visit: Visit) -> Response:
    visit.officer.reject(visit.job, visit.form.get("reason", ""))
    return _back("jobs", visit, "rejected")


def leave(visit: Visit) -> Response:
    visit.confirm()
    visit.officer.leave(visit.job, visit.form.get("reason", ""))
    return _back("jobs", visit, "left")


def releases(visit: Visit) -> Response:
    stores = visit.stores
    listed = [(run.name, list_run(run, stores.trust), read_report(run)) for run in _released(stores)]
    return visit.page(
        "releases", releases=sorted(listed, key=lambda one: str(one[2].date or ""), reverse=True)
    )


def release(visit: Visit) -> Response:
    stores, run = visit.stores, visit.stores.runs / visit.job
    if run not in _released(stores):
        return RedirectResponse(f"/jobs/{visit.job}", 303)
    return visit.page(
        "release",
        job=visit.job,
        listed=list_run(run, stores.trust),
        report=read_report(run),
        withdrawn=is_withdrawn(run),
        aliases=sorted(aliases_in(stores.runs)),
        descendants=[(one.name, read_report(one).job.get("name")) for one in descendants(run, visit.job)],
        holds_forgotten=stores.site.subjects.holds_forgotten(visit.job, trained=True),
    )


def withdraw(visit: Visit) -> Response:
    visit.confirm()
    visit.officer.withdraw(visit.job, visit.form.get("reason", ""))
    visit.witness.try_confirm()
    return _back(
        "releases" if (visit.stores.runs / visit.job / "model").exists() else "jobs", visit, "withdrawn"
    )


def alias(visit: Visit) -> Response:
    visit.officer.alias(visit.form.get("name", "").strip(), visit.job)
    return _back("releases", visit, "alias")


def budget(visit: Visit) -> Response:
    return visit.page(
        "budget", populations=visit.stores.site.ledger.statuses(visit.stores.policy().populations)
    )


def people(visit: Visit) -> Response:
    return visit.page("people", subject="", uses=None)


def find(visit: Visit) -> Response:
    """By POST, so that the id is in no address, history or proxy's log."""
    subject = visit.form.get("subject", "").strip()
    return visit.page("people", subject=subject, uses=consent.find(visit.officer, subject))


def forget(visit: Visit) -> Response:
    visit.confirm()
    receipt = consent.forget(visit.officer, visit.form.get("subject", "").strip(), visit.witness)
    return visit.page(
        "receipt", receipt=receipt, file=base64.b64encode(receipt.model_dump_json(indent=2).encode()).decode()
    )


def action_log(visit: Visit) -> Response:
    asked = visit.http.query_params
    before, everything = asked.get("before", ""), asked.get("all") == "1"
    last = int(before) if before.isascii() and before.isdecimal() and len(before) < 16 else None
    entries, number, damage = deque[tuple[int, Action]](maxlen=_LOG_ENTRIES + 1), 0, ""
    try:
        for number, (entry, _) in enumerate(read_actions(visit.stores.actions.path), 1):
            is_question = "credential" in entry.details and "status" not in entry.details
            if (last is None or number < last) and (everything or not is_question):
                entries.append((number, entry))
    except RunError as error:
        damage = str(error)
    shown = list(reversed(entries))[:_LOG_ENTRIES]
    older = shown[-1][0] if len(entries) > _LOG_ENTRIES else None
    return visit.page("log", entries=shown, total=number, damage=damage, older=older, everything=everything)


def _released(stores: SiloStores) -> list[Path]:
    return [run for run in finished_runs(stores.config.state) if (run / "model").exists()]


def _readable(stores: SiloStores, stored: StoredJob) -> JobReview | None:
    """A malformed job was declined, and must not take the whole list with it."""
    try:
        job_of(stored.invitation)
    except InputError:
        return None
    return review(stores, stored)


def _back(section: str, visit: Visit, done: str) -> Response:
    return RedirectResponse(f"/{section}/{visit.job}?done={done}", 303)


ROUTES: list[tuple[str, str, Callable[[Visit], Response]]] = [
    ("GET", "/", waiting),
    ("GET", "/jobs", jobs),
    ("GET", "/jobs/{job}", job),
    ("GET", "/jobs/{job}/report", report),
    ("POST", "/jobs/{job}/approve", approve),
    ("POST", "/jobs/{job}/sign-off", sign_off),
    ("POST", "/jobs/{job}/reject", reject),
    ("POST", "/jobs/{job}/leave", leave),
    ("GET", "/releases", releases),
    ("GET", "/releases/{job}", release),
    ("POST", "/releases/{job}/withdraw", withdraw),
    ("POST", "/releases/{job}/alias", alias),
    ("GET", "/budget", budget),
    ("GET", "/people", people),
    ("POST", "/people", find),
    ("POST", "/people/forget", forget),
    ("GET", "/log", action_log),
]
