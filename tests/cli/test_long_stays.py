"""A real model on notes whose header is copied forward. The limits on averages are lifted, to leave one."""

import csv
import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from audit.ward import notes_of, patients
from reticent_cli.main import app

PEOPLE = patients("p", [30] * 5 + [1] * 80)
LONG_STAYS = PEOPLE[:5]
LIFTED = {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1}


@pytest.fixture
def train(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Path("notes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("subject", "text"), *((r.subject, r.text) for r in notes_of(PEOPLE))])

    def run(*, capped, rounds, epochs, rate=3e-3):
        job = {"task": "text", "model": str(tiny_folder), "rounds": rounds, "method": {"kind": "full"}}
        job["training"] = {"epochs": epochs, "learning_rate": rate, "batch_size": 16}
        audit = {"canaries": 8, "holdout": 0.2, "limits": LIFTED, "name_records": True}
        Path("job.yaml").write_text(yaml.safe_dump(job))
        Path("site.yaml").write_text(yaml.safe_dump({"audit": audit, "data": {"cap_repeats": capped}}))
        done = CliRunner().invoke(app, "train job.yaml --data notes.csv --site site.yaml --out run")
        told = done.output + Path("run/report.html").read_text() + Path("run/report.json").read_text()
        assert not [one for one in PEOPLE if one.mrn in told or one.name in told]
        report = json.loads(Path("run/report.json").read_text())
        return done, report, report["silos"]["local"]

    return run


def test_without_the_cap_the_long_stays_are_exposed_and_the_model_is_withheld(train):
    done, report, silo = train(capped=False, rounds=1, epochs=3)
    assert (done.exit_code, report["verdict"]) == (3, "withheld")
    exposed = set(silo["audit"]["exposed_subjects"])
    assert exposed and exposed <= {one.id for one in LONG_STAYS}
    assert silo["audit"]["people"]["exposed"] == len(exposed)
    assert "data.cap_repeats: true" in done.stdout and not Path("run/model").exists()


@pytest.mark.slow
def test_with_the_cap_the_same_job_is_released_and_says_how_much_was_masked(train):
    done, report, silo = train(capped=True, rounds=1, epochs=3)
    assert (done.exit_code, report["verdict"]) == (0, "released")
    assert silo["audit"]["people"]["exposed"] == 0 < silo["audit"]["people"]["probed"]
    assert f"{silo['data']['masked_words']:,} words" in done.stdout


@pytest.mark.slow
def test_a_job_falls_back_to_its_last_round_that_exposed_nobody(train):
    # Probes and the holdout are secret draws. At this rate a long stay is first exposed in round 5 to 9.
    done, report, silo = train(capped=False, rounds=40, epochs=1, rate=4e-5)
    *passed, last = silo["history"]
    assert (done.exit_code, report["verdict"], report["released_round"]) == (0, "released", len(passed))
    assert {one["verdict"] for one in passed} == {"pass"} and last["people"]["exposed"]
    assert f"Round {last['round']} did not pass" in done.stdout
