"""Trains one run, and says what it cost."""

import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

from reticent import api
from studies.dp_fine_tuning.settings import SEED, Run
from studies.harness import Json, model_path, run_job, write_rows


def train(run: Run, rows: list[Json], labels: tuple[str, ...], folder: Path) -> Json:
    """The model is left in `folder/run/model`. With no labels, rows are prompts and responses."""
    import torch

    if gpu := torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    run = replace(run, model=model_path(run.model, folder))
    result = (_with_rgp if run.method["kind"] == "rgp" else _with_reticent)(run, rows, labels, folder)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {
        "rows": len(rows),
        "seconds_a_thousand_rows": round(1000 * result["seconds"] / (len(rows) * run.epochs), 2),
        "peak_mib": (torch.cuda.max_memory_allocated() if gpu else resident) >> 20,
    }


def _with_reticent(run: Run, rows: list[Json], labels: tuple[str, ...], folder: Path) -> Json:
    from safetensors.numpy import load_file

    job = {
        **({"task": "classification", "labels": labels} if labels else {"task": "instruction"}),
        "model": run.model,
        "rounds": 1,
        "seed": SEED,
        "method": run.method,
        "training": {
            "epochs": run.epochs,
            "batch_size": run.batch_size,
            "learning_rate": run.learning_rate,
            "max_length": run.max_length,
            "precision": "fp32",
        },
        "privacy": run.privacy,
    }
    data = write_rows(folder / "training.jsonl", rows)
    site = {
        "datasets": {"default": {"path": data, "size": len(rows), **{name: name for name in rows[0]}}},
        "data": {"deduplicate": False, "cap_repeats": False, "long_records": "truncate"},
        "audit": {"enforce": False, "canaries": 0, "epsilon_canaries": 0, "holdout": 0},
    }
    report = run_job(api.train, job, data, folder / "run", site=site)
    (weights,) = (folder / "run/model").glob("*.safetensors")
    return {
        "privacy": report["silos"]["local"]["privacy"],
        "seconds": round(sum(one["seconds"] for one in report["rounds"]), 2),
        "trained_values": sum(values.size for values in load_file(weights).values()),
    }


def _with_rgp(run: Run, rows: list[Json], labels: tuple[str, ...], folder: Path) -> Json:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from reticent.privacy.accountant import calibrate, epsilon
    from reticent.settings.job import Privacy
    from studies.dp_fine_tuning.rgp import Rgp

    privacy = Privacy.model_validate(run.privacy)
    mechanism = calibrate(privacy, size=len(rows), batch_size=run.batch_size, epochs=run.epochs, rounds=1)
    torch.manual_seed(SEED)
    tokenizer = AutoTokenizer.from_pretrained(run.model)
    model = AutoModelForSequenceClassification.from_pretrained(
        run.model, id2label=dict(enumerate(labels)), dtype=torch.float32, use_safetensors=True
    )
    texts = [[row[key] for row in rows] for key in ("text", "pair") if key in rows[0]]
    tokens = tokenizer(*texts, truncation=True, max_length=run.max_length)["input_ids"]
    examples = [(ids, labels.index(row["label"])) for ids, row in zip(tokens, rows, strict=True)]
    rgp = Rgp(model.to("cuda" if torch.cuda.is_available() else "cpu"), run.method["rank"])
    began = time.monotonic()
    rgp.train(examples, mechanism, run.learning_rate)
    seconds = time.monotonic() - began
    model.save_pretrained(folder / "run/model")
    tokenizer.save_pretrained(folder / "run/model")
    return {
        "privacy": {
            "unit": mechanism.unit,
            "epsilon": epsilon(mechanism, 1, privacy.delta),
            "delta": privacy.delta,
            "noise_multiplier": mechanism.noise_multiplier,
            "sample_rate": mechanism.sample_rate,
            "steps": mechanism.steps,
        },
        "seconds": round(seconds, 2),
        "trained_values": sum(parameter.numel() for parameter in rgp.parameters),
    }
