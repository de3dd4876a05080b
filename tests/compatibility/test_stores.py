"""Today's code opens what each release left on a user's disk."""

import json
import shutil
from pathlib import Path

import pytest

from compatibility.released import assert_keeps
from reticent.errors import InputError
from reticent.inference import Query
from reticent.models import open_model
from reticent.privacy.ledger import Ledger
from reticent.report import read_report
from reticent.retrieval import Document, Filter, Index
from reticent.site.state import SiteState


def test_commands_say_of_its_stores_what_the_release_said(stores):
    """Of runs, exports, ledgers, an index, a receipt, an expert, and each service's action log."""
    for command, output in stores.facts["outputs"].items():
        assert_keeps(json.loads(stores.run(command)), output, command)


def test_reports_are_read_whole(stores):
    paths = [*Path().glob("local/runs/*/report.json"), *Path().glob("a/silo/runs/*/report.json")]
    assert len(paths) == 4
    for path in paths:
        report = read_report(path.parent)
        assert report.verdict == "released"
        assert_keeps(report.model_dump(mode="json"), json.loads(path.read_text()), path)


def test_models_and_exports_give_the_same_scores(stores):
    query = Query("The patient", (" denies pain",))
    for folder, logprobs in stores.facts["logprobs"].items():
        assert_keeps(open_model(folder).score([query])[0][0].logprobs.tolist(), logprobs, folder)
    untuned = open_model("example/tiny").score([query])[0][0].logprobs.tolist()
    assert untuned != pytest.approx(logprobs, rel=1e-3)


def test_a_run_is_exported_again(stores):
    stores.run("model export local/runs/plain --out again")
    verified = stores.json("model verify again")
    assert (verified["verdict"], verified["base_checked"]) == ("released", True)
    assert verified["model_digest"] == read_report(Path("local/runs/plain")).model_digest


@pytest.mark.parametrize("name", ["plain", "private", "loans"])
def test_a_finished_runs_command_returns_its_report(unmoved, name):
    """`plain` and `loans` leave the site policy and the training to the release's defaults."""
    written = json.loads(Path("local/runs", name, "report.json").read_text())
    assert_keeps(json.loads(unmoved.run(unmoved.facts["runs"][name])), written, name)


def test_another_job_is_still_refused_a_finished_runs_folder(unmoved):
    with Path("local/plain.yaml").open("a") as job:
        job.write("training: {learning_rate: 0.123}\n")
    with pytest.raises(InputError, match="holds a run of another job"):
        unmoved.run(unmoved.facts["runs"]["plain"])


def test_an_interrupted_run_goes_on_from_its_second_round(unmoved):
    (timings,) = Path("local/runs/stopped").rglob("timings.json")
    job, first = timings.parent.name, json.loads(timings.read_text())["seconds"]["1"]
    report = json.loads(unmoved.run(unmoved.facts["runs"]["stopped"]))
    assert (report["verdict"], report["job"]["id"]) == ("released", job)
    assert [one["round"] for one in report["rounds"]] == [1, 2]
    assert report["rounds"][0]["seconds"] == first


def test_a_ledger_remembers_its_charges_and_who_requires_dp(stores):
    ledger, run = Ledger(Path("local/state")), read_report(Path("local/runs/private"))
    patients = ledger.populations()["patients"]
    assert (patients.require_dp, patients.epsilon) == (True, 20)
    entry = ledger.entry(run.job["id"], "local")
    assert (entry.population, entry.charged) == ("patients", 2)
    assert entry.mechanism.noise_multiplier == run.silos["local"].privacy.noise_multiplier


def test_the_holdout_key_is_kept(stores):
    before = Path("local/state/site.sqlite").read_bytes()
    key = SiteState(Path("local/state"), "local").holdout_key()
    assert len(key) == 32 and key in before


def test_an_index_takes_new_documents_and_erases_old_ones(stores):
    index = Index(Path("local/index"), state=Path("local/state"))
    index.add([Document("new", "mild cough", frozenset({"public"}))])
    assert index.method != "hybrid" and index.reranker() is None
    assert (
        len(index.search(["cough"], ["staff"], only=Filter("py"))[0])
        == len(index.documents(only=Filter("Py")))
        == 1
    )
    index.add([Document(index.documents(only=Filter("Py"))[0].id, "with no subject", frozenset({"public"}))])
    assert index.erase("subject", "Py").documents == 1
    assert sorted(hit.id for hit in index.search(["cough"], ["staff"])[0]) == ["new", "staff", "z"]
    index.close()


def test_an_old_erasure_is_applied_to_a_copy_from_before_it(stores):
    copy = shutil.copytree("backups/index", Path("restored"))
    assert b"cough fever" in (copy / "passages.bin").read_bytes()
    assert stores.json("index reapply restored --state local/state")["erasures"] == 1
    assert b"cough fever" not in (copy / "passages.bin").read_bytes()
