"""The weighted mean by TenSEAL's CKKS with NVFlare's parameters and its one shared key, as one JSON object.

Timed, with keys made and updates ready: each silo weights, encrypts and serialises; the server parses, adds
and serialises; each silo parses and decrypts. Weighting before encryption spares TenSEAL a multiplication.
The values are split evenly over one process for each core, so that Python's lock holds nothing back, and the
time runs from their common start to the last one's end. `peak_mib` adds up those processes.
"""

import argparse
import json
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from threading import Barrier
from typing import Any

import numpy as np
import tenseal

DEGREE = 8192
SLOTS = DEGREE // 2


@dataclass(frozen=True)
class Part:
    seconds: float
    cpu_seconds: float
    max_abs_error: float
    peak_mib: float
    bytes_up: int


def average(context: Any, chunks: list[Any]) -> tuple[list[float], int]:
    sent = [tenseal.ckks_vector(context, (chunk / len(chunks)).tolist()).serialize() for chunk in chunks]
    total = tenseal.ckks_vector_from(context, sent[0])
    for ciphertext in sent[1:]:
        total += tenseal.ckks_vector_from(context, ciphertext)
    returned = total.serialize()
    means = [tenseal.ckks_vector_from(context, returned).decrypt() for _ in chunks]
    return means[0], len(sent[0])


def run_part(seed: int, values: int, silos: int, barrier: Barrier) -> Part:
    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, poly_modulus_degree=DEGREE, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1
    )
    context.global_scale = 2**40
    updates = np.random.default_rng(seed).random((silos, values), np.float32) * 2 - 1
    mean, bytes_up = np.empty(values), 0
    barrier.wait()
    cpu, start = time.process_time(), time.perf_counter()
    for at in range(0, values, SLOTS):
        mean[at : at + SLOTS], size = average(context, list(updates[:, at : at + SLOTS].astype(np.float64)))
        bytes_up += size
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Part(seconds, cpu, float(np.abs(mean - updates.mean(0, np.float64)).max()), peak, bytes_up)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=24_772_608)
    parser.add_argument("--silos", type=int, default=3)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    each = SLOTS * -(-arguments.values // (SLOTS * arguments.processes))
    sizes = [min(each, arguments.values - at) for at in range(0, arguments.values, each)]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(sizes), spawn) as pool:
        barrier = manager.Barrier(len(sizes), timeout=300)
        running = [pool.submit(run_part, at, size, arguments.silos, barrier) for at, size in enumerate(sizes)]
        parts = [part.result() for part in running]
    figures = {
        "system": "TenSEAL",
        "values": arguments.values,
        "silos": arguments.silos,
        "processes": len(parts),
        "seconds": max(part.seconds for part in parts),
        "cpu_seconds": sum(part.cpu_seconds for part in parts),
        "peak_mib": sum(part.peak_mib for part in parts),
        "max_abs_error": max(part.max_abs_error for part in parts),
        "bytes_per_value_up": sum(part.bytes_up for part in parts) / arguments.values,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
