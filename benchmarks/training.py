"""Real tokens a second in LoRA training, beside transformers' Trainer with PEFT. Prints JSON.

Every contender gets the same model, tokens, adapter, batch size and precision, and no dropout. Notes are
cut to seeded random lengths, since nearly all of MTSamples would fill every sequence and hide the cost of
padding. The two Trainer runs differ only in length grouping.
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
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

from reticent.models.files import model_files
from reticent.settings.job import Job
from reticent.settings.training import Training
from reticent.training import Engine
from reticent.training.precision import compute_type


def read_notes(count: int) -> list[str]:
    path = Path(os.environ.get("RETICENT_DATA", "../shared/data"), "mtsamples", "mtsamples.csv.gz")
    if not path.is_file():
        sys.exit(f"{path} is missing; set RETICENT_DATA to the folder that holds mtsamples/")
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        notes = sorted({row["transcription"] for row in csv.DictReader(file)} - {""})
    rng = random.Random(0)
    return [" ".join(note.split()[: rng.randint(5, 80)]) for note in rng.sample(notes, count)]


def time_engine(job: Job, notes: list[str], scratch: Path) -> tuple[float, list[list[int]]]:
    """The seconds for one epoch, and the sequences that it trained on."""
    engine = Engine(job)
    engine.train(engine.encode(notes[: job.training.batch_size], "truncate", scratch), 1)  # warm-up
    sequences = engine.encode(notes, "truncate", scratch)
    return engine.train(sequences, 1).seconds, [sequences[i] for i in range(len(sequences))]


def time_trainer(job: Job, rows: list[list[int]], scratch: Path, **options: Any) -> float:
    with model_files(job.model, job.revision) as (folder, _):
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer.pad_token = tokenizer.eos_token
    for module in base.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=job.method.rank,
        lora_alpha=int(job.method.alpha),
        target_modules="all-linear",
    )
    model = get_peft_model(base, lora)
    arguments = TrainingArguments(
        str(scratch),
        num_train_epochs=1,
        per_device_train_batch_size=job.training.batch_size,
        learning_rate=job.training.learning_rate,
        bf16=job.training.precision == "bf16",
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    begin = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    examples = [{"input_ids": [begin, *row], "labels": [begin, *row]} for row in rows]

    def epoch(data: Any) -> float:
        trainer = Trainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), data)
        started = time.perf_counter()
        trainer.train()
        return time.perf_counter() - started

    epoch(examples[: job.training.batch_size])  # warm-up
    return epoch(examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--notes", type=int, default=128)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    bf16 = compute_type(options.precision, device) == torch.bfloat16
    job = Job(task="text", model=options.model, training=Training(precision="bf16" if bf16 else "fp32"))

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        scratch = Path(folder)
        ours, rows = time_engine(job, read_notes(options.notes), scratch)
        peers = {
            "trainer": time_trainer(job, rows, scratch),
            "trainer_grouped": time_trainer(job, rows, scratch, train_sampling_strategy="group_by_length"),
        }
    tokens = sum(map(len, rows))
    result = {
        "model": job.model,
        "device": device.type,
        "threads": torch.get_num_threads(),
        "precision": job.training.precision,
        "batch_size": job.training.batch_size,
        "sequences": len(rows),
        "tokens": tokens,
        "tokens_per_second": {name: round(tokens / s, 1) for name, s in {"reticent": ours, **peers}.items()},
        "speedup_over": {name: round(seconds / ours, 2) for name, seconds in peers.items()},
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
