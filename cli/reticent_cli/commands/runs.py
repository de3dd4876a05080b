"""`reticent demo`, `simulate` and `train`: their flags, and how they end."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent_cli.flags import files as flag
from reticent_cli.terminal import WITHHELD, AsJson, plain

if TYPE_CHECKING:
    from reticent.report import Report
    from reticent.settings.job import Job
    from reticent.settings.policy import SitePolicy

JobFile = Annotated[Path, typer.Argument(metavar="JOB.yaml")]
Out = Annotated[Path, typer.Option("--out", help="The run's folder. An unfinished run in it is resumed.")]
Site = Annotated[Path | None, typer.Option("--site", metavar="POLICY.yaml", help="The site policy.")]
State = Annotated[
    Path | None, typer.Option("--state", help="Where the hold-out key and the ledger last from run to run.")
]
Deidentify = Annotated[
    bool, typer.Option("--deidentify", help="Replace identifiers with surrogates before training.")
]


def _with_data(policy: "SitePolicy", **keys: bool) -> "SitePolicy":
    return policy.model_copy(update={"data": policy.data.model_copy(update=keys)})


def _settings(job: Path, site: Path | None, deidentify: bool) -> tuple["Job", "SitePolicy"]:
    from reticent.settings.job import Job
    from reticent.settings.loader import load_settings
    from reticent.site.local_policy import site_policy

    loaded, policy = load_settings(job, Job), site_policy(site)
    return loaded, _with_data(policy, deidentify=True) if deidentify else policy


def end(report: "Report", out: Path, as_json: bool) -> None:
    from reticent.report import summary

    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        print(plain(summary(report).rstrip()))
        print(f"Report: {out / 'report.html'}")
        if report.verdict != "withheld":
            print(f"Model:  {out / 'model'}")
    if report.verdict == "withheld":
        raise typer.Exit(WITHHELD)


def _silo_files(data: str | None, silos: int | None, named: list[str]) -> dict[tuple[str, ...], str]:
    from reticent.identity.principal import check_name

    if data is not None and silos is not None and not named:
        return {tuple(f"silo-{n}" for n in range(1, silos + 1)): data}
    if data is not None or silos is not None or not named:
        raise InputError("give either --data FILE with --silos N, or --silo NAME=FILE for each silo")
    files: dict[tuple[str, ...], str] = {}
    for pair in named:
        name, _, file = pair.partition("=")
        if not file:
            raise InputError(f"--silo {pair}: write it as NAME=FILE")
        if any(name.lower() == other.lower() for (other,) in files):
            raise InputError(f"--silo {name} is given twice; each silo needs a name of its own")
        files[(check_name(name),)] = file
    return files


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
) -> None:
    """Three institutions fine-tune on generated notes, encrypted and audited."""
    from reticent.settings.policy import Dataset
    from reticent.simulation.demo import write_demo
    from reticent.simulation.run import run_simulation

    out = out or Path("runs/demo-leaky" if leaky else "runs/demo")
    with tempfile.TemporaryDirectory() as scratch:
        job_file, files = write_demo(Path(scratch, "inputs"), leaky=leaky)
        sources: dict[tuple[str, ...], Dataset] = {
            (silo,): Dataset(path=file, text="note", id="note_id", subject="patient_id")
            for silo, file in files.items()
        }
        job, policy = _settings(job_file, site, deidentify)
        if leaky and site is None:
            policy = _with_data(policy, cap_repeats=False)
        report = run_simulation(job, policy, sources, out, state)
        shutil.copytree(job_file.parent, out / "inputs", dirs_exist_ok=True)
    end(report, out, as_json)


@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal", "index")
def simulate(
    flags: flag.Flags,
    job_file: JobFile,
    out: Out,
    data: Annotated[str | None, typer.Option(metavar="FILE", help="One file, dealt among the silos.")] = None,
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
) -> None:
    """Run a federated job on the real services, as processes on this machine."""
    from reticent.simulation.run import run_simulation
    from reticent.site.local_policy import default_state, source

    files = _silo_files(data, silos, silo or [])
    job, policy = _settings(job_file, site, deidentify)
    sources = {names: source(policy, job, file, flags) for names, file in files.items()}
    for pair in silo_index or []:
        name, _, folder = pair.partition("=")
        if not folder or (name,) not in sources:
            raise InputError(f"--silo-index {pair}: write it as NAME=FOLDER, for a silo that --silo names")
        sources[name,] = source(policy, job, files[name,], {**flags, "index": folder})
    end(run_simulation(job, policy, sources, out, state or default_state()), out, as_json)


@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal", "index")
def train(
    flags: flag.Flags,
    job_file: JobFile,
    data: Annotated[str, typer.Option(metavar="FILE", help="The institution's records.")],
    out: Out,
    site: Site = None,
    state: State = None,
    deidentify: Deidentify = False,
    as_json: AsJson = False,
) -> None:
    """Train and audit at one institution alone."""
    from reticent.site.local_policy import default_state, source
    from reticent.site.local_training import train_local

    job, policy = _settings(job_file, site, deidentify)
    dataset = source(policy, job, data, flags)
    end(train_local(job, policy, dataset, out, state or default_state()), out, as_json)
