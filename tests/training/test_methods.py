"""Every method learns, and what it saves is the model that was audited, wherever it is loaded."""

import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from pydantic import ValidationError
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from reticent.errors import InputError
from reticent.models import export_model, open_model
from reticent.models.peft.adapters import KroneckerLinear, KroneckerRule
from reticent.records import Record
from reticent.settings.job import Job
from task_records import LABELS, METHODS, disturb, records_for, scores_of
from tiny_models import make_tiny_model

NOTES = [Record("", "", " patient denies pain 7")]


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("architecture", "method"),
    [
        *((architecture, METHODS[name]) for name in METHODS for architecture in ("gpt2", "roberta")),
        ("llama", METHODS["lora"]),
        ("llama", METHODS["compacter"]),
        ("gpt2", {"base_bits": 4}),
        ("roberta", {"base_bits": 4}),
        ("llama", {"kind": "adapter", "base_bits": 4}),
    ],
)
def test_a_method_learns_and_is_saved_opened_and_exported(trainer_for, architecture, method, tmp_path):
    if "base_bits" in method:
        pytest.importorskip("bitsandbytes")
    trainer = trainer_for(architecture, method=method, training={"epochs": 3, "learning_rate": 2e-3})
    records = records_for(trainer, [3, 8, 5])
    untrained = scores_of(trainer.inference(), records)
    trainer.train(trainer.encode(records, "split", tmp_path / "scratch"), 1)
    tuned = scores_of(trainer.inference(), records)
    assert tuned.sum() > untrained.sum() + 1e-3
    assert_same(scores_of(trainer.inference(), records, base=True), untrained)

    trainer.save(tmp_path / "model")
    opened = open_model(tmp_path / "model")
    assert (opened.task, opened.labels, opened.identity) == (
        trainer._job.task,
        trainer._job.labels,
        trainer.identity,
    )
    assert_same(scores_of(opened, records), tuned)
    assert_same(scores_of(opened, records, base=True), untrained)

    if method.get("kind") in ("adapter", "compacter"):
        with pytest.raises(InputError, match="unmerged"):
            export_model(tmp_path / "model", tmp_path / "export")
        export_model(tmp_path / "model", tmp_path / "export", merged=False)
    else:
        export_model(tmp_path / "model", tmp_path / "export")
        assert not (tmp_path / "export" / "reticent.json").exists()
    assert_same(scores_of(open_model(tmp_path / "export", task=opened.task), records), tuned)


@pytest.mark.parametrize(
    ("architecture", "method"),
    [("gpt2", "merged"), ("llama", "merged"), ("llama", "frozen_a"), ("roberta", "lora"), ("bert", "merged")],
)
def test_stock_peft_loads_every_kind_of_lora(trainer_for, tiny_folder, architecture, method, tmp_path):
    trainer = trainer_for(architecture, method=METHODS[method], defences={"frozen_layers": 0.5})
    disturb(trainer)
    trainer.save(tmp_path)
    if trainer._job.labels:
        base = AutoModelForSequenceClassification.from_pretrained(tiny_folder(architecture), num_labels=3)
    else:
        base = AutoModelForCausalLM.from_pretrained(tiny_folder(architecture))
    tokens = torch.tensor([[5, 9, 200, 31]])
    with torch.no_grad():
        stock = PeftModel.from_pretrained(base, tmp_path).eval()
        found = trainer._model.network(input_ids=tokens.to(trainer._model.device)).logits
        assert_same(stock(input_ids=tokens).logits, found.cpu())


@pytest.mark.parametrize(("method", "exact"), [("lora", False), ("frozen_a", True), ("merged", True)])
def test_the_mean_of_the_shared_values_is_the_mean_of_the_weights(trainer_for, method, exact, tmp_path):
    trainer = trainer_for(method=METHODS[method], training={"epochs": 4, "learning_rate": 0.02})

    def change():
        a, b, *_ = trainer._peft.tensors().values()
        return b @ a

    start, shares, changes = trainer.weights(), [], []
    for sizes in ([3, 4], [20]):
        trainer.load(start)
        trainer.train(trainer.encode(records_for(trainer, sizes), "split", tmp_path), 1)
        shares.append(trainer.weights())
        changes.append(change())
    trainer.load(0.25 * shares[0] + 0.75 * shares[1])
    expected = 0.25 * changes[0] + 0.75 * changes[1]
    assert ((change() - expected).norm() < 1e-4 * expected.norm()) == exact


def test_merged_rounds_add_up_to_more_than_the_rank(trainer_for, tmp_path):
    trainer = trainer_for(method=METHODS["merged"], rounds=2, training={"learning_rate": 0.01})
    for number in (1, 2):
        trainer.train(trainer.encode(records_for(trainer, [20]), "split", tmp_path), number)
    a, b, *_ = trainer._peft.tensors().values()
    assert torch.linalg.matrix_rank(b @ a, rtol=1e-4) == 8


def test_compacters_weight_is_a_sum_of_kronecker_products():
    torch.manual_seed(0)
    rule, s, t, x = torch.randn(4, 4, 4), torch.randn(4, 3), torch.randn(5, 4), torch.randn(2, 7, 12)
    weight = sum(torch.kron(rule[i], torch.outer(s[i], t[:, i])) for i in range(4))
    torch.testing.assert_close(KroneckerLinear(KroneckerRule(rule), s, t)(x), x @ weight)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_checkpointing_keeps_less_and_changes_nothing(trainer_for, precision, tmp_path):
    def trained(checkpointing):
        training = {"gradient_checkpointing": checkpointing, "precision": precision, "epochs": 2}
        trainer, kept = trainer_for(method={"dropout": 0.2}, training=training), []
        sequences = trainer.encode(records_for(trainer, [20, 30]), "split", tmp_path)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
            trainer.train(sequences, 1)
        return trainer.weights(), sum(kept)

    (plain, whole), (checkpointed, less) = trained(False), trained(True)
    np.testing.assert_array_equal(plain, checkpointed)
    assert less < whole / 4


def test_a_peft_adapter_and_a_plain_model_from_elsewhere_are_opened(tiny_folder, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(tiny_folder("llama"))
    config = LoraConfig(target_modules=["q_proj", "lm_head"], use_rslora=True, init_lora_weights=False)
    get_peft_model(base, config).save_pretrained(tmp_path, save_embedding_layers=False)
    adapter, plain = open_model(tmp_path), open_model(tiny_folder("llama"))
    assert (adapter.has_base, plain.has_base, plain.task) == (True, False, "text")
    assert_same(scores_of(adapter, NOTES, base=True), scores_of(plain, NOTES))
    tokens = torch.tensor(adapter._inference.tokenizer.start(NOTES[0].text))
    logprobs = base.eval()(input_ids=tokens[None]).logits[0].log_softmax(dim=1).detach()
    assert_same(scores_of(adapter, NOTES), logprobs[range(len(tokens) - 1), tokens[1:]])
    with pytest.raises(InputError, match="no base"):
        scores_of(plain, NOTES, base=True)

    save_file(dict(list(load_file(tmp_path / "adapter_model.safetensors").items())[1:]), tmp_path / "cut")
    (tmp_path / "cut").replace(tmp_path / "adapter_model.safetensors")
    with pytest.raises(InputError, match="lack"):
        open_model(tmp_path)
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(InputError, match="pickled"):
        open_model(tmp_path)


def test_a_saved_model_opens_only_whole_and_on_its_own_base(trainer_for, tiny_folder, tmp_path):
    folder = tmp_path / "model"
    trainer_for().save(folder)
    assert open_model(folder, base=make_tiny_model(tmp_path / "moved")).task == "text"
    with pytest.raises(InputError, match="not the base model"):
        open_model(folder, base=tiny_folder("llama"))
    with pytest.raises(InputError, match="cannot do classification"):
        open_model(folder, task="classification")
    with pytest.raises(InputError, match="in use"):
        export_model(folder, tmp_path / "moved")
    save_file({"other": torch.zeros(1)}, folder / "adapter_model.safetensors")
    with pytest.raises(InputError, match="missing or damaged"):
        open_model(folder)
    (folder / "reticent.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="upgrade Reticent"):
        open_model(folder)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"method": {"kind": "full", "rank": 4}}, "takes no `rank`"),
        ({"method": {"aggregate": "merged", "base_bits": 4}}, "4-bit"),
        (
            {"task": "classification", "labels": LABELS, "defences": {"goldfish": {}}},
            "takes no `defences.goldfish`",
        ),
        ({"defences": {"regularized": True}, "training": {"learning_rate": 1e-3}}, "at most 2e-05"),
        ({"defences": {"regularized": True}, "rounds": 5}, "at most 4 epochs"),
    ],
)
def test_a_setting_that_would_not_be_kept_is_refused(job, cause):
    with pytest.raises(ValidationError, match=cause):
        Job.model_validate({"task": "text", "model": "any", **job})
