"""Which devices this process computes on, and how much memory they have left."""

import logging
import os
from functools import cache
from pathlib import Path

import torch

from reticent.errors import InputError
from reticent.runtime import cores, free_memory

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
_CPU_PROCESSES = 4  # enough to try sharding without a GPU. More suggests GPUs that are not there
_MOST_PROCESSES = 64
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def device_of(number: int = 0) -> torch.device:
    """The GPU of that number, counted from RETICENT_FIRST_DEVICE, or else the CPU."""
    if not torch.cuda.is_available():
        return _announced(CPU)
    first = whole_number("RETICENT_FIRST_DEVICE", 0, least=0)
    return _announced(torch.device("cuda", (first + number) % torch.cuda.device_count()))


def device_count() -> int:
    """How many processes train on this machine, one on each device."""
    usable = torch.cuda.is_available()
    count = whole_number("RETICENT_DEVICES", 1, most=torch.cuda.device_count() if usable else _MOST_PROCESSES)
    if count > 1 and not usable and not gpus_are_hidden() and (count > _CPU_PROCESSES or has_gpu()):
        raise InputError(
            f"RETICENT_DEVICES is {count}, but {why_no_gpu()}. To train on the CPU in that many processes, "
            "set CUDA_VISIBLE_DEVICES to nothing"
        )
    return count


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return free_memory()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def whole_number(variable: str, default: int, *, least: int = 1, most: int = 4096) -> int:
    text = os.environ.get(variable, str(default))
    if not (text.isdecimal() and least <= int(text) <= most):
        raise InputError(f"{variable} must be a number from {least} to {most}")
    return int(text)


@cache
def _announced(device: torch.device) -> torch.device:
    if "OMP_NUM_THREADS" not in os.environ and cores() < torch.get_num_threads():  # a pod's CPU limit
        torch.set_num_threads(cores())
    if _HUGE_PAGES.exists():  # page faults take a tenth of a step. torch reads this at its first allocation
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if device.type == "cuda":
        log.info("computing on %s, %s", device, torch.cuda.get_device_name(device))
    elif has_gpu() and not gpus_are_hidden():
        log.warning("computing on the CPU: %s", why_no_gpu())
    else:
        log.info("computing on the CPU, with %d thread(s)", torch.get_num_threads())
    return device


def has_gpu() -> bool:
    """Whether the machine or the pod was given one, be it usable or not."""
    return Path("/dev/nvidiactl").exists()


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return "this torch was built without CUDA; install one that suits the NVIDIA driver"
    return (
        f"no GPU can be used; torch needs an NVIDIA driver for CUDA {torch.version.cuda}, and `nvidia-smi` "
        "shows the one that is installed"
    )
