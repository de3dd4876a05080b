"""`reticent demo`, `simulate` and `train`: their flags, and how they end."""

import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.site.local_policy import site_policy
from reticent_cli.flags import files as flag
from reticent_cli.terminal import WITHHELD, AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.report import Report
    from reticent.settings.policy import SitePolicy

JobFile = Annotated[Path, typer.Argument(metavar="JOB.yaml")]
Out = Annotated[Path, typer.Option("--out", help="The run's folder. An unfinished run in it is resumed.")]
Site = Annotated[Path | None, typer.Option("--site", metavar="POLICY.yaml", help="The site policy.")]
State = Annotated[
    Path | None, typer.Option("--state", help="Where the hold-out key and the ledger last from run to run.")
]
OwnData = Annotated[
    str | None, typer.Option(metavar="FILE", help="The records, if not those of the policy's data set.")
]
Deidentify = Annotated[
    bool, typer.Option("--deidentify", help="Replace identifiers with surrogates before training.")
]
AllowUnenforced = Annotated[
    bool, typer.Option("--allow-unenforced", help="The job's `from` may be a run whose audit a site waived.")
]


def end(report: "Report", out: Path, as_json: bool) -> None:
    from reticent.report.text import summary

    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        print(plain(summary(report).rstrip()))
        print(f"Report: {out / 'report.html'}")
        if report.verdict != "withheld":
            print(f"Model:  {out / 'model'}")
        elif any(silo.held == "sign_off" for silo in report.silos.values()):
            print(plain(f"Once you have read it: reticent model sign-off {shlex.quote(str(out))}"))
    if report.verdict == "withheld":
        raise typer.Exit(WITHHELD)


def _by_silo(flag: str, pairs: list[str] | None) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in pairs or []:
        name, _, place = pair.partition("=")
        if not place:
            raise InputError(f"{flag} {pair}: write it as NAME={'FILE' if flag == '--silo' else 'FOLDER'}")
        if flag == "--silo" and name.lower() in map(str.lower, named):
            raise InputError(f"{flag} {name} is given twice; each silo needs a name of its own")
        named[name] = place
    return named


def _show_console(policy: "SitePolicy", leaky: bool) -> None:
    from reticent.simulation.demo import console_demo

    say("Starting three institutions' services.")
    with suppress(KeyboardInterrupt), console_demo(policy, leaky=leaky) as shown:
        print(f"Console: {shown.url}\nKey:     {shown.key}", flush=True)
        say(
            f"Your browser will warn, since the demo made its own root certificate: {shown.root}\n"
            "A job waits for your approval. Ctrl-C ends the demo, and deletes all that it made."
        )
        while True:
            shown.check()
            time.sleep(0.5)


def demo(
    leaky: Annotated[
        bool, typer.Option("--leaky", help="Run a careless job, which the audit withholds.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option("--out", help="runs/demo or runs/demo-leaky by default.")
    ] = None,
    site: Site = None,
    state: Annotated[Path | None, typer.Option("--state", help="Unset, the demo keeps its own.")] = None,
    deidentify: Deidentify = False,
    as_json: AsJson = False,
    console: Annotated[
        bool, typer.Option("--console", help="Open one site's console instead, with the job waiting for you.")
    ] = False,
) -> None:
    """Three institutions fine-tune on generated notes, encrypted and audited."""
    if console:
        if out or state or as_json:
            raise InputError(
                "--console keeps nothing, and prints no result; leave out --out, --state and --json"
            )
        _show_console(site_policy(site or {"data": {"cap_repeats": not leaky}}, deidentify), leaky)
        return
    from reticent.simulation.demo import run_demo

    out = out or Path("runs/demo-leaky" if leaky else "runs/demo")
    policy = site_policy(site or {"data": {"cap_repeats": not leaky}}, deidentify)
    with bars() as shown:
        report = run_demo(policy, out, state, shown.show, leaky=leaky)
    end(report, out, as_json)


@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal", "index")
def simulate(
    flags: flag.Flags,
    job_file: JobFile,
    out: Out,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="One file, divided among the silos.")
    ] = None,
    silos: Annotated[int | None, typer.Option(min=2, max=63, help="How many silos share --data.")] = None,
    silo: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A silo and its own file.")
    ] = None,
    silo_index: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FOLDER", help="A silo's own index, instead of --index.")
    ] = None,
    site: Site = None,
    state: State = None,
    deidentify: Deidentify = False,
    as_json: AsJson = False,
    allow_unenforced: AllowUnenforced = False,
) -> None:
    """Run a federated job on the real services, as processes on this machine."""
    from reticent import api

    if (silos is None) != bool(silo) or (data is not None and silo):
        raise InputError("give either --data FILE with --silos N, or --silo NAME=FILE for each silo")
    files, indexes = _by_silo("--silo", silo) or data, _by_silo("--silo-index", silo_index)
    with bars() as shown:
        flags |= {"site": site, "state": state, "deidentify": deidentify, "progress": shown.show}
        flags["allow_unenforced"] = allow_unenforced
        report = api.simulate(job_file, files, out, silos=silos, silo_index=indexes, **flags)
    end(report, out, as_json)


@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal", "index")
def train(
    flags: flag.Flags,
    job_file: JobFile,
    out: Out,
    data: OwnData = None,
    site: Site = None,
    state: State = None,
    deidentify: Deidentify = False,
    as_json: AsJson = False,
    allow_unenforced: AllowUnenforced = False,
) -> None:
    """Train and audit at one institution alone."""
    from reticent import api

    with bars() as shown:
        report = api.train(
            job_file,
            data,
            out,
            site=site,
            state=state,
            deidentify=deidentify,
            progress=shown.show,
            allow_unenforced=allow_unenforced,
            **flags,
        )
    end(report, out, as_json)
