"""The CUDA paths, on fake tensors: none mixes devices, and each keeps within the device's memory."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch

import on_fake_gpu
from members import write_notes
from reticent.errors import MemoryShortError
from task_records import LABELS, METHODS
from tiny_models import make_tiny_model

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests run on the real GPU")

PRIVATE = {"privacy": {"epsilon": 8}}
SMALL_PASSES = {"max_length": 256, "pass_tokens": 510}
DEFENDED = {"neftune": {"alpha": 5}, "gradient_clip": 1, "weight_noise": 0.01, "early_stopping": {}}
CASES = {
    "lora": ("llama", {"method": {"dropout": 0.1}, "defences": DEFENDED}),
    "4 bits": ("gpt2", {"method": {"base_bits": 4}}),
    "capped logits and a window": ("gemma2", PRIVATE | {"training": {"gradient_checkpointing": True}}),
    "padded": ("bloom", {"method": METHODS["adapter"]}),
    "compacter": ("gpt2", {"method": METHODS["compacter"]}),
    "merged": ("llama", {"method": METHODS["merged"], "task": "instruction"}),
    "full": ("llama", PRIVATE | {"method": METHODS["full"]}),
    "labels": ("roberta", PRIVATE | {"task": "classification", "labels": LABELS}),
}


@pytest.fixture(scope="module")
def run():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda function, *args, **options: pool.submit(function, *args, **options).result()


def test_a_backward_pass_that_mixes_devices_is_caught(run):
    assert "two devices, cuda:0 and cpu" in run(on_fake_gpu.mix_devices_going_backward)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.slow] * (name != "lora"))
        for name, case in CASES.items()
    ],
)
def test_no_operation_mixes_devices(run, architecture, settings, tmp_path):
    dtype = torch.float32 if architecture == "gpt2" else torch.bfloat16
    job = {"task": "text", "model": str(make_tiny_model(tmp_path / "base", architecture, dtype=dtype))}
    steps, loaded, peak = run(on_fake_gpu.train_ask_and_export, job | settings, tmp_path)
    assert steps == 1 and 0 < loaded < peak


@pytest.mark.slow
def test_checkpointing_comes_on_by_itself(run, tiny_folder, tmp_path):
    job = {"task": "text", "model": str(tiny_folder("llama"))}
    roomy = run(on_fake_gpu.peak_of_a_step, job, on_fake_gpu.ROOMY, tmp_path)
    tight = roomy - 2**20
    assert run(on_fake_gpu.peak_of_a_step, job, tight, tmp_path) < tight
    assert run(on_fake_gpu.peak_of_a_step, job, tight, tmp_path, keeps_every_layer=True) <= tight


def test_weights_that_are_trained_cannot_rest_in_main_memory(run, tmp_path):
    job = {"task": "text", "model": str(make_tiny_model(tmp_path, "gpt_neox"))}
    assert run(on_fake_gpu.open_on_a_full_device, job) > 0
    for method in ("full", "merged"):
        with pytest.raises(MemoryShortError, match="no room for the weights that this method changes"):
            run(on_fake_gpu.open_on_a_full_device, job | {"method": METHODS[method]})


@pytest.mark.slow
def test_the_trial_takes_as_much_memory_as_any_step(run, tiny_folder, tmp_path):
    job = {"task": "text", "model": str(tiny_folder("llama")), "training": SMALL_PASSES} | PRIVATE
    trial, real = run(on_fake_gpu.peaks_of_a_trial_and_a_round, job, [110, 110, 400], tmp_path)
    assert real <= trial


def test_a_job_that_does_not_fit_is_not_charged(run, tiny_folder, tmp_path):
    """Its records are short, and would fit. A row of `max_length` does not."""
    write_notes(tmp_path / "notes.csv", 20, seed=0)
    job = {"task": "text", "model": str(tiny_folder("llama")), "training": {"pass_tokens": 512}} | PRIVATE
    assert run(on_fake_gpu.charges_of_a_job_that_does_not_fit, job, 2**22, tmp_path) == [0]
