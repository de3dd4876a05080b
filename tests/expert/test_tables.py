import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from loans import LOANS, schema_of, write_loans
from reticent.errors import InputError, WithheldError
from reticent.records import Record
from reticent.settings.job import Job
from reticent.site.trainers import open_trainer
from reticent.tables.expert import WEIGHTS, Expert
from reticent.tasks.prompts import row_prompt


def test_a_draft_warns_and_leaves_out_who_people_are(command, tmp_path):
    lines = [
        f"{n},Zqx {n},zqx{n}@example.org,{5550000 + 977 * n},{20 + n % 47},{n % 2},{' no' if n % 3 else 'No'}"
        f",{'yes' if n % 5 else 'maybe'},{'ab'[n % 2]}"
        for n in range(60)
    ]
    lines.append(",Total,,,2500,30,,,")
    (tmp_path / "my table.csv").write_text("\n".join(["row,who,mail,contact,Age,Flag,Same,Ok,y", *lines]))
    draft = command("schema", tmp_path / "my table.csv", "--label", "Y")
    assert "came from your private data" in draft
    assert "zqx" not in draft.lower()
    schema = schema_of(draft)
    assert (schema.name, schema.label.values) == ("my-table", ("a", "b"))
    assert {name: one.range or one.values for name, one in schema.features.items()} == {
        "Age": (20, 70),
        "Flag": ("0", "1"),
        "Ok": ("maybe", "yes"),
    }


def test_an_expert_is_trained_charged_audited_and_used(command, tmp_path):
    (tmp_path / "schema.yaml").write_text(LOANS)
    table, out = write_loans(tmp_path / "loans.csv"), tmp_path / "run"
    train = [
        "train",
        table,
        "--schema",
        tmp_path / "schema.yaml",
        "--out",
        out,
        "--state",
        tmp_path / "state",
    ]
    with pytest.raises(InputError, match="either --epsilon"):
        command(*train)
    with pytest.raises(InputError, match="--epsilon: "):
        command(*train, "--epsilon", 0)
    report = json.loads(command(*train, "--epsilon", 8, "--json"))
    assert report["verdict"] == "released"
    assert 7 < report["silos"]["local"]["privacy"]["epsilon"] <= 8
    assert report["silos"]["local"]["audit"]["membership_auc"]["high"] < 0.7
    assert not any(b"Zqxnote" in path.read_bytes() for path in out.rglob("*") if path.is_file())

    (tmp_path / "new.csv").write_text("region;CHILDREN;Income\nNorth;1;4.500,5\n;;200\n")
    predicted = json.loads(command("predict", out, tmp_path / "new.csv", "--json"))
    assert predicted["predictions"] == [max(one, key=one.get) for one in predicted["probabilities"]]
    assert predicted["predictions"] == ["yes", "no"]
    assert command("predict", out, tmp_path / "new.csv", "--threshold", 0) == "yes\nyes\n"
    assert command("predict", out, tmp_path / "new.csv", "--explain").startswith("yes  (yes ")
    assert report["utility"]["auc"] > 0.9 and report["utility"]["balanced_accuracy"] > 0.7
    assert "Balanced accuracy" in (out / "report.html").read_text()


def test_changed_weights_are_not_used(command, loans_run, reversed_run, tmp_path):
    run = shutil.copytree(loans_run, tmp_path / "run")
    shutil.copy(reversed_run / "model" / WEIGHTS, run / "model")
    with pytest.raises(WithheldError):
        command("predict", run, loans_run.with_suffix(".csv"))


def test_a_pickle_or_a_wrong_shape_is_refused(loans_run, tmp_path):
    model = shutil.copytree(loans_run / "model", tmp_path / "model")
    weights = load_file(model / WEIGHTS)
    (model / WEIGHTS).write_bytes(pickle.dumps(weights))
    with pytest.raises(InputError, match="not safetensors"):
        Expert.read(model)
    for change, cause in ((np.zeros(3, np.float32), "shapes"), (np.full(2, np.nan, np.float32), "finite")):
        save_file(weights | {"2.bias": change}, model / WEIGHTS)
        with pytest.raises(InputError, match=cause):
            Expert.read(model)


def test_the_saved_expert_computes_what_was_trained(tmp_path):
    trainer = open_trainer(Job.model_validate({"task": "table", "schema": schema_of(LOANS)}))
    trainer.load(np.random.default_rng(0).normal(0, 0.1, len(trainer.weights())))
    row = row_prompt({"Income": 12.5, "Children": None, "Region": "south"})
    inputs = np.array(trainer.encode([Record("1", "a", "no", row)], "split", tmp_path).inputs)
    trainer.save(tmp_path / "model")
    trained = trainer._network(torch.from_numpy(inputs)).log_softmax(dim=1).detach()
    np.testing.assert_allclose(Expert.read(tmp_path / "model").logprobs(inputs), trained, atol=1e-5)
