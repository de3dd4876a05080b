"""Starts a process for each further device, for one round."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.numpy import save

from reticent.errors import InputError, RunError
from reticent.models.files import BaseIdentity
from reticent.models.loading import device_of
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.sequences import Sequences

READY = b"ready\n"
_ENTRY = "reticent.training.worker_process"


class WorkerConfig(BaseModel):
    """What a worker needs to train its share of the same round."""

    job: Job
    base: BaseIdentity
    round_number: int
    mechanism: Mechanism | None
    devices: int


def device_count() -> int:
    text = os.environ.get("RETICENT_DEVICES", "1")
    limit = torch.cuda.device_count() if torch.cuda.is_available() else 64
    if not (text.isdecimal() and 1 <= int(text) <= limit):
        raise InputError(f"RETICENT_DEVICES must be a number from 1 to {limit}")
    return int(text)


@contextmanager
def spawn_workers(
    config: WorkerConfig, weights: NDArray[np.float32], sequences: Sequences
) -> Iterator[ProcessGroup]:
    """Gives the group, with this process as rank 0. Tokens reach workers by pipe, never by a named file."""
    arrays = save({"weights": weights, **sequences.arrays()})
    with ExitStack() as stack:
        rendezvous = Path(stack.enter_context(TemporaryDirectory(prefix="reticent-group-")), "store")
        workers = []
        for rank in range(1, config.devices):
            command = [sys.executable, "-P", "-m", _ENTRY, str(rank), str(rendezvous), str(len(arrays))]
            workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            stack.callback(_end, workers[-1])
        for worker in workers:
            assert worker.stdin is not None
            with suppress(BrokenPipeError):  # it has stopped, which the next loop reports
                worker.stdin.writelines([config.model_dump_json().encode(), b"\n", arrays])
                worker.stdin.flush()
        del arrays
        for rank, worker in enumerate(workers, start=1):
            assert worker.stdout is not None
            if (answer := worker.stdout.readline()) != READY:
                cause = answer.decode(errors="replace").strip() or "it stopped"
                raise RunError(f"the training process of device {rank} did not start: {cause}")
        group = ProcessGroup(0, config.devices)
        with group.initialized(rendezvous, device_of(0), config.job.deadlines.training):
            yield group


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()
