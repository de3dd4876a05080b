"""The process that torch's launcher starts for each device. It trains its share of one round."""

import json
import logging
import os
import socket
import sys
from dataclasses import asdict
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from safetensors.numpy import load
from torch import Tensor, distributed

from reticent.errors import DivergenceError, ReticentError, RunError
from reticent.models.devices import device_of
from reticent.models.manifest import Recipe
from reticent.models.peft.adapted_model import AdaptedModel, memory_errors
from reticent.models.weights.placement import Placement, Rest
from reticent.monitoring.logs import where_raised
from reticent.training.distributed import failures
from reticent.training.distributed.cluster import Cluster
from reticent.training.distributed.launcher import open_store
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.distributed.sharding import ShardedGroup, ShardedModel
from reticent.training.distributed.workers import SOCKET, RoundRequest
from reticent.training.sequences import Sequences
from reticent.training.transformer_round import TransformerRounds

_LONGEST_WAIT = timedelta(days=1)  # for a process that still beats


def main(folder: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # NCCL's log would fill an unread pipe
    logging.disable(logging.CRITICAL)  # the silo has given every warning already
    cluster, rank = Cluster.of_environment(), int(os.environ["RANK"])
    name, store = failures.process_name(rank, cluster.devices, cluster.machines), open_store(cluster, folder)
    failures.watch(open_store(cluster, folder), rank, cluster.devices, cluster.machines)
    try:
        with memory_errors():
            device = device_of(int(os.environ["LOCAL_RANK"]))
            if device.type == "cuda":
                torch.cuda.set_device(device)
            store.set_timeout(_LONGEST_WAIT)  # NCCL waits on it, at its first collective
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            distributed.init_process_group(
                backend, store=store, rank=rank, world_size=cluster.size, timeout=_LONGEST_WAIT
            )
            _train(ProcessGroup(rank, cluster.size), device, _connect(folder) if rank == 0 else None)
            distributed.barrier()
    except DivergenceError as error:  # its message goes to the consortium, which need not know of devices
        failures.report(store, error)
    except ReticentError as error:
        failures.report(store, RunError(f"{name}: {error}") if type(error) is RunError else error)
    except Exception as error:
        fault = f"{name} failed ({type(error).__name__} at {where_raised(error)[:300]})"
        failures.report(store, RunError(fault), is_cause=False)
    else:
        os._exit(0)
    os._exit(1)  # an orderly exit would wait for the other processes


def _connect(folder: Path) -> Connection:
    silo = socket.socket(socket.AF_UNIX)
    silo.connect(str(folder / SOCKET))
    return Connection(silo.detach())


def _train(group: ProcessGroup, device: torch.device, silo: Connection | None) -> None:
    def to_all() -> bytes:
        data = silo.recv_bytes() if silo else b""
        for rank in range(1, group.size):
            data = group.send(data, source=0, target=rank)
        return data

    def tell(**event: object) -> None:
        if silo:
            silo.send_bytes(json.dumps(event).encode())

    def receive(shape: torch.Size) -> Tensor:
        if silo is None:
            return torch.empty(shape)
        silo.send_bytes(b"")
        return torch.frombuffer(bytearray(silo.recv_bytes()), dtype=torch.float32).view(shape)

    request = RoundRequest.model_validate_json(to_all())
    examples, validation = (
        Sequences.of_arrays(load(data)) if data else None for data in (to_all(), to_all())
    )
    assert examples is not None
    job, base = request.job, request.base
    placement = Placement(device, Rest.FILES)
    adapted = AdaptedModel(
        job.model, base.revision or None, Recipe.of(job), job.seed, placement, request.adapter_format
    )
    if adapted.base.identity != base:
        raise RunError(f"its {job.model} is not the model that this job began with")
    rounds = TransformerRounds(job, adapted)
    group.sum(0)  # a cold disk may keep one process for longer than FSDP's own groups would wait
    shards_trained = job.method.kind == "full" and request.mechanism is None
    model = ShardedModel(adapted, shards_trained=shards_trained)
    model.load(receive)
    tell(sharded=[model.sharded_bytes, group.sum(model.sharded_bytes)])
    stats = rounds.train(
        examples,
        request.round_number,
        lambda _, done, total: tell(progress=[done, total]),
        mechanism=request.mechanism,
        validation=validation,
        observe=lambda report: tell(step=asdict(report)),
        checkpoints=request.checkpoints,
        group=ShardedGroup(group.rank, group.size, shards_trained, model=model),
    )
    tell(stats=asdict(stats))
    for tensor in model.weights():
        if silo:
            silo.send_bytes(tensor.cpu().numpy().tobytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
