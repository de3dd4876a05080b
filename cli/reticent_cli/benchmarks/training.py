"""Times training, scoring, generation and export on this machine, with random weights and tokens."""

import os
import random
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from reticent.errors import MemoryShortError
from reticent.models import export_model
from reticent.models.devices import device_of
from reticent.settings.job import Job
from reticent.training.precision import compute_type
from reticent.training.transformer_trainer import TransformerTrainer
from reticent_cli.benchmarks.shapes import config_of, write_random_model
from reticent_cli.benchmarks.timing import (
    Rows,
    Run,
    as_sequences,
    in_subprocess,
    matmul_limit,
    run_reticent,
    run_trainer,
    timed,
)

_BATCH, _NEW_TOKENS = 8, 16


def measure_training(
    shape: str | None, length: int | None, steps: int | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """What is not named suits the machine. A path that runs out of memory has no figures."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    defaults = ("llama-3.2-1b", 2048, 8) if gpus else ("smollm2-135m", 128, 2)
    shape, length, steps = shape or defaults[0], length or defaults[1], steps or defaults[2]
    vocabulary, rng = config_of(shape).vocab_size, random.Random(0)
    sizes = (rng.randint(length // 8, length) for _ in range(steps * _BATCH))
    rows = [rng.choices(range(vocabulary), k=1 + size) for size in sizes]
    os.environ.update(RETICENT_DEVICES="1", RETICENT_MACHINES="1")
    with TemporaryDirectory(prefix="reticent-bench-") as folder:
        say(f"writing random weights of the shape {shape}")
        scratch, base = (
            Path(folder, "scratch"),
            in_subprocess(write_random_model, Path(folder, "base"), shape),
        )
        dtype = in_subprocess(compute_type, "auto", device_of())
        precision = "bf16" if dtype == torch.bfloat16 else "fp32"

        def job(precision: str = "auto", **settings: Any) -> Job:
            training = {"batch_size": _BATCH, "max_length": length, "precision": precision}
            return Job.model_validate({"task": "text", "model": str(base), "training": training, **settings})

        # Trainer gets the micro-batches that Reticent's default allows, since a whole batch may not fit.
        together = next(n for n in (8, 4, 2, 1) if n == 1 or n * length <= 2 * job().training.pass_tokens)
        split: dict[str, Any] = {
            "per_device_train_batch_size": together,
            "gradient_accumulation_steps": _BATCH // together,
        }
        paths: dict[str, Callable[[Rows, Path], Run]] = {
            "lora": partial(run_reticent, job()),
            "lora_dp": partial(run_reticent, job(privacy={"epsilon": 8})),
            "full": partial(run_reticent, job(method={"kind": "full"})),
            "scoring": partial(_score, job()),
            "generation": partial(_generate, job()),
            "trainer_peft": partial(run_trainer, job(precision), **split),
        }
        if find_spec("bitsandbytes"):
            paths["lora_4_bits"] = partial(run_reticent, job(method={"base_bits": 4}))
        if gpus > 1:
            paths["lora_sharded"] = partial(_shard, job(), gpus)
        figures: dict[str, dict[str, Any] | None] = {}
        for name, path in paths.items():
            say(f"measuring {name}")
            try:
                run = in_subprocess(path, rows, scratch)
                figures[name] = {
                    "tokens_per_second": round(run.tokens / run.seconds, 1),
                    "peak_mib": run.peak_mib or None,
                }
            except (MemoryShortError, torch.OutOfMemoryError):
                figures[name] = None
        say("measuring export")
        export = in_subprocess(_export, job(), scratch)
        machine = in_subprocess(matmul_limit, dtype, 8192 if gpus else min(2048, 8 * length))
    ours, theirs = figures["lora"], figures["trainer_peft"]
    speedup = ours and theirs and round(ours["tokens_per_second"] / theirs["tokens_per_second"], 2)
    return {
        "shape": shape,
        "max_length": length,
        "steps": steps,
        "precision": precision,
        **machine,
        "paths": figures,
        "speedup_over_trainer": speedup,
        "export_seconds": round(export, 1),
    }


def _score(job: Job, rows: Rows, scratch: Path) -> Run:
    trainer, sequences = TransformerTrainer(job), as_sequences(rows[:_BATCH], scratch)
    return timed(lambda: trainer.measure(sequences, base=False)[1])


def _generate(job: Job, rows: Rows, scratch: Path) -> Run:
    """Random weights all but never choose the end token."""
    inference, prompts = TransformerTrainer(job).inference(), [f"Note {number}" for number in range(_BATCH)]
    inference.generate(prompts, 1)
    return timed(lambda: len(inference.generate(prompts, _NEW_TOKENS)) * _NEW_TOKENS)


def _shard(job: Job, devices: int, rows: Rows, scratch: Path) -> Run:
    """By the loop's own clock, which starts once the workers have loaded. Their memory is not measured."""
    os.environ["RETICENT_DEVICES"] = str(devices)
    stats = TransformerTrainer(job).train(as_sequences(rows, scratch), 1)
    return Run(stats.tokens, stats.seconds, cpu_seconds=0, peak_mib=0)


def _export(job: Job, scratch: Path) -> float:
    TransformerTrainer(job).save(scratch / "model")
    started = time.perf_counter()
    export_model(scratch / "model", scratch / "export")
    return time.perf_counter() - started
