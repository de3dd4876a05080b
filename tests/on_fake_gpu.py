"""What tests/training/test_fake_gpu.py runs, in a process of its own."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from benchmarks.fake_gpu import fake_gpu

from reticent.errors import MemoryShortError
from reticent.models import export_model, open_model
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.local_training import train_local
from reticent.site.state import SiteState
from reticent.training.transformer_trainer import TransformerTrainer
from task_records import records_for, scores_of

ROOMY = 2**32
EVERY_UNIT = Mechanism("record", noise_multiplier=1, sample_rate=1, steps=1, clip=1, expected_batch=3)


def mix_devices_going_backward():
    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)
        backward = staticmethod(lambda _, upstream: upstream * torch.ones(3))

    with fake_gpu(ROOMY):
        loss = Careless.apply(torch.ones(3, device="cuda", requires_grad=True)).sum()
        with pytest.raises(RuntimeError) as raised:
            loss.backward()
    return str(raised.value)


def train_ask_and_export(settings, folder: Path):
    job = Job.model_validate(settings)
    with fake_gpu(ROOMY) as gpu:
        trainer = TransformerTrainer(job)
        records, loaded = records_for(trainer, [3, 5, 300]), gpu.used
        examples = trainer.encode(records, "truncate", folder / "tokens")
        trainer.load(trainer.weights())
        validation = examples if job.defences.early_stopping else None
        stats = trainer.train(examples, 1, mechanism=job.privacy and EVERY_UNIT, validation=validation)
        trainer.measure(examples, base=True)
        scores_of(trainer.inference(), records[:2])
        trainer.save(folder / "model")
        if job.method.kind in ("lora", "full"):
            export_model(folder / "model", folder / "export")
        open_model(folder / "model").generate([record.prompt or "a" for record in records[:2]], 2)
    return stats.steps, loaded, gpu.peak


def peak_of_a_step(settings, capacity, folder: Path, *, keeps_every_layer=False):
    with fake_gpu(capacity) as gpu, pytest.MonkeyPatch.context() as patch:
        if keeps_every_layer:  # as when the estimate of a layer's activations is too low
            patch.setattr("reticent.training.activations._BYTES_PER_VALUE", 1e-9)
        trainer = TransformerTrainer(Job.model_validate(settings))
        trainer.train(trainer.encode(records_for(trainer, [500] * 4), "truncate", folder), 1)
    return gpu.peak


def open_on_a_full_device(settings):
    with fake_gpu(ROOMY), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, ROOMY))
        return len(TransformerTrainer(Job.model_validate(settings)).weights())


def peaks_of_a_trial_and_a_round(settings, sizes, folder: Path):
    with fake_gpu(ROOMY) as gpu:
        trainer = TransformerTrainer(Job.model_validate(settings))
        trainer.try_step(EVERY_UNIT, folder)
        trial, gpu.peak = gpu.peak, 0
        examples = trainer.encode(records_for(trainer, sizes), "truncate", folder)
        trainer.train(examples, 1, mechanism=replace(EVERY_UNIT, steps=2))
    return trial, gpu.peak


def charges_of_a_job_that_does_not_fit(settings, capacity, folder: Path):
    policy = SitePolicy.model_validate({"audit": {"enforce": False, "canaries": 0, "holdout": 0}})
    with fake_gpu(capacity), pytest.raises(MemoryShortError, match=r"lower `training.max_length`"):
        data = Dataset(path=folder / "notes.csv")
        train_local(Job.model_validate(settings), policy, data, folder / "run", folder / "state")
    return [entry.charged for entry in SiteState(folder / "state", "local").ledger.entries()]
