"""`reticent budget`: what the ledger holds."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.monitoring import actions
from reticent.settings.base import LOCAL
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.site.local_policy import default_state
from reticent.storage.state_folder import is_unreconciled
from reticent_cli.terminal import AsJson, plain, say

if TYPE_CHECKING:
    from reticent.privacy.budget import BudgetStatus

app = typer.Typer(no_args_is_help=True)

State = Annotated[Path | None, typer.Option("--state", help="The folder that training was given.")]
Config = Annotated[Path | None, typer.Option("--config", help="A served silo's config, instead of --state.")]


def _places(state: Path | None, config: Path | None) -> tuple[Path, Path | None]:
    """The ledger's folder, and the silo's policy if it has one."""
    if config is None:
        if state is not None and not state.is_dir():
            raise InputError(f"{state} is not a folder; give --state as it was given for training")
        return state or default_state(), None
    if state is not None:
        raise InputError("give --state or --config, not both")
    silo = load_settings(config, SiloConfig)
    return silo.site_state or silo.state, silo.site


@app.command()
def show(
    state: State = None,
    config: Config = None,
    site: Annotated[Path | None, typer.Option(metavar="POLICY.yaml", help="Take the caps from here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each population's ε, spent and reserved, and the jobs that it was charged for."""
    from reticent.privacy.budget import budget_status
    from reticent.privacy.ledger import FILE, Ledger

    folder, own = _places(state, config)
    if is_unreconciled(folder):
        say("warning: this ledger was restored, and may lack later charges; run `reticent reconcile silo`")
    policy = load_settings(path, SitePolicy).populations if (path := site or own) else {}
    if (folder / FILE).exists():
        shown = Ledger(folder).statuses(policy)
    else:
        shown = {name: budget_status((), name, population) for name, population in policy.items()}
    if as_json:
        print(json.dumps({"populations": {name: asdict(one) for name, one in shown.items()}}, indent=2))
    else:
        print(
            plain("\n\n".join(map(_status_text, shown, shown.values())) or f"Nothing is charged in {folder}.")
        )


@app.command()
def release(
    job: Annotated[str, typer.Argument(metavar="JOB")], state: State = None, config: Config = None
) -> None:
    """Give back what an abandoned job reserved. Rounds that began stay charged."""
    from reticent.privacy.ledger import FILE, Ledger

    folder, _ = _places(state, config)
    ledger = Ledger(folder) if (folder / FILE).exists() else None
    if ledger is None or not any(entry.job == job for entry in ledger.entries()):
        raise InputError(f"the ledger in {folder} has no job {job}; see `reticent budget show`")
    ledger.close(job)
    if (folder / actions.FILE).exists():
        actions.ActionLog(folder).try_record(actions.local_user(), "released a reservation", job=job)
    print(f"Job {job} holds only the rounds that began.")


def _status_text(name: str, status: "BudgetStatus") -> str:
    lines = [name]
    if status.unit:
        cap = "no cap" if status.cap is None else f"cap {status.cap:g}"
        lines[0] += (
            f": ε = {status.epsilon:.2f} a {status.unit} at δ = {status.delta:g} "
            f"({status.epsilon_with_reserved:.2f} with what is reserved; {cap})"
        )
    if count := status.jobs_without_dp:
        lacking = "differential privacy" + (f" for a {status.unit}" if status.unit else "")
        lines.append(f"  {count} job(s) trained without {lacking}. No ε bounds what those reveal.")
    for job in status.jobs:
        how = f"σ = {job.mechanism.noise_multiplier:.3f}" if job.mechanism else "no DP"
        lines.append(
            f"  {job.accepted[:10]}  {job.job}  {job.name}{f' at {job.site}' * (job.site != LOCAL)}: {how}, "
            f"{job.charged} of {job.rounds} rounds{', unfinished' if job.open else ''}"
        )
    return "\n".join(lines)
