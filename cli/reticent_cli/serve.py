"""`reticent serve`: one service, until SIGTERM or Ctrl-C."""

import os
import signal
import sys
import threading
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Service(StrEnum):
    AGGREGATOR = "aggregator"
    SILO = "silo"
    AUDITOR = "auditor"


def exit_with_stdin() -> None:
    """The parent holds the pipe's other end, which closes however the parent ends."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def serve(
    service: Service,
    config: Annotated[Path, typer.Option(help="The service's config, as `reticent init` writes it.")],
    child: Annotated[bool, typer.Option("--exit-with-stdin", hidden=True)] = False,
) -> None:
    """Run the aggregator, a silo or an auditor."""
    if child:
        exit_with_stdin()
    from reticent.allocator import reuse_buffers
    from reticent.monitoring.logs import log_as_json
    from reticent.settings.loader import load_settings
    from reticent.settings.service import AggregatorConfig, AuditorConfig, SiloConfig

    reuse_buffers()
    log_as_json(service)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    if service == Service.AGGREGATOR:
        from reticent_aggregator.service import run as run_aggregator

        run_aggregator(load_settings(config, AggregatorConfig), stop)
    elif service == Service.AUDITOR:
        from reticent_auditor.service import run as run_auditor

        run_auditor(load_settings(config, AuditorConfig), stop)
    else:
        silo = load_settings(config, SiloConfig)
        from reticent_silo.service import run as run_silo

        run_silo(silo, stop)
    # A thread may be deep in a training step. All that was acknowledged is on disk, so do not wait for it.
    sys.stderr.flush()
    os._exit(0)
