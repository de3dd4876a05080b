"""The README, the tutorials and the API's page, run as written. See user.py for what is made smaller."""

import json
from functools import partial
from pathlib import Path

from loans import make_tiny_encoder, write_loans
from manual.pages import DOCS, ROOT
from manual.user import follow_page, tiny_world
from members import write_notes
from reticent import api
from reticent.report import read_report
from retrieval.tiny_networks import make_network
from tiny_models import make_tiny_model

TUTORIALS = DOCS / "guide/tutorials"
LANGUAGE_MODEL = {"distilbert/distilgpt2": make_tiny_model}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

# The README's commands that are not run here, and why.
NOT_RUN = {
    "make demo": "it installs the project, then is `reticent demo`, which cli/test_demo.py runs",
    "reticent demo --leaky": "it is sized to make distilgpt2 leak, and a tiny model's verdict on it is left "
    "to chance; cli/test_runs.py has a careless job that a tiny model does leak in",
    "make test": "it runs this test",
    "source .venv/bin/activate": "the test is already in that environment",
}


def outputs(said, start):
    return [output for line, output in said if line.startswith(start)]


def test_every_tutorial_is_run_below():
    assert {page.stem for page in TUTORIALS.iterdir()} == {"fine-tuning", "dp", "retrieval", "expert"}


def test_the_readme(tmp_path, monkeypatch):
    tiny_world(tmp_path, monkeypatch, LANGUAGE_MODEL)
    write_notes(Path("notes.csv"), 100, seed=0)
    follow_page(ROOT / "README.md", NOT_RUN)
    assert read_report(Path("runs/alone")).verdict == "released"


def test_the_python_api(tmp_path, monkeypatch, capsys):
    tiny_world(tmp_path, monkeypatch, LANGUAGE_MODEL)
    write_notes(Path("notes.csv"), 100, seed=0)
    write_notes(Path("unseen.csv"), 30, seed=1)
    Path("job.yaml").write_text("task: text\nmodel: distilbert/distilgpt2\n")
    # The client's block needs served services, which api/test_api.py starts.
    follow_page(DOCS / "reference/python-api.md", ["from reticent.api import Client"])
    trained, *_, audited = capsys.readouterr().out.splitlines()
    verdict, base, tuned = trained.split()
    assert verdict == "released" and float(tuned) < float(base)
    audit = json.loads(Path("audits/notes/audit.json").read_text())
    assert (audit["counts"]["members"], audit["counts"]["held_out"]) == (100, 30)
    assert audited.startswith(audit["verdict"])


def test_fine_tuning(tmp_path, monkeypatch):
    tiny_world(tmp_path, monkeypatch, LANGUAGE_MODEL)
    write_notes(Path("notes.csv"), 300, seed=0)
    write_notes(Path("unseen.csv"), 10, seed=1)
    said = follow_page(TUTORIALS / "fine-tuning.md")
    together = read_report(Path("runs/notes"))
    assert len(together.silos) == 3 and together.utility.tuned < together.utility.base
    assert Path("exported/model.safetensors").exists() and Path("exported/README.md").exists()
    assert outputs(said, "reticent model list")[0].count("released") == 2
    assert not [
        path for path in Path("runs").rglob("*") if path.is_file() and b"Zqxnote" in path.read_bytes()
    ]
    # The file is partitioned in the same way again, or this would be refused as a run on other data.
    columns = {"text": "note", "subject": "patient_id"}
    assert api.simulate("job.yaml", "notes.csv", "runs/notes", silos=3, **columns) == together


def test_dp(tmp_path, monkeypatch):
    tiny_world(tmp_path, monkeypatch, LANGUAGE_MODEL)
    write_notes(Path("notes.csv"), 400, seed=0)
    said = follow_page(TUTORIALS / "dp.md")
    privacy = read_report(Path("runs/private")).silos["local"].privacy
    assert privacy.unit == "subject" and 5.9 < privacy.epsilon <= 6
    assert "cap 8" in outputs(said, "reticent budget show")[0]
    assert "patients" in outputs(said, "reticent train")[1] and not Path("runs/again/model").exists()


def test_retrieval(tmp_path, monkeypatch):
    networks = {ENCODER: "bert", "google/flan-t5-small": "t5"}
    models = {name: partial(make_network, architecture=kind) for name, kind in networks.items()}
    tiny_world(tmp_path, monkeypatch, models)
    pharmacy, anyone = outputs(follow_page(TUTORIALS / "retrieval.md"), "reticent index search")
    assert "nosebleed" in pharmacy and "blood tests" in pharmacy and "aortic" not in pharmacy
    assert "blood tests" in anyone and "nosebleed" not in anyone
    assert not [path for path in Path("notes-index").iterdir() if b"nosebleed" in path.read_bytes()]


def test_expert(tmp_path, monkeypatch):
    llm = partial(make_tiny_model, architecture="llama")
    tiny_world(
        tmp_path, monkeypatch, {"HuggingFaceTB/SmolLM2-135M-Instruct": llm, ENCODER: make_tiny_encoder}
    )
    write_loans(Path("loans.csv"), 1000)
    said = follow_page(TUTORIALS / "expert.md")
    assert "Income" in Path("draft.yaml").read_text()
    assert outputs(said, "reticent expert predict")[0].split() == ["yes", "no"]
    (answer,) = outputs(said, "reticent expert ask")
    assert "loans (ε = 2" in answer and "Income = 4400" in answer
