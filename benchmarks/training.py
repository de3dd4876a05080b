"""Real tokens a second in LoRA training, with DP and without, beside Trainer and Opacus. Prints JSON.

Every contender gets the same model, tokens, adapter, batch size and precision, and no dropout. Notes are
cut to seeded random lengths, since nearly all of MTSamples would fill every sequence and hide the cost of
padding. Each contender runs one epoch in a process of its own, after a step to warm up. Reticent
runs anew before each peer and its runs are pooled, since a machine's speed drifts, and DP's batches vary.
"""

import argparse
import contextlib
import csv
import gzip
import json
import os
import random
import sys
import tempfile
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import torch
from opacus import PrivacyEngine
from torch.nn.functional import cross_entropy

from reticent.models.devices import device_of
from reticent.models.layout import LayerScope, widths
from reticent.models.loading import load_base_model
from reticent.models.weights.placement import Placement
from reticent.records import Record
from reticent.settings.job import Job, Privacy
from reticent.settings.training import Training
from reticent.training.language import TextTask
from reticent.training.precision import compute_type
from reticent_cli.benchmarks.timing import (
    Rows,
    Run,
    in_subprocess,
    matmul_limit,
    run_reticent,
    run_trainer,
    stock_parts,
    timed,
)

PEERS = ("trainer", "trainer_grouped", "opacus")


def pooled(runs: list[Run]) -> Run:
    tokens, seconds, cpu_seconds, peaks = zip(*map(astuple, runs), strict=True)
    return Run(sum(tokens), sum(seconds), sum(cpu_seconds), max(peaks))


def read_notes(count: int) -> list[Record]:
    path = Path(os.environ.get("RETICENT_DATA", "../shared/data"), "mtsamples", "mtsamples.csv.gz")
    if not path.is_file():
        sys.exit(f"{path} is missing; set RETICENT_DATA to the folder that holds mtsamples/")
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        notes = sorted({row["transcription"] for row in csv.DictReader(file)} - {""})
    rng = random.Random(0)
    texts = [" ".join(note.split()[: rng.randint(5, 80)]) for note in rng.sample(notes, count)]
    return [Record(str(number), str(number), text) for number, text in enumerate(texts)]


def prepare(model: str, training: Training, notes: list[Record]) -> tuple[Job, Rows, int, dict[str, Any]]:
    """The job, its rows, the operations that a token needs, and the machine."""
    bf16 = compute_type(training.precision, device_of()) == torch.bfloat16
    training = training.model_copy(update={"precision": "bf16" if bf16 else "fp32"})
    job, base = (
        Job(task="text", model=model, training=training),
        load_base_model(model, None, Placement(device_of())),
    )
    task = TextTask(base.model, base.tokenizer, job.max_length_within(None))
    rows = [[row.begin, *row.tokens] for note in notes for row in task.encode(note, "truncate").rows]
    # A frozen weight takes part in two products, and a trained one in three. Attention is left out.
    shapes = [widths(layer) for layer in LayerScope().projections(base.model.network).values()]
    frozen = sum(a * b for a, b in shapes) + base.model.network.get_output_embeddings().weight.numel()
    operations = 4 * frozen + 6 * job.method.rank * sum(map(sum, shapes))

    machine = matmul_limit(
        torch.bfloat16 if bf16 else torch.float32, 8192 if torch.cuda.is_available() else 2048
    )
    return job, rows, operations, machine


def run_opacus(job: Job, rows: Rows) -> Run:
    """The loop of Opacus's tutorial, with a loss for each example, and its default, seeded noise."""
    torch.manual_seed(0)
    model, collator, examples = stock_parts(job, rows)
    device = device_of()
    model, optimizer, batches = PrivacyEngine().make_private(
        module=model.to(device).train(),
        optimizer=torch.optim.AdamW([p for p in model.parameters() if p.requires_grad]),
        data_loader=torch.utils.data.DataLoader(examples, job.training.batch_size, collate_fn=collator),
        noise_multiplier=1,
        max_grad_norm=1,
    )

    def step(batch: Any) -> int:
        batch = batch.to(device)
        labels = batch["labels"][:, 1:]
        with torch.autocast(device.type, torch.bfloat16, enabled=job.training.precision == "bf16"):
            logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        losses = cross_entropy(logits[:, :-1].float().flatten(0, 1), labels.flatten(), reduction="none")
        counts = (labels >= 0).sum(dim=1)
        optimizer.zero_grad()
        (losses.view_as(labels).sum(dim=1) / counts).mean().backward()
        optimizer.step()
        return int(counts.sum())

    step(collator(examples[:2]))
    return timed(lambda: sum(map(step, batches)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--notes", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--skip", nargs="*", default=[], choices=PEERS)
    options = parser.parse_args()
    notes = read_notes(options.notes)
    training = Training(precision=options.precision, batch_size=options.batch_size, max_length=128)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        job, rows, operations, machine = in_subprocess(prepare, options.model, training, notes)
        private, scratch = job.model_copy(update={"privacy": Privacy(epsilon=8)}), Path(folder)
        grouped = partial(run_trainer, train_sampling_strategy="group_by_length")
        contenders = {
            "reticent": partial(run_reticent, job, rows, scratch),
            "reticent_dp": partial(run_reticent, private, rows, scratch),
            "trainer": partial(run_trainer, job, rows, scratch),
            "trainer_grouped": partial(grouped, job, rows, scratch),
            "opacus": partial(run_opacus, job, rows),
        }
        turns: dict[str, list[Run]] = {name: [] for name in contenders if name not in options.skip}
        for peer in PEERS:
            for name in ("reticent", "reticent_dp", peer):
                if name in turns:
                    turns[name].append(in_subprocess(contenders[name]))
                    print(name, turns[name][-1], flush=True)
        runs = {name: pooled(own) for name, own in turns.items()}

    def figures(speeds: dict[str, float], limit: float) -> dict[str, Any]:
        ours = {name: "reticent_dp" if name == "opacus" else "reticent" for name in list(speeds)[2:]}
        return {
            "tokens": {name: round(speed, 1) for name, speed in speeds.items()},
            "speedup_over": {name: round(speeds[own] / speeds[name], 2) for name, own in ours.items()},
            "dp_time_over_plain": round(speeds["reticent"] / speeds["reticent_dp"], 2),
            "share_of_matmul_limit": {n: round(s * operations / limit / 1e9, 2) for n, s in speeds.items()},
        }

    result = {
        "model": job.model,
        **machine,
        "precision": job.training.precision,
        "batch_size": job.training.batch_size,
        "sequences": len(rows),
        "per_second": figures({n: r.tokens / r.seconds for n, r in runs.items()}, machine["matmul_gflops"]),
        "per_cpu_second": figures(
            {n: r.tokens / r.cpu_seconds for n, r in runs.items()}, machine["matmul_gflop_per_cpu_second"]
        ),
        "peak_mib": {name: run.peak_mib for name, run in runs.items()},
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
