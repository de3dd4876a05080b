"""`reticent plan` foretells a run's counts, lists all that would decline it, and leaves nothing behind."""

import json
import logging
import resource
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from typer.testing import CliRunner

from loans import LOANS, write_loans
from members import WORDS
from reticent import api
from reticent.api.planning import plan
from reticent.errors import InputError, MemoryShortError, PolicyError
from reticent.models.runtime.local import LocalInference
from reticent.privacy.ledger import FILE, Ledger
from reticent.report import files
from reticent.retrieval.encoder import DualEncoder
from reticent.site import state
from reticent.site.forecast import audit_time, cost, memory
from reticent.training import trial
from reticent.training.language import TextTask
from reticent.training.transformer_trainer import TransformerTrainer
from reticent_cli.main import app
from retrieval.parts import document, make_index
from retrieval.tiny_networks import make_network
from tiny_models import make_tiny_model

PRIVATE = "Zqxnote"
WAIVED = {"audit": {"enforce": False, "canaries": 2, "epsilon_canaries": 4, "holdout": 0.3}}
DP = {"privacy": {"epsilon": 1}}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files. No test is about timing, so each trial is as short as it can be."""
    monkeypatch.chdir(tmp_path)
    # One hold-out key for every new state, so that no split of so few subjects is empty by chance.
    monkeypatch.setattr(state, "secrets", SimpleNamespace(token_bytes=bytes))
    monkeypatch.setenv("RETICENT_STATE", str(tmp_path / "state"))
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(trial, "_SECONDS", 0)
    monkeypatch.setattr(audit_time, "_SECONDS_A_KIND", 0)
    monkeypatch.setattr(cost, "_UTILITY_SECONDS", 0)
    monkeypatch.setattr(files, "_render", lambda *_, **__: "")
    return folder


def write(rows):
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return "rows.jsonl"


@pytest.fixture
def notes():
    """Each of 12 patients has three notes. One note in three is long, and one more row is a duplicate."""
    rows = [
        {
            "patient_id": n % 12,
            "text": f"{PRIVATE} {n} of p{n % 12}@example.org" + " has pain" * 20 * (n < 12),
        }
        for n in range(36)
    ]
    return write([*rows, rows[0]])


@pytest.fixture
def job(tiny_folder):
    return {"task": "text", "model": str(tiny_folder), "rounds": 2, "training": {"max_length": 80}}


def command(job, site, *flags):
    Path("job.yaml").write_text(json.dumps(job))
    Path("site.yaml").write_text(json.dumps(site))
    return CliRunner().invoke(
        app, ["plan", "job.yaml", "--site", "site.yaml", *flags], catch_exceptions=False
    )


def copies(folder):
    return [path for path in folder.rglob("*") if path.is_file() and PRIVATE.encode() in path.read_bytes()]


def assert_foretells(forecast, report):
    own = report.silos["local"]
    counts = own.data.model_dump()
    shared = counts.keys() & type(forecast).model_fields.keys()
    assert len(shared) >= 10
    assert forecast.model_dump(include=shared) == {key: counts[key] for key in shared}
    assert forecast.privacy == own.privacy
    assert (forecast.canaries, forecast.audits) == (own.audit.counts.canaries, len(own.history))
    assert forecast.problems == [] and forecast.seconds > 0 and forecast.peak_mib > 0


def test_counts_noise_and_budget_equal_those_of_the_run(job, notes):
    site = WAIVED | {"populations": {"patients": {"epsilon": 1.2}}}
    forecast = plan(job | DP, notes, site=site)
    assert Ledger(Path("state")).entries() == []
    assert_foretells(forecast, api.train(job | DP, notes, "run", site=site))
    assert (forecast.records, forecast.subjects, forecast.duplicates) == (37, 12, 1)
    assert forecast.cut_records == forecast.split_records == forecast.training_records / 3
    assert forecast.identifiers == {"email": 37}
    spent = Ledger(Path("state")).statuses({})["patients"].epsilon
    assert (forecast.budget.before, forecast.budget.after) == (0, spent)

    ledger = Path("state", FILE).read_bytes()
    again = plan(job | DP, notes, site=site)
    assert Path("state", FILE).read_bytes() == ledger
    assert again.budget.before == spent and again.budget.after > again.budget.cap
    with pytest.raises(PolicyError, match="past the site policy's cap") as refusal:
        api.train(job | DP, notes, "again", site=site)
    assert again.problems == [str(refusal.value)]


def test_the_length_that_it_names_keeps_every_record_whole(job, notes):
    site = WAIVED | {"data": {"long_records": "truncate"}}
    forecast = plan(job, notes, site=site)
    assert forecast.omissions == {"truncated": forecast.cut_records} and forecast.cut_records
    assert forecast.tokens.median < 80 < forecast.tokens.p95 <= forecast.tokens.max
    longer = job | {"training": {"max_length": forecast.max_length_to_keep_all}}
    assert plan(longer, notes, site=site).cut_records == 0


def chats(folder):
    rows = ({"prompt": f"How is {n}?", "response": f"{n} is well. " * (1 + n % 2 * 12)} for n in range(16))
    job = {"task": "instruction", "model": make_tiny_model(folder / "base", "llama")}
    return job | {"training": {"max_length": 96}}, write(rows), {}


def labelled(folder):
    rows = ({"text": f"{n}" + " pain" * 80 * (n % 2), "label": ("no", "yes")[n % 2]} for n in range(16))
    job = {"task": "classification", "model": make_tiny_model(folder / "base", "roberta")}
    return job | {"labels": ["no", "yes"], "training": {"max_length": 64}}, write(rows), {}


def questions(folder):
    encoder = str(make_network(folder / "encoder", "bert"))
    make_index(folder / "index", embedder=DualEncoder(encoder)).add([document("a", " ".join(WORDS[:3]))])
    rows = ({"question": f"{WORDS[0]} {n % 4} {n // 4}", "answer": WORDS[n % 3]} for n in range(8))
    job = {"task": "retrieval_qa", "model": make_network(folder / "reader", "t5")}
    return job | {"retrieval": {"encoder": encoder}}, write(rows), {"index": "index"}


def loans(folder):
    job = {"task": "table", "schema": yaml.load(LOANS, yaml.BaseLoader), "training": {"epochs": 1}}
    return job, write_loans(folder / "loans.csv", 100), {}


@pytest.mark.parametrize(
    ("make", "more"),
    [
        (chats, {}),
        (labelled, {}),
        (questions, {}),
        (loans, DP),
        (loans, {"defences": {"early_stopping": {}}}),
    ],
)
def test_every_task_is_foretold(make, more, tmp_path):
    job, data, flags = make(tmp_path)
    job |= {"rounds": 1, **more}
    forecast = plan(job, data, site=WAIVED, **flags)
    assert_foretells(forecast, api.train(job, data, "run", site=WAIVED, **flags))
    if make is loans:
        assert forecast.tokens is None
    else:
        assert (forecast.tokens.max > forecast.max_length) == bool(forecast.cut_records)


def test_the_audit_that_is_timed_asks_what_the_runs_audit_asks(job, monkeypatch):
    stand_ins, asked, score = [], [], LocalInference.score

    class Kept(audit_time._StandIn):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            stand_ins.append(self)

    def counting(self, queries, **options):
        asked.extend(queries)
        return score(self, queries, **options)

    monkeypatch.setattr(audit_time, "_StandIn", Kept)
    site = WAIVED | {"data": {"cap_repeats": False}}
    job |= {"rounds": 1, "training": {"learning_rate": 0.01}}
    data = write({"text": f"note {n} of pain"} for n in range(12))
    plan(job, data, site=site)
    monkeypatch.setattr(LocalInference, "score", counting)
    api.train(job, data, "run", site=site)
    scoring = (calls for kind, calls in stand_ins[0].calls.items() if not kind.new_tokens)
    rehearsed = [query for calls in scoring for call in calls for query in call]
    assert sorted(len(q.continuations) for q in rehearsed) == sorted(len(q.continuations) for q in asked)


def test_every_problem_is_listed_beside_the_figures(job, notes):
    site = {
        "models": ["another/model"],
        "max_rounds": 1,
        "max_epochs": 1,
        "populations": {"patients": {"require_dp": True}},
        "audit": {"canaries": 2},
    }
    done = command(job | {"stop_on_leak": True}, site, "--data", notes, "--json")
    found = json.loads(done.stdout)
    rules = "`models`", "`max_rounds`", "`max_epochs`", "`stop_on_leak`", "`require_dp`", "no model could"
    assert done.exit_code == 2 and found["seconds"] > 0
    assert all(rule in problem for rule, problem in zip(rules, found["problems"], strict=True))


def test_a_problem_that_ends_the_planning_keeps_what_was_found(job, notes):
    done = command(job | {"training": {"max_length": 4096}}, {"max_rounds": 1}, "--data", notes)
    assert done.exit_code == 2
    assert all(part in done.stdout for part in ("37, of 12 subject", "`max_rounds`", "512 positions"))


def test_a_file_that_cannot_be_read_is_an_error(job):
    with pytest.raises(InputError, match="absent"):
        plan(job, "absent.csv")


def test_a_step_that_does_not_fit_is_a_problem(job, notes, monkeypatch):
    def too_large(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(TextTask, "losses", too_large)
    forecast = plan(job, notes, site=WAIVED)
    assert "out of memory" in forecast.problems[0] and forecast.tokens and forecast.seconds is None


@pytest.mark.skipif(torch.cuda.is_available() or not Path("/proc/self").exists(), reason="Linux on a CPU")
def test_an_allocation_past_the_free_memory_raises_and_the_limit_is_put_back(monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    monkeypatch.setattr(memory, "free_memory", lambda: 2**28)
    with pytest.raises(MemoryShortError, match="pass_tokens"), memory.within_free_memory():
        torch.empty(2**30, dtype=torch.uint8)
    assert resource.getrlimit(resource.RLIMIT_DATA) == limits


def test_records_stay_home_no_text_is_printed_trained_on_or_kept(job, notes, scratch, monkeypatch, caplog):
    train, encode, trained, real = TransformerTrainer.train, TransformerTrainer.encode, [], []

    def encoding(self, *arguments):
        real.append(encode(self, *arguments))
        return real[-1]

    def training(self, examples, *arguments, **options):
        assert not copies(scratch)  # a trial is where the process is likeliest to be killed
        before = self.weights()
        trained.extend(tuple(examples.row(n).tokens) for n in range(len(examples)))
        try:
            return train(self, examples, *arguments, **options)
        finally:
            assert np.array_equal(self.weights(), before)

    monkeypatch.setattr(TransformerTrainer, "encode", encoding)
    monkeypatch.setattr(TransformerTrainer, "train", training)
    caplog.set_level(logging.DEBUG)
    site = WAIVED | {"datasets": {"notes": {"path": notes}}}
    done = command(job, site, "--allow-unenforced")
    assert done.exit_code == 0 and "Memory" in done.stdout and "email 37" in done.stdout
    assert trained and not {tuple(real[0].row(n).tokens) for n in range(len(real[0]))} & set(trained)
    assert PRIVATE not in done.output + caplog.text and "example.org" not in done.output + caplog.text
    assert not list(scratch.glob("reticent-*")) and not copies(Path("state"))


@pytest.mark.parametrize("stage", ["preparing", "trying a step"])
def test_ctrl_c_leaves_no_copy_of_the_records(stage, job, notes, scratch):
    def interrupt(worker, now, done, total):
        if now == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan(job, notes, site=WAIVED, progress=interrupt)
    assert not list(scratch.glob("reticent-*"))
