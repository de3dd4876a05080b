"""`reticent job`: drive a served consortium."""

import json
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reticent_cli.terminal import WITHHELD, AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.federation.analyst import Analyst
    from reticent.v1.aggregator_pb2 import JobStatus

app = typer.Typer(help="Submit and follow jobs on a served consortium.", no_args_is_help=True)

Config = Annotated[Path, typer.Option("--config", envvar="RETICENT_CONFIG", help="The analyst's config.")]
JobId = Annotated[str, typer.Argument(metavar="ID")]
_DEFAULT = Path("analyst.yaml")


def _analyst(config: Path) -> "Analyst":
    from reticent.federation.analyst import Analyst
    from reticent.settings.loader import load_settings
    from reticent.settings.service import AnalystConfig

    return Analyst(load_settings(config, AnalystConfig))


def _describe(status: "JobStatus") -> dict[str, Any]:
    from reticent.federation.phases import phase_name, stage_name
    from reticent.identity.statements import verdict_name
    from reticent.v1.statement_pb2 import Statement

    return {
        "id": status.id,
        "name": json.loads(status.spec)["name"],
        "stage": stage_name(status.stage),
        "cause": status.cause,
        "silos": list(status.invited),
        "phase": phase_name(status.phase) if status.phase else None,
        "waiting_for": list(status.waiting_for),
        "rounds": [
            {"round": one.round, "silos": list(one.silos), "seconds": one.seconds, "bytes_sent": one.bytes_up}
            for one in status.rounds
        ],
        "declined": dict(sorted(status.left.items())),
        "verdicts": {
            silo: verdict_name(Statement.FromString(signed.body).verdict.finding)
            for silo, signed in sorted(status.verdicts.items())
        },
    }


def _print(status: "JobStatus", as_json: bool) -> None:
    facts = _describe(status)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    facts["rounds"] = f"{len(status.rounds)} finished"
    for key, value in facts.items():
        if isinstance(value, dict):
            value = "; ".join(f"{name}: {text}" for name, text in value.items())
        if value:
            print(plain(f"{key}: {', '.join(value) if isinstance(value, list) else value}"))


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(metavar="JOB.yaml")],
    follow: Annotated[bool, typer.Option("--watch", help="Follow the job to its end.")] = False,
    config: Config = _DEFAULT,
    as_json: AsJson = False,
) -> None:
    """Queue a job, and print its id."""
    from reticent.settings.job import Job
    from reticent.settings.loader import load_settings

    job = load_settings(file, Job)
    queued = _analyst(config).submit(job, secrets.token_hex(16))
    if follow:
        say(f"submitted {queued.id}")
        watch(queued.id, config, as_json)
    else:
        print(json.dumps(_describe(queued), indent=2) if as_json else queued.id)


@app.command("list")
def list_jobs(config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """List the latest jobs that this member has a part in."""
    jobs = [_describe(one) for one in _analyst(config).jobs()]
    if as_json:
        print(json.dumps({"jobs": jobs}, indent=2))
        return
    for facts in jobs:
        print(plain(f"{facts['id']}  {facts['stage']:<10}  {facts['name']}"))


@app.command()
def status(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """Say where a job is."""
    _print(_analyst(config).status(job_id), as_json)


@app.command()
def watch(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """Follow a job to its end, and exit with its outcome."""
    from reticent.federation.analyst import raise_if_undecided
    from reticent.v1.aggregator_pb2 import Stage

    analyst = _analyst(config)
    analyst.status(job_id)  # an aggregator that is out of reach from the start is an error, not an outage
    with bars() as shown:
        ended = analyst.watch(job_id, shown)
    _print(ended, as_json)
    raise_if_undecided(ended)
    if ended.stage == Stage.STAGE_WITHHELD:
        raise typer.Exit(WITHHELD)


@app.command()
def cancel(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """End a queued or running job. Nothing is released."""
    _print(_analyst(config).cancel(job_id), as_json)
