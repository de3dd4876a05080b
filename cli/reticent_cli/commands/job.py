"""`reticent job`: drive a served consortium."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent_cli.terminal import WITHHELD, AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.api import Client, JobSummary

app = typer.Typer(help="Submit, follow and approve jobs on a served consortium.", no_args_is_help=True)

Config = Annotated[Path, typer.Option("--config", envvar="RETICENT_CONFIG", help="The analyst's config.")]
JobId = Annotated[str, typer.Argument(metavar="ID")]
_DEFAULT = Path("analyst.yaml")


def _client(config: Path) -> "Client":
    from reticent.api import Client

    return Client(config)


def _print(job: "JobSummary", as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(job), indent=2))
        return
    for key, value in (asdict(job) | {"rounds": f"{len(job.rounds)} finished"}).items():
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
    queued = _client(config).submit(file)
    if follow:
        say(f"submitted {queued.id}")
        watch(queued.id, config, as_json)
    else:
        print(json.dumps(asdict(queued), indent=2) if as_json else queued.id)


@app.command("list")
def list_jobs(config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """List the latest jobs that this member has a part in."""
    jobs = [asdict(one) for one in _client(config).jobs()]
    if as_json:
        print(json.dumps({"jobs": jobs}, indent=2))
        return
    for facts in jobs:
        print(plain(f"{facts['id']}  {facts['stage']:<10}  {facts['name']}"))


@app.command()
def status(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """Say where a job is."""
    _print(_client(config).status(job_id), as_json)


@app.command()
def watch(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """Follow a job to its end, and exit with its outcome."""
    from reticent.federation.analyst import raise_if_undecided

    with bars() as shown:
        ended = _client(config).wait(job_id, progress=shown.show)
    _print(ended, as_json)
    raise_if_undecided(ended.stage, ended.cause)
    if ended.stage == "withheld":
        raise typer.Exit(WITHHELD)


@app.command()
def cancel(job_id: JobId, config: Config = _DEFAULT, as_json: AsJson = False) -> None:
    """End a queued or running job. Nothing is released."""
    _print(_client(config).cancel(job_id), as_json)
