"""With weights that rest in bf16, and packed rows, a model computes what stock transformers does in fp32."""

import json
import logging

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from reticent.errors import InputError
from reticent.models import export_model
from reticent.models.packing import PACKABLE
from reticent.models.weights.frozen import frozen_weights
from reticent.settings.job import Job
from reticent.training.sequences import COUNTED, TokenRow
from reticent.training.transformer_trainer import TransformerTrainer
from task_records import disturb
from tiny_models import ARCHITECTURES, OTHER_ARCHITECTURES, make_tiny_model

EVERY = [*ARCHITECTURES, *OTHER_ARCHITECTURES]


def stock(folder, architecture, dtype=torch.float32):
    kind = AutoModelForImageTextToText if architecture == "mistral3" else AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=dtype).eval()


def tensors_in(folder):
    return {name: one for file in folder.glob("*.safetensors") for name, one in load_file(file).items()}


def test_every_architecture_that_is_packed_is_tested_here():
    assert set(PACKABLE) <= set(EVERY)


@pytest.mark.parametrize("architecture", EVERY)
def test_losses_gradients_and_the_export_are_those_of_stock_peft(
    make_trainer, architecture, tmp_path, monkeypatch
):
    monkeypatch.setattr("reticent.models.packing._QUERIES", 16)
    monkeypatch.setattr("reticent.models.weights.products._BLOCK_FOR_MANY", 1)
    monkeypatch.setattr("reticent.models.writing.SHARD_BYTES", 100_000)
    base = make_tiny_model(tmp_path / "base", architecture, dtype=torch.bfloat16)
    trainer = make_trainer(model=base, gradient_checkpointing=True)
    resting = frozen_weights(trainer._model.network).values()
    assert sum(w.numel() for w in resting if w.stored.dtype == torch.bfloat16) > 0.9 * sum(
        one.numel() for one in tensors_in(base).values()
    )
    disturb(trainer)
    trainer.save(tmp_path / "adapter")
    peft = PeftModel.from_pretrained(
        stock(base, architecture), tmp_path / "adapter", is_trainable=True
    ).eval()
    generator = torch.Generator().manual_seed(0)
    rows = [
        torch.randint(250, (length,), generator=generator) for length in (60, 2, 31, 31)
    ]  # past the window
    expected = torch.stack(
        [
            cross_entropy(peft(input_ids=row[None], use_cache=False).logits[0, :-1], row[1:], reduction="sum")
            for row in rows
        ]
    )
    named = {name.replace(".default", ""): p for name, p in peft.named_parameters() if p.requires_grad}
    assert named.keys() == trainer._peft.parameters.keys()

    def gradient(losses, parameters):
        parts = torch.autograd.grad(losses @ losses.new_tensor([1, 2, 3, 4]), parameters)
        return torch.cat([part.flatten() for part in parts]).cpu()

    rounds, wanted = trainer._rounds, gradient(expected, [named[name] for name in trainer._peft.parameters])
    assert rounds.packs == (architecture not in ("bloom", "rwkv", "mixtral"))
    with rounds._ready(torch.float32, None):
        given = [TokenRow(row[1:].tolist(), [COUNTED] * (len(row) - 1), int(row[0])) for row in rows]
        losses = rounds._losses(torch.float32, None)(given)
        torch.testing.assert_close(losses.cpu(), expected, rtol=1e-5, atol=1e-4)
        assert (gradient(losses, trainer._peft.shared) - wanted).norm() < 1e-4 * wanted.norm()

    export_model(tmp_path / "adapter", tmp_path / "export")
    peft.merge_and_unload().bfloat16().save_pretrained(tmp_path / "stock")
    found, theirs = tensors_in(tmp_path / "export"), tensors_in(tmp_path / "stock")
    torch.testing.assert_close(found, theirs, rtol=2**-7, atol=1e-6)  # names and types too
    index = json.loads((tmp_path / "export" / "model.safetensors.index.json").read_text())
    assert index["weight_map"].keys() == found.keys()
    assert index["metadata"]["total_size"] == sum(one.nbytes for one in found.values())
    assert stock(tmp_path / "export", architecture, "auto").dtype == torch.bfloat16


@pytest.mark.parametrize("architecture", ["gemma3", "mistral3"])
def test_only_the_text_model_is_trained(make_trainer, architecture, tmp_path):
    base = make_tiny_model(tmp_path, architecture)
    for method in ({}, {"kind": "full"}, {"kind": "adapter"}):
        names = make_trainer(model=base, method=method)._peft.parameters
        assert all("language_model" in name or name == "lm_head.weight" for name in names)


def test_a_job_of_an_earlier_release_keeps_its_values_and_its_files(tmp_path):
    job = Job(task="text", model=str(make_tiny_model(tmp_path / "base", "gemma3")))
    for version, alpha in ((1, '"lora_alpha": 8.0,'), (2, '"lora_alpha": 8,')):
        trainer = TransformerTrainer(job, version)
        trainer.save(tmp_path / "adapter")
        assert any("vision_tower" in name for name in trainer._peft.parameters) == (version == 1)
        assert alpha in (tmp_path / "adapter" / "adapter_config.json").read_text()


def test_experts_that_lora_cannot_adapt_are_named(make_trainer, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        make_trainer("llama")
        assert not caplog.messages
        make_trainer(model=make_tiny_model(tmp_path, "mixtral"))
    assert "cannot adapt experts.down_proj, experts.gate_up_proj, gate.weight" in caplog.text


def test_a_job_names_the_layers_that_lora_adapts(make_trainer, tiny_folder, tmp_path):
    trainer = make_trainer("llama", method={"target_modules": ["q_proj", "1.mlp.up_proj"]})
    trainer.save(tmp_path)
    adapted = {name.split("layers.")[1].split(".lora")[0] for name in trainer._peft.parameters}
    assert adapted == {"0.self_attn.q_proj", "1.self_attn.q_proj", "1.mlp.up_proj"}
    peft = PeftModel.from_pretrained(stock(tiny_folder("llama"), "llama"), tmp_path)
    assert sum("lora_" in name for name, _ in peft.named_parameters()) == 6
    assert len(make_trainer(method={"target_modules": "all-linear"}).weights()) == len(
        make_trainer().weights()
    )
    with pytest.raises(InputError, match="names q_proj, and LoRA can adapt only: c_attn, c_fc, c_proj"):
        make_trainer(method={"target_modules": ["c_attn", "q_proj"]})


def test_a_special_token_without_an_embedding_is_allowed_and_any_other_is_not(make_trainer, notes, tmp_path):
    for special in (True, False):
        folder = make_tiny_model(tmp_path / "plain", "gemma3_text")
        more = make_tiny_model(
            tmp_path / "more", "gemma3_text", **{"special" if special else "added": ["<i>"]}
        )
        (folder / "tokenizer.json").write_bytes((more / "tokenizer.json").read_bytes())
        if special:
            trainer = make_trainer(model=folder)
            assert (
                trainer.train(trainer.encode(["<i> in a note"], "split", tmp_path / "scratch"), 1).steps == 1
            )
        else:
            with pytest.raises(InputError, match="more tokens than its embeddings"):
                make_trainer(model=folder)
