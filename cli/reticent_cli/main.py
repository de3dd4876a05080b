"""The commands. Every error ends here, as one message and an exit code."""

import codecs
import io
import logging
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from reticent.errors import ReticentError
from reticent_cli.commands import (
    approval,
    audit,
    bench,
    budget,
    data,
    doctor,
    evaluate,
    expert,
    generate,
    index,
    init,
    job,
    join,
    log,
    model,
    pki,
    plan,
    recovery,
    runs,
    serve,
    subject,
    versions,
    worker,
)
from reticent_cli.terminal import WarningHandler, complain

app = typer.Typer(
    help="Teach a language model what institutions know, without handing over their records.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(runs.demo)
app.command()(runs.simulate)
app.command()(runs.train)
app.command()(serve.serve)
app.command()(worker.worker)
for module in (plan, doctor, join, audit, evaluate, generate, recovery):
    app.add_typer(module.app)
app.add_typer(index.app, name="index", help="Add, search, ask and erase passages.")
app.add_typer(expert.app, name="expert", help="Train an expert on a table, and lend it to an LLM.")
model.app.add_typer(versions.app)
app.add_typer(model.app, name="model", help="List, serve, export, sign off and withdraw models.")
app.add_typer(subject.app, name="subject")
app.add_typer(budget.app, name="budget", help="See the privacy budget.")
app.add_typer(data.app, name="data", help="See how a file is read.")
app.add_typer(init.app, name="init")
app.add_typer(pki.app, name="pki")
app.add_typer(log.app, name="log")
job.app.add_typer(approval.app)
app.add_typer(job.app, name="job")
app.add_typer(bench.app, name="bench")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("reticent"))
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper) and codecs.lookup(sys.stdout.encoding).name == "ascii":
        sys.stdout.reconfigure(encoding="utf-8")  # the C locale of a cron job or a container
    logging.basicConfig(level=logging.WARNING, handlers=[WarningHandler(logging.WARNING)])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="reticent")
    except ReticentError as error:
        complain(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        _drop_unwritten_output()
        sys.exit(2 if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) else 1)


def _drop_unwritten_output() -> None:
    """Python would try a full or closed stdout again as it exits, and replace the exit code with 120."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
