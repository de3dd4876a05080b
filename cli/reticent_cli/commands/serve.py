"""`reticent serve`: one service, until SIGTERM or Ctrl-C."""

import os
import signal
import sys
import threading
import time
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from reticent.monitoring.logs import log_as_json
from reticent.runtime import reuse_buffers
from reticent.settings.loader import load_settings

STOP_SECONDS = 20.0


class Service(StrEnum):
    """The five services."""

    AGGREGATOR = "aggregator"
    SILO = "silo"
    AUDITOR = "auditor"
    RETRIEVER = "retriever"
    EXPERT = "expert"


def exit_with_stdin() -> None:
    """The parent holds the pipe's other end, which closes however the parent ends."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def stop_signal() -> threading.Event:
    """Set by SIGTERM or Ctrl-C. A process that lingers after that, to load a model perhaps, is ended."""
    stop, (heard, tell) = threading.Event(), os.pipe()

    def watch() -> None:
        os.read(heard, 1)
        stop.set()  # not in the handler, which may interrupt the very thread that holds this event's lock
        time.sleep(STOP_SECONDS)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os.write(tell, b"."))
    return stop


def serve(
    service: Service,
    config: Annotated[Path, typer.Option(help="The service's config, as `reticent init` writes it.")],
    child: Annotated[bool, typer.Option("--exit-with-stdin", hidden=True)] = False,
) -> None:
    """Run one of the five services."""
    if child:
        exit_with_stdin()
    reuse_buffers()
    log_as_json(service)
    stop = stop_signal()
    # Each service's module names the type of its config, and runs until told to stop.
    module = import_module(f"reticent_{service}.service")
    module.run(load_settings(config, module.CONFIG), stop)
    # A thread may be deep in a training step. All that was acknowledged is on disk, so do not wait for it.
    sys.stderr.flush()
    os._exit(0)
