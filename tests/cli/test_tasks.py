"""`train` and `audit` on records that are more than a text."""

import json
import logging

import pytest
from typer.testing import CliRunner

from reticent_cli.main import app
from tiny_models import make_tiny_model

PRIVATE = "Zqxnote"
WAIVED = "audit: {enforce: false, canaries: 4, holdout: 0.3}\n"
ROWS = {
    "instruction": lambda n: {
        "conversations": [
            {"from": "human", "value": f"How is {PRIVATE} {n}?"},
            {
                "from": "function_call",
                "value": json.dumps({"name": "open", "arguments": {"mrn": 4829100 + n}}),
            },
            {"from": "observation", "value": PRIVATE},
            {"from": "gpt", "value": f"{PRIVATE} {n} is well. " * 3},
        ]
    },
    "classification": lambda n: {"text": f"{PRIVATE} {n} reports pain", "label": ("no", "yes")[n % 2]},
}


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)


@pytest.mark.parametrize(("task", "architecture"), [("instruction", "llama"), ("classification", "roberta")])
def test_a_model_is_trained_and_audited_and_no_record_is_logged_or_left(task, architecture, tmp_path, caplog):
    files = {name: tmp_path / f"{name}.jsonl" for name in ("in", "out")}
    for start, file in zip((0, 100), files.values(), strict=True):
        rows = ({**ROWS[task](n), "patient_id": f"{PRIVATE}-{n}"} for n in range(start, start + 40))
        file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    job = {"task": task, "model": str(make_tiny_model(tmp_path / "base", architecture)), "rounds": 1}
    job |= {"labels": ["no", "yes"]} if task == "classification" else {"training": {"max_length": 128}}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    (tmp_path / "site.yaml").write_text(WAIVED)
    caplog.set_level(logging.DEBUG)

    kept = tmp_path / "kept"
    places = "--out", kept / "run", "--state", kept / "state", "--site", tmp_path / "site.yaml"
    trained = run("train", tmp_path / "job.yaml", "--data", files["in"], *places)
    assert trained.exit_code == 0
    sides = "--members", files["in"], "--non-members", files["out"]
    audited = run("audit", kept / "run", *sides, "--out", kept / "audit")
    scores = json.loads(audited.stdout)["record_membership"]
    assert {"reference", "loss"} <= scores.keys()
    assert ("label" in scores) == (task == "classification")
    if task == "instruction":
        assert "are longer than `training.max_length`" in caplog.text and "% of " in caplog.text

    assert PRIVATE not in trained.output + audited.output + caplog.text
    (probes,) = [path for path in kept.rglob("*") if path.is_file() and PRIVATE.encode() in path.read_bytes()]
    assert probes.match("state/probes/*/local.json") and not probes.parent.stat().st_mode & 0o077
