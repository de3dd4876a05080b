"""The processes of one silo that train a round together, one on each device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor, distributed

from reticent.errors import RunError


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank among those that train a round, and the collectives between them."""

    rank: int = 0
    size: int = 1

    def all_reduce(self, values: Tensor) -> None:
        """Replaces each process's `values` by the sum over all of them."""
        if self.size > 1:
            with _peer_errors():
                distributed.all_reduce(values)

    def broadcast(self, values: Tensor) -> None:
        """Replaces each process's `values` by those of rank 0."""
        if self.size > 1:
            with _peer_errors():
                distributed.broadcast(values, 0)

    @contextmanager
    def initialized(self, rendezvous: Path, device: torch.device, seconds: float) -> Iterator[None]:
        """`rendezvous` is a path that all the processes know. `seconds` is the longest wait for others."""
        # Gradients pass between the processes before any noise is added, so they stay off the network.
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        if device.type == "cuda":
            torch.cuda.set_device(device)
        with _peer_errors():
            distributed.init_process_group(
                "nccl" if device.type == "cuda" else "gloo",
                store=distributed.FileStore(str(rendezvous), self.size),  # type: ignore[attr-defined]
                rank=self.rank,
                world_size=self.size,
                timeout=timedelta(seconds=seconds),
            )
        try:
            yield
        finally:
            distributed.destroy_process_group()


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def _peer_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise RunError(
            "the training process of another device has stopped; check its memory, or lower RETICENT_DEVICES"
        ) from None
