"""`reticent subject`: find where a person was used, and forget them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.identity import TrustStore
from reticent.site.local_policy import default_state
from reticent_cli.flags import site as flag
from reticent_cli.terminal import AsJson, plain, say

if TYPE_CHECKING:
    from reticent.site.consent import Unknown, UsedRelease
    from reticent_silo.officer import Officer

app = typer.Typer(help="Find where a person was used, and forget them.", no_args_is_help=True)

Subject = Annotated[str, typer.Argument(metavar="ID", help="As the records' subject column has it.")]
State = Annotated[Path | None, typer.Option("--state", help="The folder that training was given.")]


def _site(state: Path | None, config: Path | None, credential: Path | None) -> "Officer | Path":
    """The officer of a served site, or the state of local runs."""
    from reticent_silo.stores import config_of

    if state and config:
        raise InputError("give --state or --config, not both")
    if state is None and (config or flag.DEFAULT_CONFIG.exists()):
        return flag.officer_at(flag.silo_config(config or flag.DEFAULT_CONFIG), credential)
    if not (state := state or default_state()).is_dir():
        raise InputError(f"{state} is not a folder; give --state as it was given for training, or --config")
    if (state / "jobs.sqlite").exists():
        return flag.officer_at(config_of(state), credential)
    if credential:
        raise InputError("--credential is for a served site; give --config too")
    return state


@app.command()
def find(
    subject: Subject,
    state: State = None,
    config: flag.OptionalConfig = None,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """List the releases and indexes that used a person."""
    from reticent.report.text import counted
    from reticent.site import local_consent
    from reticent_silo import consent

    site = _site(state, config, credential)
    uses = local_consent.find(site, subject) if isinstance(site, Path) else consent.find(site, subject)
    if as_json:
        print(uses.model_dump_json(indent=2))
        return
    lines = [
        *map(_release, uses.releases),
        *(f"index {one.index}: {counted(one.documents, 'document')}" for one in uses.indexes),
        *(f"unfinished job {job}: it holds their records" for job in uses.unfinished),
    ] or ["No release or index is known to have used this person. Check the id's spelling."]
    print(
        plain(
            "\n".join([*lines, *["They have been forgotten."] * uses.forgotten, *map(_unknown, uses.unknown)])
        )
    )


@app.command()
def forget(
    subject: Subject,
    state: State = None,
    config: flag.OptionalConfig = None,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Delete a person's probes and passages, leave them out from now on, and print a signed receipt."""
    from reticent.site import local_consent
    from reticent_silo import consent

    site = _site(state, config, credential)
    if isinstance(site, Path):
        receipt = local_consent.forget(site, subject)
    else:
        receipt = consent.forget(site, subject, flag.witness_of(site))
    print(receipt.model_dump_json(indent=2), flush=True)
    if not (receipt.releases or receipt.indexes or receipt.probes or receipt.jobs_ended):
        say("warning: nothing of this person was found; check the id's spelling")
    for one in receipt.releases:
        if one.job in receipt.train_again:
            say(f"Withdraw, or train again: {_release(one)}")
    for job in receipt.jobs_ended:
        say(f"The unfinished job {job} held their records, and was ended here.")
    for unknown in receipt.unknown:
        say(_unknown(unknown))


@app.command()
def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT.json")],
    pki: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Pins the signer's root. Default: ./pki, or that of --state."),
    ] = None,
    state: State = None,
    as_json: AsJson = False,
) -> None:
    """Check the signature of a receipt."""
    from reticent.release.run_folder import own_pki
    from reticent.report.text import when
    from reticent.retrieval.receipts import local_pki
    from reticent.site.consent import ForgettingReceipt
    from reticent_cli.flags.receipts import read_receipt

    parsed = read_receipt(receipt, ForgettingReceipt)
    folder = pki or (None if state else own_pki(None)) or local_pki(state or default_state())
    signer = parsed.verify(TrustStore(folder))
    summary = f"Signed by {signer}: {parsed.subject} was forgotten on {when(parsed.time)}."
    print(json.dumps({"signer": signer.institution, "receipt": parsed.id}) if as_json else plain(summary))


def _release(one: "UsedRelease") -> str:
    use = "trained on them" if one.trained else "only held them out, for its audit"
    return f"release {one.name} ({one.job}): {use}{'; it is withdrawn' * one.withdrawn}"


def _unknown(one: "Unknown") -> str:
    return f"Not known for {one.name}{f' ({one.job})' if one.job else ''}: {one.why}."
