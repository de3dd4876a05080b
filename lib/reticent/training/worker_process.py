"""The process that `spawn_workers` starts for each further device. It trains its share of one round."""

import os
import sys
import threading
from pathlib import Path

from safetensors.numpy import load

from reticent.errors import ReticentError, RunError
from reticent.models.loading import device_of
from reticent.progress import silent
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.distributed.workers import READY, WorkerConfig
from reticent.training.sequences import Sequences
from reticent.training.transformer_trainer import TransformerTrainer


def main(rank: int, rendezvous: Path, size: int) -> None:
    """Standard input has a line of `WorkerConfig`, and then `size` bytes of weights and sequences."""
    config = WorkerConfig.model_validate_json(sys.stdin.buffer.readline())
    arrays = load(sys.stdin.buffer.read(size))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    trainer, group = TransformerTrainer(config.job, rank), ProcessGroup(rank, config.devices)
    if trainer.identity != config.base:
        raise RunError(f"{config.job.model} has changed since this job began")
    trainer.load(arrays.pop("weights"))
    sequences = Sequences.of_arrays(arrays)
    os.write(sys.stdout.fileno(), READY)
    with group.initialized(rendezvous, device_of(rank), config.job.deadlines.training):
        # Only rank 0 measures the held-out loss, so any sequences can stand in here.
        trainer.train_in(group, sequences, config.round_number, silent, config.mechanism, sequences)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
    except ReticentError as error:
        print(error)
