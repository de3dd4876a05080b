"""`reticent.api` applies the commands' policy, ledger and gate, and gives their reports.

`simulate` and `Client` also run under the commands' tests, and `open_release` under those of serving.
"""

import inspect
import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from loans import LOANS, schema_of, write_loans
from members import write_notes
from reticent import api
from reticent.errors import InputError, PolicyError
from reticent.settings.job import Job, Privacy
from reticent_cli.main import app

ROOMY = {
    "audit": {"canaries": 30, "limits": {"membership_auc": 0.9, "exposure_bits": 3.5, "extraction_rate": 0.2}}
}


def command(*arguments):
    return json.loads(
        CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout
    )


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RETICENT_STATE", str(tmp_path / "state"))
    return tmp_path


def test_a_run_from_python_is_the_commands_run(home, tiny_folder):
    job, stages = {"task": "text", "model": tiny_folder, "rounds": 1}, set()
    write_notes(home / "notes.csv", 150, seed=0)
    write_notes(home / "unseen.csv", 30, seed=1)
    report = api.train(job, "notes.csv", "run", site=ROOMY, progress=lambda *update: stages.add(update[:2]))
    assert report.verdict == "released" and ("job", "round 1 of 1") in stages
    (home / "job.yaml").write_text(json.dumps(job, default=str))
    (home / "site.yaml").write_text(json.dumps(ROOMY))
    again = command("train", "job.yaml", "--data", "notes.csv", "--out", "run", "--site", "site.yaml")
    assert again == report.model_dump(mode="json")
    assert (
        api.open_release("run").generate("The", 4)
        == command("generate", "run", "The", "--max-tokens", 4)["text"]
    )
    audit = api.audit_model("run", "notes.csv", "unseen.csv", "audit", sample=8, max_length=16)
    assert json.loads((home / "audit/audit.json").read_text()) == audit.model_dump(mode="json")
    assert audit.counts.members == 8 and audit.verdict != "pass"  # so few records can show nothing


def test_the_budget_is_real_from_python_too(home):
    write_loans(home / "loans.csv")
    job = {"task": "table", "schema": schema_of(LOANS).model_dump(), "rounds": 1, "privacy": {"epsilon": 2}}
    site = {"populations": {"customers": {"epsilon": 3}}}
    spent = api.train(job, "loans.csv", "first", site=site).silos["local"].privacy.epsilon
    assert 1.9 < spent <= 2 and len(command("budget", "show")["populations"]["customers"]["jobs"]) == 1
    with pytest.raises(PolicyError, match="cap"):
        api.train(job, "loans.csv", "second", site=site)


@pytest.mark.parametrize("run", [api.train, lambda *given, **more: api.simulate(*given, silos=3, **more)])
def test_the_site_decides_and_no_argument_speaks_for_its_policy(home, run):
    job, notes = {"task": "text", "model": "some/model"}, write_notes(home / "notes.csv", 10, seed=0)
    with pytest.raises(PolicyError, match="`models` does not list"):
        run(job, notes, "run", site={"models": ["other/model"]})
    for key in ("population", "size", "dealt", "subjcet"):
        with pytest.raises(InputError, match=f"`{key}` does not say how a file is read"):
            run(job, notes, "run", **{key: 1})
    with pytest.raises(InputError, match="`identifiers` is empty"):
        run(job, notes, "run", identifiers=[])
    with pytest.raises(InputError, match="`privacy` cannot go with `fall_back`"):
        run(Job(**job).model_copy(update={"privacy": Privacy(epsilon=3)}), notes, "run")
    with pytest.raises(InputError, match="learning_rate"):
        run(job | {"training": {"learnig_rate": 1e-3}}, notes, "run")
    assert not (home / "run").exists()


@pytest.mark.parametrize(
    ("data", "more", "cause"),
    [
        ("notes.csv", {}, "give either"),
        ("notes.csv", {"silos": 1}, "give either"),
        ({}, {}, "give either"),
        ({"a": "a.csv", "b": "b.csv"}, {"silos": 2}, "give either"),
        ({"a": "a.csv", "A": "b.csv"}, {}, "a name of its own"),
        ({"a": "a.csv", "b": "b.csv"}, {"silo_index": {"c": "index"}}, "c is given an index"),
    ],
)
def test_simulate_says_what_is_wrong_with_its_silos(data, more, cause):
    with pytest.raises(InputError, match=cause):
        api.simulate({"task": "text", "model": "some/model"}, data, "run", **more)


def test_records_stay_home_unless_the_caller_lets_them_go_to_an_endpoint():
    with pytest.raises(PolicyError, match="real records would go to the endpoint"):
        api.audit_model("http://127.0.0.1:9/v1", "notes.csv", "unseen.csv", "audit")


@pytest.mark.parametrize(
    ("call", "lacking"),
    [
        (api.Client.jobs, "config"),
        (lambda client: client.search("dose"), "retriever"),
        (api.Client.experts, "expert"),
    ],
)
def test_a_client_names_the_service_that_it_was_not_given(call, lacking):
    with pytest.raises(InputError, match=f"`{lacking}`"):
        call(api.Client())


def test_every_public_docstring_has_an_example():
    for name in api.__all__:
        thing = getattr(api, name)
        methods = [one for key, one in vars(thing).items() if inspect.isfunction(one) and key[0] != "_"]
        for one in (thing, *methods):
            assert re.search(r"print\(|`[^`]*client\.", inspect.getdoc(one)), one


def test_importing_it_imports_no_torch():
    code = "import sys, reticent.api; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
