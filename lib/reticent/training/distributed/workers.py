"""The silo's side of a round on several devices: it starts the workers, feeds them, and takes the result.

Tokens and weights pass through a Unix socket to rank 0, and never through a named file.
"""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from select import select
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.numpy import save
from torch import Tensor

from reticent.errors import RunError
from reticent.models.files import BaseIdentity
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.runtime import cores
from reticent.settings.job import Job
from reticent.training.distributed import failures
from reticent.training.distributed.cluster import Cluster
from reticent.training.sequences import Sequences
from reticent.training.steps import ObserveStep, StepReport
from reticent.training.trainer import TrainingStats

log = logging.getLogger(__name__)

SOCKET = "silo"
_LAUNCHER = "reticent.training.distributed.launcher"
_POLL_SECONDS = 0.5
_EXIT_SECONDS = 15.0


class RoundRequest(BaseModel):
    """What a worker needs to train its share of the round, beside the tokens and the weights."""

    job: Job
    adapter_format: int
    base: BaseIdentity
    round_number: int
    mechanism: Mechanism | None
    checkpoints: Path | None


def train_on_workers(
    cluster: Cluster,
    request: RoundRequest,
    sequences: tuple[Sequences, Sequences | None],
    shared: Sequence[Tensor],
    progress: Progress,
    observe: ObserveStep,
) -> tuple[TrainingStats, NDArray[np.float32]]:
    """`sequences` are for training and for validation. Returns the new values of `shared`, flat."""
    at = (0, 1)
    with (
        TemporaryDirectory(prefix="reticent-group-") as folder,
        socket.create_server(str(Path(folder, SOCKET)), family=socket.AF_UNIX) as listener,
        _launcher(cluster, 0, folder) as launcher,
    ):

        def wait_for(readable: socket.socket | Connection) -> None:
            while not select([readable], [], [], _POLL_SECONDS)[0]:
                progress("training", *at)  # which raises if the job has been cancelled
                if launcher.poll() is not None and not select([readable], [], [], 0)[0]:
                    raise EOFError

        def receive() -> bytes:
            wait_for(rank_0)
            return rank_0.recv_bytes()

        try:
            wait_for(listener)
            with Connection(listener.accept()[0].detach()) as rank_0:
                rank_0.send_bytes(request.model_dump_json().encode())
                for part in sequences:
                    rank_0.send_bytes(b"" if part is None else save(part.arrays()))
                for tensor in shared:
                    receive()  # it asks for each
                    rank_0.send_bytes(tensor.detach().cpu().numpy().tobytes())
                while "stats" not in (event := json.loads(receive())):
                    if "step" in event:
                        observe(StepReport(**event["step"]))
                    elif "sharded" in event:
                        log.info("the first process holds %d of the base's %d bytes", *event["sharded"])
                    else:
                        progress("training", *(at := tuple(event["progress"])))
                weights = np.concatenate([np.frombuffer(receive(), np.float32) for _ in shared])
        except (EOFError, ConnectionError):
            raise _failure(launcher) from None
        with suppress(subprocess.TimeoutExpired):  # so that other machines see an orderly end
            launcher.wait(_EXIT_SECONDS if cluster.machines > 1 else 0)
    return TrainingStats(**event["stats"]), weights


def serve_rounds(cluster: Cluster, machine: int, is_stopped: Callable[[], bool] = lambda: False) -> None:
    """On another machine than the silo's: takes part in each round that the silo starts."""
    while not is_stopped():
        with suppress(OSError):
            socket.create_connection((cluster.host, cluster.port), timeout=5).close()
            with _launcher(cluster, machine) as launcher:
                while launcher.poll() is None and not is_stopped():
                    time.sleep(_POLL_SECONDS)
        time.sleep(_POLL_SECONDS)


@contextmanager
def _launcher(cluster: Cluster, machine: int, *folder: str) -> Iterator[subprocess.Popen[bytes]]:
    threads = max(1, min(cores(), torch.get_num_threads()) // cluster.devices)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", _LAUNCHER, str(machine), *folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a library's message or traceback could quote a record
        env={**os.environ, "OMP_NUM_THREADS": str(threads)},
        start_new_session=True,
    ) as launcher:
        try:
            yield launcher
        finally:
            _kill(launcher)


def _kill(launcher: subprocess.Popen[bytes]) -> None:
    """With its workers, at once: one that hangs in a collective would keep its device's memory."""
    if launcher.poll() is None:
        with suppress(psutil.NoSuchProcess):
            workers = psutil.Process(launcher.pid).children(recursive=True)
            launcher.kill()
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()


def _failure(launcher: subprocess.Popen[bytes]) -> Exception:
    """The launcher's last line. Its workers share its output and may outlive it, so the wait is limited."""
    assert launcher.stdout is not None
    said = b""
    deadline = time.monotonic() + _EXIT_SECONDS
    while select([launcher.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
        said += (more := os.read(launcher.stdout.fileno(), 2**16))
        if not more:
            break
    error = failures.as_error(said.rpartition(b"\n")[2])
    return error or RunError("the launcher of the training processes has stopped; check the machine's memory")
