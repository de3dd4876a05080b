"""`simulate` and `train`, as a user runs them. test_demo.py interrupts and resumes a consortium."""

import contextlib
import json
import re

import pytest
from typer.testing import CliRunner

from manual.user import SMALL_SITE, sha256sum
from members import refused, reticent, the_error, write_notes
from reticent_cli.main import app

CARELESS = "method: {rank: 32, alpha: 32}\n"
CARELESS += "training: {epochs: 40, learning_rate: 5e-3, batch_size: 24, max_length: 128}\n"


@pytest.fixture
def home(tmp_path, tiny_folder):
    write_notes(tmp_path / "notes.csv", 210, seed=0)
    (tmp_path / "job.yaml").write_text(f"task: text\nmodel: {tiny_folder}\nrounds: 2\n")
    (tmp_path / "site.yaml").write_text(SMALL_SITE)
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


def train(home):
    """The report. It runs in this process, which has imported torch."""
    with contextlib.chdir(home):
        done = CliRunner().invoke(app, [*TRAIN, "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_careless_job_is_withheld_and_leaves_no_weights(home):
    append(home / "job.yaml", CARELESS)
    (home / "site.yaml").write_text(
        "min_contributors: 2\naudit: {canaries: 16, limits: {extraction_rate: 0.3}}\n"
    )
    files = [f"--silo={name}={write_notes(home / f'{name}.csv', 40, seed)}" for seed, name in enumerate("ab")]
    append(home / "b.csv", "".join(f"LONG{n},{n} {'z' * 130}\n" for n in range(16)))
    done = reticent("simulate", "job.yaml", *files, "--out", "run", "--site", "site.yaml", cwd=home, code=3)
    report = json.loads((home / "run/report.json").read_text())
    assert (report["verdict"], report["silos"]["a"]["audit"]["verdict"]) == ("withheld", "fail")
    assert re.search(r"warning: b: \d+ training record.s. .\d+% of \d+. are longer than", done.stderr)
    assert re.search(r"\na: step \d+ of \d+, [\d,.]+ tokens/s, 0:\d\d:\d\d left, loss \d", done.stderr)
    assert "Withheld" in done.stdout and "Withheld" in (home / "run/report.html").read_text()
    assert {path.name for path in (home / "run").iterdir()} == {
        "logs",
        "report.html",
        "report.json",
        "run.json",
        "verdicts.json",
    }


def test_train_runs_the_same_audit_alone(home):
    report = train(home)
    assert (report["verdict"], list(report["silos"])) == ("released", ["local"])
    assert report["silos"]["local"]["privacy"] is None
    counts = report["silos"]["local"]["audit"]["counts"]
    assert [counts[key] for key in ("canaries", "controls", "members", "held_out")] == [40, 40, 110, 100]
    assert report["model_digest"] == sha256sum(home / "run/model")


def test_a_waiver_is_recorded_and_never_called_a_release(home):
    write_notes(home / "notes.csv", 10, seed=0)
    assert "held out" in the_error(refused(*TRAIN, cwd=home, code=2)).replace("-", " ")
    (home / "site.yaml").write_text("audit: {enforce: false, canaries: 0, holdout: 0}\n")
    assert train(home)["verdict"] == "unenforced"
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

    @pytest.mark.slow
    def test_a_model_that_cannot_be_had(self, home, arguments, monkeypatch):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        (home / "job.yaml").write_text("task: text\nmodel: nobody/no-such-model\n")
        assert the_error(reticent(*arguments, cwd=home, code=2)).count("no-such-model") == 1

    @pytest.mark.slow
    def test_a_loss_that_turns_nan(self, home, arguments):
        append(home / "job.yaml", "training: {learning_rate: 1e30}\n")
        message = the_error(refused(*arguments, cwd=home, code=1))
        assert "NaN" in message and "learning_rate" in message
