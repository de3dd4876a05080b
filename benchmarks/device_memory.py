"""Peak memory on a fake GPU of one training step on one row, with DP and without. Prints JSON.

Reticent keeps more activations on a larger device, so the device's size is part of the question.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.fake_gpu import fake_gpu
from benchmarks.real_size import base_in
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.transformer_trainer import TransformerTrainer
from reticent_cli.benchmarks.shapes import SHAPES
from reticent_cli.benchmarks.timing import as_sequences

_GIB = 2**30


def peak_gib(job: Job, length: int, device_gib: float) -> dict[str, float]:
    mechanism = Mechanism("record", 1, 1, 1, 1, 1) if job.privacy else None
    with fake_gpu(int(device_gib * _GIB)) as gpu, TemporaryDirectory() as scratch:
        trainer, loaded = TransformerTrainer(job), gpu.used
        rows = as_sequences([[1] * (length + 1)], Path(scratch))
        trainer.train(rows, 1, mechanism=mechanism)
    return {"loaded_gib": round(loaded / _GIB, 1), "peak_gib": round(gpu.peak / _GIB, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="For the random weights, as in real_size.py.")
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b")
    parser.add_argument("--max-length", type=int, default=4096)
    parser.add_argument("--device-gib", type=float, default=20)
    parser.add_argument("--base-bits", type=int, default=32)
    options = parser.parse_args()
    job = {
        "task": "text",
        "model": str(base_in(options.folder, options.shape)),
        "method": {"base_bits": options.base_bits},
        "training": {"max_length": options.max_length},
    }
    figures = {
        name: peak_gib(Job.model_validate(job | more), options.max_length, options.device_gib)
        for name, more in {"plain": {}, "dp": {"privacy": {"epsilon": 8}}}.items()
    }
    print(json.dumps({"shape": options.shape, "device_gib": options.device_gib, **figures}, indent=2))


if __name__ == "__main__":
    main()
