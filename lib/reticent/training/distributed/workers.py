"""Starts a process for each further device, for one round. Run as a module, it is that process."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors.numpy import load, save

from reticent.errors import InputError, ReticentError, RunError
from reticent.models.files import BaseIdentity
from reticent.models.loading import device_of
from reticent.privacy.mechanism import Mechanism
from reticent.progress import silent
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.sequences import Sequences

_READY = b"ready\n"


class WorkerConfig(BaseModel):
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
    """This process's place in the team. Tokens reach the others through pipes, and never a named file."""
    arrays = save({"weights": weights, **sequences.arrays()})
    with ExitStack() as stack:
        rendezvous = Path(stack.enter_context(TemporaryDirectory(prefix="reticent-team-")), "meeting")
        workers = []
        for rank in range(1, config.devices):
            command = [sys.executable, "-P", "-m", __name__, str(rank), str(rendezvous), str(len(arrays))]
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
            if (answer := worker.stdout.readline()) != _READY:
                cause = answer.decode(errors="replace").strip() or "it stopped"
                raise RunError(f"the training process of device {rank} did not start: {cause}")
        group = ProcessGroup(0, config.devices)
        with group.initialized(rendezvous, device_of(0), config.job.deadlines.training):
            yield group


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.communicate()


def _help(rank: int, rendezvous: Path, size: int) -> None:
    from reticent.training.transformer_trainer import TransformerTrainer

    config = WorkerConfig.model_validate_json(sys.stdin.buffer.readline())
    arrays = load(sys.stdin.buffer.read(size))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    trainer, group = TransformerTrainer(config.job, rank), ProcessGroup(rank, config.devices)
    if trainer.identity != config.base:
        raise RunError(f"{config.job.model} has changed since this job began")
    trainer.load(arrays.pop("weights"))
    sequences = Sequences.of_arrays(arrays)
    os.write(sys.stdout.fileno(), _READY)
    with group.initialized(rendezvous, device_of(rank), config.job.deadlines.training):
        # Only the first process measures the held-out loss, so any sequences can stand in here.
        trainer.train_in(group, sequences, config.round_number, silent, config.mechanism, sequences)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        _help(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
    except ReticentError as error:
        print(error)
