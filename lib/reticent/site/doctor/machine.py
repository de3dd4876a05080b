"""The software, the devices and the disks."""

import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from reticent.errors import ReticentError
from reticent.runtime import cores, installed_version, memory_limit
from reticent.secagg import native
from reticent.site.doctor.finding import DEVICE, DISK, SOFTWARE, Finding, gib

LEAST_DISK, AMPLE_DISK = 256 << 20, 5 << 30
WORKING_MEMORY = 3 << 30  # that a silo needs beside a model's weights


@dataclass(frozen=True)
class Devices:
    """What a job could compute on. Sizes are totals: what is free depends on the job that is running."""

    findings: tuple[Finding, ...]
    gpu_bytes: int = 0  # of all that a job is sharded over


def check_software() -> Iterator[Finding]:
    try:
        native.forked()  # loads the library of the encrypted sum
    except ReticentError as error:
        yield from SOFTWARE.of_error(error, "reinstall Reticent")
    else:
        yield SOFTWARE.ok(f"Reticent {installed_version()}, on Python {platform.python_version()}")


def find_devices() -> Devices:
    """No CUDA context is made, since it would take memory from a running job."""
    try:
        import torch

        from reticent.models.devices import gpus_are_hidden, has_gpu, whole_number, why_no_gpu
        from reticent.training.distributed.cluster import Cluster
    except (ImportError, OSError) as error:
        return Devices((DEVICE.failed(f"torch does not load ({error})", "reinstall Reticent"),))
    try:
        cluster, first = Cluster.of_environment(), whole_number("RETICENT_FIRST_DEVICE", 0, least=0)
    except ReticentError as error:
        return Devices((DEVICE.failed(str(error), "set it so in the silo's environment, or unset it"),))
    findings, gpu_bytes, machine = [], 0, f"{cores()} core(s), and {gib(memory_limit())} of memory"
    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(first % torch.cuda.device_count())
        gpu_bytes = cluster.size * gpu.total_memory
        findings.append(DEVICE.ok(f"{cluster.devices} × {gpu.name} of {gib(gpu.total_memory)}; {machine}"))
    elif has_gpu() and not gpus_are_hidden():
        findings.append(
            DEVICE.warning("this machine has a GPU, and jobs would train on the CPU", why_no_gpu())
        )
    else:
        findings.append(DEVICE.ok(f"the CPU: {machine}"))
    if memory_limit() < WORKING_MEMORY:
        cause = f"there is only {gib(memory_limit())} of memory"
        findings.append(DEVICE.warning(cause, f"give it {gib(WORKING_MEMORY)} more than its largest model"))
    return Devices(tuple(findings), gpu_bytes)


def nearest_existing(folder: Path) -> Path:
    """A service makes its folders at its first start, and a check makes none."""
    folder = folder.absolute()
    return next(one for one in (folder, *folder.parents) if os.path.lexists(one))


def free_space(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def check_disks(folders: Iterable[Path]) -> Iterator[Finding]:
    disks: dict[int, Path] = {}
    for folder in folders:
        there = nearest_existing(folder)
        if not there.is_dir():
            yield DISK.failed(f"{there} is not a folder", "move it away, or name another folder")
        elif not os.access(there, os.W_OK | os.X_OK):
            yield DISK.failed(
                f"this user cannot write to {there}",
                "run this as the services' user; give that user the folder, on a disk that is not read-only",
            )
        else:
            disks.setdefault(there.stat().st_dev, folder)
    for folder in disks.values():
        cause = f"{gib(free := free_space(folder))} is free for {folder}"
        if free >= AMPLE_DISK:
            yield DISK.ok(cause)
        else:
            report = DISK.failed if free < LEAST_DISK else DISK.warning
            yield report(f"only {cause}", f"free some space; {gib(AMPLE_DISK)} is enough for most adapters")
