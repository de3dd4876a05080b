"""Which models load, what identifies them, and how the others are refused."""

import json
import shutil
import socket
import time

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BertConfig, BertForMaskedLM, T5Config

from reticent.errors import InputError
from reticent.settings.job import Job
from reticent.training.transformer_trainer import TransformerTrainer
from tiny_models import POSITIONS, make_tiny_model


@pytest.fixture
def folder(tmp_path):
    return make_tiny_model(tmp_path / "model")


@pytest.fixture
def cache_without_hub(tmp_path, monkeypatch):
    """An empty hub cache, and a hub address on loopback at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            huggingface_hub.hf_api.api, "endpoint", f"http://127.0.0.1:{reserved.getsockname()[1]}"
        )
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield tmp_path / "cache"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def digests(trainer):
    return trainer.identity.weights_digest, trainer.identity.tokenizer_digest


def test_digests_follow_content_and_not_place(make_trainer, folder):
    (folder / "README.md").write_text("Not part of the model.")
    weights, tokenizer = digests(make_trainer(model=folder))
    assert (weights, tokenizer) == digests(make_trainer())
    assert make_trainer().identity.revision == ""

    edit(folder / "config.json", layer_norm_epsilon=1e-3)
    reconfigured, same = digests(make_trainer(model=folder))
    assert (reconfigured != weights, same) == (True, tokenizer)

    edit(folder / "tokenizer_config.json", bos_token="<|begin|>")
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert not set(digests(make_trainer(model=folder))) & {reconfigured, tokenizer}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_sharded_half_precision_checkpoint_trains_in_fp32(make_trainer, folder, notes, dtype, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    trainer = make_trainer(model=folder)
    sequences = trainer.encode(notes, "split", tmp_path / "scratch")
    trainer.train(sequences, 1)
    assert trainer.weights().dtype == np.float32
    base, _ = trainer.measure(sequences, base=True)
    assert base == pytest.approx(make_trainer().measure(sequences, base=True)[0], rel=1e-2)
    assert trainer.measure(sequences, base=False)[0] < base


def test_code_kernels_and_adapters_that_come_with_a_model_are_not_loaded(make_trainer, folder, tmp_path):
    tuned = make_trainer()
    tuned.load(tuned.weights() + 0.1)
    tuned.save(folder)
    (folder / "custom.py").write_text("raise SystemExit('code from the model ran')")
    edit(
        folder / "config.json",
        auto_map={"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"},
        attn_implementation="no-such-kernel",
    )
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Tokenizer", None]})
    sequences = tuned.encode(["The patient"], "split", tmp_path / "scratch")
    assert make_trainer(model=folder).measure(sequences, base=False) == tuned.measure(sequences, base=True)


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def pickle_in_the_index(folder):
    pickled(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "pytorch_model.bin"}}')


def pickle_in_the_config(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "adapter_model.bin")
    edit(folder / "config.json", transformers_weights="adapter_model.bin")


def headless(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({k: v.clone() for k, v in weights.items() if "lm_head" not in k}, folder / "model.safetensors")


def masked(folder):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertForMaskedLM(BertConfig(vocab_size=400, **sizes)).save_pretrained(folder)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (pickled, "pickled weights are never loaded"),
        (pickle_in_the_index, "missing or foreign file"),
        (pickle_in_the_config, "cannot be loaded"),
        (headless, "lack lm_head.weight"),
        (masked, "not a causal language model"),
        (lambda folder: T5Config().save_pretrained(folder), "not a causal language model"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be loaded"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda folder: edit(folder / "config.json", n_embd=32), "cannot be loaded"),
        (lambda folder: edit(folder / "config.json", model_type="custom"), "never run"),
        (lambda folder: edit(folder / "config.json", quantization_config={"bits": 4}), "quantized"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_bad_model_is_refused_in_one_line(make_trainer, folder, spoil, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause) as refusal:
        make_trainer(model=folder)
    assert str(refusal.value).startswith(f"model {folder}: ")
    assert "\n" not in str(refusal.value)


def test_a_length_beyond_the_models_positions_is_refused(make_trainer):
    make_trainer(max_length=POSITIONS)
    with pytest.raises(InputError, match=f"{POSITIONS} positions"):
        make_trainer(max_length=POSITIONS + 1)


def test_a_folder_cannot_be_given_a_revision(folder):
    with pytest.raises(InputError, match="no revisions"):
        TransformerTrainer(Job(task="text", model=str(folder), revision="main"))


def test_without_the_hub_an_unknown_model_is_refused_at_once(make_trainer, cache_without_hub):
    started = time.monotonic()
    with pytest.raises(InputError, match="out of reach"):
        make_trainer(model="clinic/notes")
    assert time.monotonic() - started < 5


def test_without_the_hub_a_cached_model_loads_and_keeps_its_revision(
    make_trainer, cache_without_hub, tmp_path
):
    commit, repository = "ab" * 20, cache_without_hub / "models--clinic--notes"
    make_tiny_model(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    trainer = make_trainer(model="clinic/notes")
    assert digests(trainer) == digests(make_trainer())
    trainer.save(tmp_path / "adapter")
    config = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("clinic/notes", commit)
