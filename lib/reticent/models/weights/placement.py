"""Reading a model's weights one at a time, and putting each where it will rest."""

import enum
import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from safetensors import safe_open
from torch import Tensor, nn

from reticent.errors import RunError, UnavailableError
from reticent.models.devices import CPU, free_bytes
from reticent.models.weights.frozen import FrozenWeight, frozen_weights, replace_weight
from reticent.models.weights.stored import Deferred, Stored
from reticent.runtime import reclaim_memory

log = logging.getLogger(__name__)

_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
_WORKING_SHARE = 0.1  # of a model's size, left free beside it
_SHARE_FOR_OTHERS = 0.25  # of the memory that is free once a job has loaded its model


class Rest(enum.Enum):
    """Where frozen weights stay between uses."""

    DEVICE = enum.auto()  # or in main memory, if they do not fit
    HOST = enum.auto()  # in main memory: the devices are for other processes
    FILES = enum.auto()  # unread, until they are sharded or exported


@dataclass(frozen=True)
class Placement:
    """Where a model computes, and where its weights rest."""

    device: torch.device
    rest: Rest = Rest.DEVICE
    for_job: bool = False  # a job takes the memory that it needs, and other models get what it can spare
    own_bytes: int = 0  # for each parameter, that the model will take beside the shared weights


_lock = threading.Lock()
_shared: WeakValueDictionary[tuple[torch.device, str], Stored] = WeakValueDictionary()
_ceilings: WeakKeyDictionary[nn.Module, dict[torch.device, float]] = WeakKeyDictionary()  # by job's network


def unread_weights(files: Iterable[Path]) -> dict[str, Tensor]:
    """A state dict whose matrices are read only when they are used.

    The files are not mapped: a later change to them must not reach a model whose digest has been taken.
    """
    tensors: dict[str, Tensor] = {}
    for path in files:
        file = safe_open(path, "pt", backend="pread")
        for name in file.keys():  # noqa: SIM118
            part = file.get_slice(name)
            shape, dtype = torch.Size(part.get_shape()), _TYPES.get(part.get_dtype())
            if dtype is None or sum(side > 1 for side in shape) < 2:
                tensors[name] = file.get_tensor(name)
            else:
                tensors[name] = FrozenWeight(Deferred(shape, dtype, partial(file.get_tensor, name)), CPU)
    return tensors


def move(network: nn.Module, device: torch.device) -> None:
    """Makes the network compute on `device`. Its frozen matrices stay where they are."""
    for parameter in network.parameters():
        if parameter.device == device:
            continue
        if isinstance(parameter, FrozenWeight):
            replace_weight(parameter, FrozenWeight(parameter.stored, device))
        else:
            replace_weight(parameter, parameter.to(device))
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            module._buffers[name] = (
                buffer.widened().to(device) if isinstance(buffer, FrozenWeight) else buffer.to(device)
            )


def load(network: nn.Module, digest: str, placement: Placement) -> None:
    """Reads the frozen matrices. Any that the process holds already, under this digest, is shared."""
    weights = {
        f"{digest} {type(network).__name__} {name} {type(weight.stored).__name__}": weight
        for name, weight in frozen_weights(network).items()
    }
    homes = [*dict.fromkeys([placement.device, CPU] if placement.rest is Rest.DEVICE else [CPU])]
    with _lock:
        if not _fits(weights, homes[0], placement):
            reclaim_memory()
        home = next((home for home in homes if _fits(weights, home, placement)), None)
        if home is None:
            raise _no_room(weights, placement)
        if home != homes[0]:
            log.warning("%s has no room for the model, so each layer is copied to it when used", homes[0])
        for key, weight in weights.items():
            weight.stored = _shared[home, key] = _shared.get((home, key)) or weight.stored.loaded(home)
        if placement.for_job:
            devices = {placement.device, CPU}
            _ceilings[network] = {one: _held(one) + _SHARE_FOR_OTHERS * free_bytes(one) for one in devices}


def _fits(weights: dict[str, FrozenWeight], home: torch.device, placement: Placement) -> bool:
    wanted = _wanted(weights, home, placement)
    ceilings = [] if placement.for_job else [one[home] for one in _ceilings.values() if home in one]
    spared = not wanted or all(_held(home) + wanted <= ceiling for ceiling in ceilings)
    return spared and wanted * (1 + _WORKING_SHARE) <= free_bytes(home)


def _wanted(weights: dict[str, FrozenWeight], home: torch.device, placement: Placement) -> int:
    unread = sum(weight.stored.size for key, weight in weights.items() if (home, key) not in _shared)
    return unread + placement.own_bytes * sum(weight.numel() for weight in weights.values())


def _held(home: torch.device) -> int:
    return sum(stored.size for (device, _), stored in _shared.items() if device == home)


def _no_room(weights: dict[str, FrozenWeight], placement: Placement) -> RunError:
    if _ceilings and not placement.for_job:
        return UnavailableError("a running job needs the memory that this model would take; try again later")
    wanted, free = _wanted(weights, CPU, placement) / 2**30, free_bytes(CPU) / 2**30
    return RunError(
        f"its weights need {wanted:.1f} GiB, and {free:.1f} GiB of memory is free; give it more, or name a "
        "smaller model, or train with `method.base_bits: 4`"
    )
