"""`reticent job show`, `approve`, `reject` and `leave`: a site's own decisions about a served job."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from reticent_cli.flags import site as flag
from reticent_cli.terminal import AsJson, plain

if TYPE_CHECKING:
    from reticent_silo.officer import Officer
    from reticent_silo.review import JobReview
    from reticent_silo.stores import SiloStores

app = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="ID")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="The other members get it. Name no person.")]

_INVITATION_SECONDS = 5.0


@app.command()
def show(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="By default, the latest job.")] = None,
    config: flag.Config = flag.DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Show all of a job that this site was invited to, and what it waits for."""
    from reticent_silo.review import review
    from reticent_silo.stores import SiloStores

    stores = SiloStores(flag.silo_config(config))
    job_id = job_id or next((one.id for one in stores.jobs.latest(1)), "")
    _await_invitation(stores, job_id)
    job = review(stores, stores.jobs.get(job_id))
    print(job.model_dump_json(indent=2) if as_json else plain(_described(job)))


@app.command()
def approve(
    job_id: JobId,
    digest: flag.Digest = None,
    config: flag.Config = flag.DEFAULT_CONFIG,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Let a job that waits for approval read this site's records."""
    approved = _officer_of(job_id, config, credential).approve(job_id, digest)
    print(json.dumps({"id": job_id, "digest": approved}) if as_json else f"Approved {job_id}, as {approved}.")


@app.command()
def reject(
    job_id: JobId,
    reason: Reason = "no reason was given",
    config: flag.Config = flag.DEFAULT_CONFIG,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a job that waits for approval, or a model that waits for its sign-off."""
    _officer_of(job_id, config, credential).reject(job_id, reason)
    print(json.dumps({"id": job_id}) if as_json else f"Rejected {job_id}.")


@app.command()
def leave(
    job_id: JobId,
    reason: Reason = "no reason was given",
    config: flag.Config = flag.DEFAULT_CONFIG,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Take this site out of a running job. If it has contributed, nothing is released."""
    _officer_of(job_id, config, credential).leave(job_id, reason)
    print(json.dumps({"id": job_id}) if as_json else f"This site leaves {job_id}.")


def _officer_of(job: str, config: Path, credential: Path | None) -> "Officer":
    officer = flag.officer_at(flag.silo_config(config), credential)
    _await_invitation(officer.stores, job)
    return officer


def _await_invitation(stores: "SiloStores", job: str) -> None:
    """A job that has just been submitted takes a moment to reach the silo."""
    deadline = time.monotonic() + _INVITATION_SECONDS
    while job and time.monotonic() < deadline and stores.is_running():
        stored = stores.jobs.find(job)
        if stored and (
            stored.finished or stored.awaits or (stores.config.state / "jobs" / job / "records").exists()
        ):
            return
        time.sleep(0.1)


def _described(job: "JobReview") -> str:
    from reticent.report.text import when
    from reticent_silo.review import cost_in_words

    settings = job.settings
    facts = {
        "id": job.id,
        "name": job.name,
        "stage": f"{job.stage} ({job.cause})" if job.cause else job.stage,
        "waits for": job.awaits and f"this site's {job.awaits}",
        "submitter": job.submitter
        + ("" if job.submitter_signed else " (by the host's word; it is not signed)"),
        "purpose": job.purpose or "none was given",
        "model": settings["model"],
        "goes on from": settings["from"],
        "records": f"{settings['dataset']} ({job.source}), {'' if job.deidentify else 'not '}de-identified",
        "peers": ", ".join(job.peers),
        "privacy": cost_in_words(job),
        "digest": job.digest,
        "model digest": job.model_digest,
        "report": job.report,
    }
    # A line break in a peer's text could pass for another fact.
    lines = [f"{label}: {' '.join(str(fact).split())}" for label, fact in facts.items() if fact]
    lines += [
        f"{one.decision}: by {one.author}, {when(one.time)} {one.reason}".rstrip() for one in job.decisions
    ]
    return "\n".join(
        [*lines, yaml.safe_dump({"settings": settings}, sort_keys=False, allow_unicode=True).rstrip()]
    )
