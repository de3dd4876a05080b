"""`reticent model`: released models."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError, WithheldError
from reticent.identity.statements import verdict_name
from reticent.release.run_folder import RunFolder, runs_in
from reticent.site.local_policy import default_state
from reticent_cli.commands.serve import stop_signal
from reticent_cli.flags import release as flag
from reticent_cli.terminal import WITHHELD, AsJson, plain, say

app = typer.Typer(no_args_is_help=True)

_USUAL_PLACES = (Path("state/silo/runs"), Path("runs"))


@app.command("list")
def list_models(
    places: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER]...", help="Runs, or folders of runs; state/silo/runs and runs."),
    ] = None,
    pki: flag.Pki = None,
    recorded_roots: flag.RecordedRoots = False,
    as_json: AsJson = False,
) -> None:
    """List finished runs, and whether each one's model may be used now."""
    from reticent.release.listing import list_run

    for place in places or []:
        if not place.is_dir():
            raise InputError(f"{place} is not a folder; name a run's folder, or one that holds runs")
    runs = (run for place in places or _USUAL_PLACES for run in runs_in(place))
    models = [list_run(run, RunFolder.resolve(run).trust(pki, recorded_roots)) for run in runs]
    if as_json:
        print(json.dumps({"models": list(map(asdict, models))}, indent=2))
        return
    for one in models:
        notes = [one.cause or "", *(f"alias: {name}" for name in one.aliases)]
        notes += [f"goes on from the withdrawn release {job}" for job in one.withdrawn_ancestors]
        print(
            plain(
                f"{one.status:<10}  {one.name or '-'}  {one.run}  {'; '.join(filter(None, notes))}".rstrip()
            )
        )
    if not models:
        say("No finished run was found; name the folder that holds them.")


@app.command()
def verify(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder, or an export.")],
    pki: flag.Pki = None,
    recorded_roots: flag.RecordedRoots = False,
    allow_unenforced: flag.AllowUnenforced = False,
    base_model: flag.BaseModelFolder = None,
    as_json: AsJson = False,
) -> None:
    """Check the signed verdicts against the weights, the base model and the tokenizer, offline."""
    from reticent.release.export import find_base
    from reticent.release.loading import open_for_user

    try:
        release = open_for_user(run, pki, recorded_roots, allow_unenforced)
        if (base := find_base(release, base_model)) is not None:
            release.check_base(base)
    except WithheldError as error:
        if as_json:
            print(json.dumps({"verdict": "withheld", "cause": str(error)}, indent=2))
        raise
    candidate = release.candidate
    if base is None and candidate.base_model:
        say(
            f"warning: the base model {candidate.base_model} was not checked; it is checked when it is loaded"
        )
    verdicts = {
        name: {"verdict": verdict_name(verdict.finding), "waived": verdict.waived}
        for name, verdict in sorted(release.verdicts.items())
    }
    result = {
        "verdict": release.decision,
        "job": release.job,
        "model_digest": candidate.model_digest,
        "base_model": candidate.base_model,
        "base_checked": base is not None,
        "roots": "pinned" if release.trust else "recorded",
        "silos": verdicts,
    }
    lines = [f"{release.decision}: {candidate.model_digest}, by {result['roots']} roots"]
    lines += [
        f"  {name}: {one['verdict']}{' (waived)' * bool(one['waived'])}" for name, one in verdicts.items()
    ]
    print(json.dumps(result, indent=2) if as_json else plain("\n".join(lines)))


@app.command()
def export(
    run: flag.Run,
    out: Annotated[Path, typer.Option("--out", help="A new or empty folder.")],
    merged: Annotated[
        bool | None,
        typer.Option(
            "--merged/--no-merged", help="Merge into the base model; by default, where that can be."
        ),
    ] = None,
    pki: flag.Pki = None,
    recorded_roots: flag.RecordedRoots = False,
    allow_unenforced: flag.AllowUnenforced = False,
    base_model: flag.BaseModelFolder = None,
    fp32: Annotated[
        bool, typer.Option("--fp32", help="Do not round the merged weights to the base's type.")
    ] = False,
) -> None:
    """Write a released model, with a model card and its evidence."""
    from reticent.release.export import export_release
    from reticent.release.loading import open_for_user

    export_release(open_for_user(run, pki, recorded_roots, allow_unenforced), out, merged, base_model, fp32)
    print(out)


@app.command()
def serve(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder, or a folder of runs.")],
    https: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The OpenAI-compatible endpoint; 127.0.0.1:7461.")
    ] = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="For gRPC.")] = "127.0.0.1:7460",
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What a silo's config holds under `serving`.")
    ] = None,
    pki: flag.Pki = None,
    recorded_roots: flag.RecordedRoots = False,
    allow_unenforced: flag.AllowUnenforced = False,
    base_model: flag.BaseModelFolder = None,
) -> None:
    """Serve a released model, or a folder of them with their aliases, until SIGTERM or Ctrl-C."""
    from reticent.release.loading import open_for_user
    from reticent.serving.model_server import local_identity, read_settings, serving_releases

    settings, state = read_settings(config, https, listen, allow_unenforced), default_state() / "serving"
    place, runs = RunFolder.resolve(run), runs_in(run)
    if place.has_evidence or not runs:
        trust = open_for_user(run, pki, recorded_roots, settings.allow_unenforced).trust
    else:
        place = RunFolder.resolve(runs[0])
        trust = place.trust(pki, recorded_roots)
        if trust is None:
            say("warning: verdicts are checked against the roots that each run itself records; see --pki")
    folder = place.pki(pki) or local_identity(state)
    with serving_releases(run, trust, folder, state, settings, listen, base_model) as names:
        stopped = stop_signal()  # only now, so that Ctrl-C interrupts the loading
        keys = f"in {folder / 'api-key'}" if folder == state else "from `reticent pki issue reader --api-key`"
        say(
            f"Serving the model {', '.join(names)} at https://{settings.https}/v1, and over gRPC at "
            f"{listen}.\n"
            f"Clients trust {settings.certificate or folder / 'root.crt'}, and send a key {keys}."
        )
        stopped.wait()


@app.command()
def probe(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder in a running silo's state.")],
    as_json: AsJson = False,
) -> None:
    """Have the site's auditor probe a released model again. A fail takes it out of service for good."""
    from reticent.release.loading import open_release
    from reticent_silo.reaudit import await_audit

    say("Waiting for the silo and its auditor. The audit goes on if this is interrupted.")
    audit = await_audit(RunFolder.resolve(run).path)
    print(audit.model_dump_json(indent=2) if as_json else plain("\n".join([audit.verdict, *audit.findings])))
    if audit.verdict != "pass":
        raise typer.Exit(WITHHELD)
    open_release(run, None, allow_unenforced=True)  # a pass does not undo an earlier fail
