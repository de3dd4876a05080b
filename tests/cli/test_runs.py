"""`simulate` and `train`, as a user runs them."""

import json
import signal
import subprocess
import time

import psutil
import pytest

from members import command, refused, reticent, the_error, write_notes
from reticent.release.evidence import model_digest

# A tiny model's verdict under the default limits is left to chance about once in twenty runs.
ROOMY = "audit: {canaries: 30, limits: {membership_auc: 0.9, exposure_bits: 3.5, extraction_rate: 0.2}}\n"
CARELESS = "method: {rank: 32, alpha: 32}\ntraining: {epochs: 40, learning_rate: 5e-3, batch_size: 24}\n"


@pytest.fixture
def home(tmp_path, tiny_folder):
    write_notes(tmp_path / "notes.csv", 450, seed=0)
    (tmp_path / "job.yaml").write_text(f"task: text\nmodel: {tiny_folder}\nrounds: 2\n")
    (tmp_path / "site.yaml").write_text(ROOMY)
    return tmp_path


def append(path, text):
    path.write_text(path.read_text() + text)


SIMULATE = (
    "simulate",
    "job.yaml",
    "--data",
    "notes.csv",
    "--silos",
    3,
    "--out",
    "run",
    "--site",
    "site.yaml",
)
TRAIN = ("train", "job.yaml", "--data", "notes.csv", "--out", "run", "--site", "site.yaml")


def interrupt(home, how, when):
    """Signals `simulate` once its aggregator has logged `when`. Gives its exit code and what outlived it."""
    # A shell's background job ignores Ctrl-C, and so would its children, unless it is handled here.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command(*SIMULATE), cwd=home, stderr=subprocess.PIPE, text=True) as process:
        log = home / "run/logs/aggregator.log"
        while not (log.exists() and when in log.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) == 7
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    psutil.wait_procs(children, timeout=20, callback=children.remove) if how == signal.SIGKILL else None
    return process.returncode, [one for one in children if one.is_running() and one.status() != "zombie"]


def test_simulate_leaves_no_process_however_it_ends_and_resumes_to_a_release(home):
    assert interrupt(home, signal.SIGKILL, "listening") == (-9, [])
    assert interrupt(home, signal.SIGINT, "round 2") == (130, [])
    report = json.loads(reticent(*SIMULATE, "--json", cwd=home).stdout)
    run = home / "run"
    assert report == json.loads((run / "report.json").read_text())
    assert (report["verdict"], report["model_digest"]) == ("released", model_digest(run / "model"))
    assert report["utility"]["tuned"] < report["utility"]["base"]
    assert [one["silos"] for one in report["rounds"]] == [["silo-1", "silo-2", "silo-3"]] * 2
    assert all(silo["audit"]["membership_auc"]["high"] <= 0.9 for silo in report["silos"].values())
    assert (run / "logs/silo-1.silo.log").read_text().count("trained round 1") == 1
    assert not [path for path in run.rglob("*") if path.is_file() and b"Zqxnote" in path.read_bytes()]
    assert not [
        one for one in psutil.process_iter(["cmdline"]) if str(home) in " ".join(one.info["cmdline"] or ())
    ]

    assert json.loads(reticent(*SIMULATE, "--json", cwd=home).stdout) == report
    append(home / "job.yaml", "seed: 1\n")
    assert "holds a run of another job" in the_error(refused(*SIMULATE, cwd=home, code=2))
    assert model_digest(run / "model") == report["model_digest"]


def test_a_careless_job_is_withheld_and_leaves_no_weights(home):
    append(home / "job.yaml", CARELESS)
    (home / "site.yaml").write_text(
        "min_contributors: 2\naudit: {canaries: 16, limits: {extraction_rate: 0.3}}\n"
    )
    files = [f"--silo={name}={write_notes(home / f'{name}.csv', 40, seed)}" for seed, name in enumerate("ab")]
    done = reticent("simulate", "job.yaml", *files, "--out", "run", "--site", "site.yaml", cwd=home, code=3)
    report = json.loads((home / "run/report.json").read_text())
    assert (report["verdict"], report["silos"]["a"]["audit"]["verdict"]) == ("withheld", "fail")
    assert "Withheld" in done.stdout and "Withheld" in (home / "run/report.html").read_text()
    assert {path.name for path in (home / "run").iterdir()} == {
        "logs",
        "report.html",
        "report.json",
        "run.json",
        "verdicts.json",
    }


def test_train_runs_the_same_audit_alone(home):
    report = json.loads(reticent(*TRAIN, "--json", cwd=home).stdout)
    assert (report["verdict"], list(report["silos"])) == ("released", ["local"])
    assert report["silos"]["local"]["privacy"] is None
    assert report["model_digest"] == model_digest(home / "run/model")


def test_a_waiver_is_recorded_and_never_called_a_release(home):
    write_notes(home / "notes.csv", 10, seed=0)
    assert "held out" in the_error(refused(*TRAIN, cwd=home, code=2)).replace("-", " ")
    (home / "site.yaml").write_text("audit: {enforce: false, canaries: 0, holdout: 0}\n")
    assert json.loads(reticent(*TRAIN, "--json", cwd=home).stdout)["verdict"] == "unenforced"
    assert (home / "run/model/adapter_config.json").exists()


@pytest.mark.parametrize("arguments", [SIMULATE, TRAIN], ids=["simulate", "train"])
class TestBadInput:
    def test_a_missing_file(self, home, arguments):
        (home / "notes.csv").unlink()
        assert "notes.csv" in the_error(refused(*arguments, cwd=home, code=2))
        assert not (home / "run").exists()

    def test_an_unknown_column(self, home, arguments):
        message = the_error(refused(*arguments, "--text", "story", cwd=home, code=2))
        assert "story" in message and "patient_id" in message

    def test_a_misspelt_key(self, home, arguments):
        append(home / "job.yaml", "training: {learnig_rate: 1e-3}\n")
        assert "learning_rate" in refused(*arguments, cwd=home, code=2).stderr

    def test_a_folder_of_other_files(self, home, arguments):
        (home / "run").mkdir()
        (home / "run/thesis.txt").write_text("mine")
        assert "is not empty" in the_error(refused(*arguments, cwd=home, code=2))
        assert [path.name for path in (home / "run").iterdir()] == ["thesis.txt"]

    def test_a_model_that_the_policy_does_not_list(self, home, arguments):
        append(home / "site.yaml", "models: [other/model]\n")
        assert "`models` does not list" in the_error(refused(*arguments, cwd=home, code=2))

    def test_a_model_that_cannot_be_had(self, home, arguments, monkeypatch):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        (home / "job.yaml").write_text("task: text\nmodel: nobody/no-such-model\n")
        assert the_error(reticent(*arguments, cwd=home, code=2)).count("no-such-model") == 1

    def test_a_loss_that_turns_nan(self, home, arguments):
        append(home / "job.yaml", "training: {learning_rate: 1e30}\n")
        message = the_error(refused(*arguments, cwd=home, code=1))
        assert "NaN" in message and "learning_rate" in message
