"""A merged export: its type, the files beside its weights, and where it stops."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import GenerationConfig

from reticent.errors import InputError
from reticent.models import export_model, open_model
from task_records import disturb, records_for, scores_of
from tiny_models import make_tiny_model

TURN_END = "<|end_of_turn|>"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}" + TURN_END + "{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def test_an_export_stops_where_it_was_taught_to_and_keeps_its_bases_files(trainer_for, tmp_path):
    base = make_tiny_model(tmp_path / "base", "llama", special=[TURN_END], template=TEMPLATE)
    (base / "generation_config.json").write_text('{"eos_token_id": 7, "top_k": 5, "do_sample": true}')
    (base / "preprocessor_config.json").write_text("{}")
    (base / "custom.py").touch()
    trainer = trainer_for("llama", model=str(base))
    trainer.save(tmp_path / "model")
    export_model(tmp_path / "model", out := tmp_path / "export")
    end = trainer._adapted.base.tokenizer.backend.token_to_id(TURN_END)
    settings = GenerationConfig.from_pretrained(out)
    assert (settings.eos_token_id, settings.top_k) == ([7, end], 5)
    assert (out / "preprocessor_config.json").exists() and not (out / "custom.py").exists()


def test_in_fp32_an_export_of_a_bf16_base_is_the_audited_model(trainer_for, tmp_path):
    base = make_tiny_model(tmp_path / "base", "llama", dtype=torch.bfloat16)
    trainer = trainer_for("llama", model=str(base), task="text")
    disturb(trainer)
    trainer.save(tmp_path / "model")
    export_model(tmp_path / "model", out := tmp_path / "export", fp32=True)
    assert {one.dtype for one in load_file(out / "model.safetensors").values()} == {torch.float32}
    records = records_for(trainer, [5, 9])
    assert scores_of(open_model(out), records) == pytest.approx(
        scores_of(trainer.inference(), records), abs=1e-4
    )


def test_a_model_that_rescales_its_weights_is_not_merged(make_trainer, tmp_path):
    config = make_tiny_model(tmp_path / "base", "rwkv") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rescale_every": 1}))
    make_trainer(model=config.parent).save(tmp_path / "model")
    with pytest.raises(InputError, match="can only be exported unmerged"):
        export_model(tmp_path / "model", tmp_path / "export")
    assert not (tmp_path / "export").exists()
