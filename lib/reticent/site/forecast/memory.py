"""The peak memory of this process, and a guard that lets it outlive a trial that does not fit."""

import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from reticent.errors import MemoryShortError
from reticent.runtime import free_memory

_STATUS = Path("/proc/self/status")
_NO_MEMORY = re.compile("allocate memory|out of memory|bad_alloc")


def peak_bytes() -> int:
    """The largest resident set so far. On Linux, `getrusage` would count that of the process's parent."""
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return _status("VmHWM") or usage


def gpu_peak_bytes() -> int | None:
    """The most that torch has reserved on any GPU. None if it has used none."""
    if not torch.cuda.is_initialized():
        return None
    return max(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count()))) or None


@contextmanager
def within_free_memory() -> Iterator[None]:
    """Raises MemoryShortError for an allocation past the free memory. Linux would allow it, and then kill."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    # CUDA maps far more than it uses, and reports a full device by itself.
    if (held := _status("VmData")) and not torch.cuda.is_available():
        most = min([held + free_memory(), *(one for one in limits if one != resource.RLIM_INFINITY)])
        resource.setrlimit(resource.RLIMIT_DATA, (most, limits[1]))
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no type for a failed allocation on a CPU.
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        raise MemoryShortError(
            "out of memory; lower `training.max_length` or `training.pass_tokens`, free some memory, or "
            "name a smaller model"
        ) from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _status(key: str) -> int | None:
    found = re.search(rf"^{key}:\s*(\d+) kB", _STATUS.read_text(), re.MULTILINE) if _STATUS.exists() else None
    return int(found[1]) * 1024 if found else None
