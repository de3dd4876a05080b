"""Trainers over tiny models, beside the same weights in stock transformers and PEFT."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from reticent.records import Record
from reticent.settings.job import Job
from reticent.training.transformer_trainer import TransformerTrainer
from task_records import LABELS
from tiny_models import ARCHITECTURES, make_tiny_model


class TextTrainer(TransformerTrainer):
    """Takes texts, each a record and a subject of its own."""

    def encode(self, texts, long_records, folder):
        return super().encode((Record(str(n), str(n), t) for n, t in enumerate(texts)), long_records, folder)

    def trained_parts(self, text, long_records):
        return [part.text for part in super().trained_parts(Record("", "", text), long_records)]


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory) -> Callable[[str], Path]:
    return cache(lambda architecture: make_tiny_model(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture(scope="session")
def make_trainer(tiny_folder) -> Callable[..., TransformerTrainer]:
    def make(architecture="gpt2", *, model=None, method=None, seed=0, **training) -> TransformerTrainer:
        job = {
            "task": "text",
            "model": str(model or tiny_folder(architecture)),
            "seed": seed,
            "method": method or {},
            "training": {"precision": "fp32", **training},
        }
        return TextTrainer(Job.model_validate(job))

    return make


@pytest.fixture(scope="session")
def trainer_for(tiny_folder) -> Callable[..., TransformerTrainer]:
    """GPT-2 learns text, Llama instructions, and an encoder labels, unless `task` says otherwise."""

    def make(architecture="gpt2", *, training=None, **job) -> TransformerTrainer:
        task = job.pop("task", {"gpt2": "text", "llama": "instruction"}.get(architecture, "classification"))
        if task == "classification":
            job.setdefault("labels", LABELS)
        job.setdefault("model", str(tiny_folder(architecture)))
        training = {"precision": "fp32", "max_length": 48, **(training or {})}
        return TransformerTrainer(
            Job.model_validate({"task": task, "rounds": 1, "training": training, **job})
        )

    return make


@pytest.fixture(scope="session", params=ARCHITECTURES)
def pair(request, make_trainer, tiny_folder, tmp_path_factory) -> SimpleNamespace:
    """A trainer whose adapter is far from zero, and what stock PEFT makes of its save."""
    trainer, folder = make_trainer(request.param), tiny_folder(request.param)
    trainer.load(np.random.default_rng(0).normal(0, 0.1, len(trainer.weights())).astype(np.float32))
    adapter = tmp_path_factory.mktemp("adapter")
    trainer.save(adapter)
    stock = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(folder), adapter, is_trainable=True
    )
    return SimpleNamespace(
        architecture=request.param,
        trainer=trainer,
        stock=stock.eval(),
        tokenizer=AutoTokenizer.from_pretrained(folder),
    )


@pytest.fixture(scope="session")
def notes() -> list[str]:
    """Of many lengths, all within one sequence."""
    words = ["the", "patient", "denies", "pain", "120/80", "mg", "daily", "follow", "up", "é"]
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words, size)) for size in rng.integers(1, 18, 12)]
