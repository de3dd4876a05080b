"""Frozen weights: where they rest, who shares them, and that they compute what plain ones do."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModelForCausalLM

from reticent import runtime
from reticent.errors import RunError, UnavailableError
from reticent.inference import Query
from reticent.models import open_model
from reticent.models.hub_kernels import import_bitsandbytes
from reticent.models.weights import placement, products
from reticent.models.weights.frozen import FrozenWeight, frozen_weights
from reticent.models.weights.stored import InMemory, Nf4
from task_records import records_for
from tiny_models import make_tiny_model

CPU = torch.device("cpu")


@pytest.fixture
def alone(monkeypatch):
    """As if the process held no other model."""
    monkeypatch.setattr(placement, "_shared", type(placement._shared)())
    monkeypatch.setattr(placement, "_ceilings", type(placement._ceilings)())


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_product_in_blocks_is_that_of_the_widened_weight(dtype, onednn, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_FOR_FEW", 1)
    monkeypatch.setattr(products, "prefers_onednn", lambda: onednn and torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    values, bias, x = torch.randn(200, 70).to(dtype), torch.randn(200), torch.randn(2, 5, 70).requires_grad_()
    found = functional.linear(x, FrozenWeight(InMemory(values), CPU), bias)
    expected, upstream = functional.linear(x, values.float(), bias), torch.randn(2, 5, 200)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(y, x, upstream) for y in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(192, 64), (7, 33)])
def test_quantizing_in_parts_gives_the_values_of_bitsandbytes(shape, monkeypatch):
    monkeypatch.setattr("reticent.models.weights.stored._QUANTIZED_AT_ONCE", 128)
    values, library = torch.randn(shape, generator=torch.Generator().manual_seed(0)), import_bitsandbytes()
    expected = library.dequantize_4bit(*library.quantize_4bit(values, blocksize=64, quant_type="nf4"))
    assert torch.equal(torch.cat([*Nf4(values, False, CPU).blocks(64)]), expected)
    assert torch.equal(Nf4(values.T, True, CPU).read(), expected.T)


def test_bitsandbytes_cannot_fetch_a_kernel_from_the_hub(tmp_path):
    """The real one tries only on a processor with AVX-512 BF16, so a stand-in tries here."""
    (tmp_path / "kernels.py").write_text("print('kernels was imported')")
    (tmp_path / "bitsandbytes").mkdir()
    tries = "try:\n import kernels\nexcept ImportError:\n print('hidden')"
    (tmp_path / "bitsandbytes" / "functional.py").write_text(tries)
    (tmp_path / "bitsandbytes" / "__init__.py").touch()
    code = "from reticent.models.hub_kernels import import_bitsandbytes as load; load(); import kernels"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["hidden", "kernels was imported"]


def test_a_job_and_a_reader_of_one_base_hold_it_once(make_trainer, tiny_folder, alone):
    trainer = make_trainer("llama")
    held = placement._held(trainer._model.device)
    assert held == sum(one.stored.size for one in frozen_weights(trainer._model.network).values())
    reader = open_model(tiny_folder("llama"))
    assert reader.generate(["a"], 1) and placement._held(trainer._model.device) == held


def test_training_every_weight_changes_no_other_model(trainer_for, tiny_folder, tmp_path):
    reader = open_model(tiny_folder("gpt2"))
    before = reader.generate(["the patient"], 8)
    trainer = trainer_for(method={"kind": "full"}, training={"learning_rate": 0.1})
    trainer.train(trainer.encode(records_for(trainer, [9]), "split", tmp_path), 1)
    assert reader.generate(["the patient"], 8) == before != trainer.inference().generate(["the patient"], 8)


def test_a_reader_cannot_take_the_memory_of_a_job(make_trainer, tiny_folder, alone, monkeypatch):
    size = (tiny_folder("gpt2") / "model.safetensors").stat().st_size
    monkeypatch.setattr(placement, "free_bytes", lambda _: 2 * size)
    trainer = make_trainer("llama")
    with pytest.raises(UnavailableError, match="a running job needs the memory"):
        open_model(tiny_folder("gpt2"))
    del trainer
    gc.collect()
    assert open_model(tiny_folder("gpt2")).generate(["a"], 1)


def test_nor_can_a_model_that_changed_the_jobs_own_base(make_trainer, alone, monkeypatch, tmp_path):
    make_trainer("llama", method={"kind": "full"}).save(tmp_path)
    gc.collect()
    monkeypatch.setattr(
        placement, "free_bytes", lambda _: 2 * (tmp_path / "model.safetensors").stat().st_size
    )
    trainer = make_trainer("llama")
    with pytest.raises(UnavailableError, match="a running job needs the memory"):
        open_model(tmp_path)
    assert len(trainer.weights())


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_an_adapter_that_rewrites_its_base_is_the_model_that_peft_opens(tiny_folder, tmp_path, start):
    base, text = tiny_folder("llama"), " the patient denies pain"
    untouched = open_model(base)
    before = untouched.score([Query("", (text,))])[0][0].logprobs
    config = LoraConfig(r=4, init_lora_weights=start, target_modules="all-linear", task_type="CAUSAL_LM")
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path)
    # Untrained, its factors give back exactly what they took from the base.
    found = open_model(tmp_path).score([Query("", (text,))])[0][0].logprobs
    np.testing.assert_allclose(found, before, atol=1e-3)
    np.testing.assert_array_equal(untouched.score([Query("", (text,))])[0][0].logprobs, before)


def test_a_write_that_would_be_lost_raises():
    weight = FrozenWeight(InMemory(torch.ones(2, 2)), CPU)
    for write in (lambda: setattr(weight, "data", torch.zeros(2, 2)), lambda: weight.T.mul_(2)):
        with pytest.raises(RuntimeError, match="would be lost"):
            write()


def test_a_model_that_does_not_fit_is_refused_before_it_is_read(make_trainer, alone, monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda _: 1000)
    with pytest.raises(RunError, match=r"its weights need .* GiB of memory is free.*base_bits: 4"):
        make_trainer("llama")


def test_a_later_change_to_the_files_does_not_reach_a_loaded_model(make_trainer, tmp_path, alone):
    trainer = make_trainer(model=make_tiny_model(tmp_path, "llama"))
    saved, path = load_file(tmp_path / "model.safetensors"), tmp_path / "model.safetensors"
    expected = saved["lm_head.weight"].numpy().copy()
    del saved
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    np.testing.assert_array_equal(trainer._model.network.lm_head.weight.widened().cpu(), expected)


def test_a_pods_memory_limit_is_heeded(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_MEMORY_LIMITS", (tmp_path / "absent", limit := tmp_path / "memory.max"))
    limit.write_text("max\n")
    assert runtime.memory_limit() > 2**30
    limit.write_text("1048576\n")
    assert (runtime.memory_limit(), runtime.free_memory()) == (2**20, 0)
