"""Differential privacy and repeated audits, from a user's file to the report."""

import csv
import hmac
import random
import secrets

import numpy as np
import pytest

from members import WORDS, write_notes
from reticent.audit import run_audit
from reticent.errors import PolicyError
from reticent.privacy.budget import spent
from reticent.privacy.ledger import Ledger
from reticent.release import check_release
from reticent.rounds.journal import MIGRATIONS, Journal
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.storage.database import Database
from reticent.training import gradients
from reticent_auditor import auditor
from reticent_cli.simulation import run_simulation
from reticent_cli.solo import run_alone
from reticent_silo.job_folder import JobFolder
from reticent_silo.site_state import SiteState
from reticent_silo.work import Work

UNAUDITED = {"enforce": False, "canaries": 0, "epsilon_canaries": 0}


@pytest.fixture
def notes(tmp_path):
    return Dataset(path=write_notes(tmp_path / "notes.csv", 60, seed=0), subject="patient_id")


@pytest.mark.parametrize("kind", ["lora", "adapter", "compacter", "full"])
def test_one_subject_with_50_long_notes_moves_the_sum_by_at_most_the_clip(
    tmp_path, tiny_folder, monkeypatch, kind
):
    monkeypatch.setattr(gradients, "add_noise", lambda values, deviation: None)  # to see the sum under it
    site, draw, size, clip = SiteState(tmp_path, "a"), random.Random(0), 1000, 1e-2
    job = Job(
        task="text",
        model=str(tiny_folder),
        rounds=1,
        method={"kind": kind},
        training={
            "batch_size": size,
            "epochs": 1,
            "optimizer": "sgd",
            "learning_rate": size / clip,
            "max_length": 64,
        },
        privacy={"epsilon": 1, "unit": "subject", "clip": clip},
        defences={"near_duplicates": {}},
    )

    def clipped_sum(rows):
        """One step over all subjects, at a rate that makes the update their sum, in clips."""
        folder = JobFolder(tmp_path, secrets.token_hex(16))
        with (folder.root / "notes.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("subject", "text"), *rows])
        datasets = {"default": Dataset(path=folder.root / "notes.csv", size=size)}
        policy = SitePolicy(models=job.models, datasets=datasets, audit=UNAUDITED)
        journal = Journal(Database(folder.root / "journal.sqlite", MIGRATIONS), folder.job, folder.weights)
        return Work(job, policy, site, folder, journal).train(journal.checkpoint(), lambda *_: None)

    def note():
        return " ".join(draw.choices(WORDS, k=40))

    others = [(f"p{number % 15}", note()) for number in range(30)]
    names = (f"someone{number}" for number in range(100))
    name = next(one for one in names if hmac.digest(site.holdout_key(), one.encode(), "sha256")[0] > 128)
    texts = [*(text + draw.choice(["", " pain"]) for _, text in others[:20]), *(note() for _ in range(30))]
    own = [(draw.choice([name, name.upper(), name.title()]), text) for text in texts]
    without = clipped_sum(others)
    moved = np.linalg.norm(clipped_sum([*own[:25], *others, *own[25:]]).astype(float) - without)
    assert np.linalg.norm(without) > 3 and moved == pytest.approx(1, abs=1e-3)


def test_a_seed_fixes_the_weights_only_without_dp_and_the_ledger_holds_both(tmp_path, tiny_folder, notes):
    policy = SitePolicy(audit={**UNAUDITED, "holdout": 0}, populations={"patients": {"epsilon": 4}})

    def train(out, **privacy):
        job = Job(task="text", model=str(tiny_folder), rounds=2, training={"batch_size": 20}, **privacy)
        return run_alone(job, policy, notes, tmp_path / out, tmp_path / "state")

    assert train("a").model_digest == train("b").model_digest
    first, second = (train(out, privacy={"epsilon": 2}) for out in "cd")
    assert first.model_digest != second.model_digest
    assert 1.98 <= first.silos["local"].privacy.epsilon <= 2
    with pytest.raises(PolicyError, match="past the site policy's cap of 4"):
        train("e", privacy={"epsilon": 2})
    entries = Ledger(tmp_path / "state").entries()
    assert [(bool(one.mechanism), one.charged, one.open) for one in entries] == [
        *[(False, 2, False)] * 2,
        *[(True, 2, False)] * 2,
    ]
    assert 2 < spent(entries, 1e-5) <= 4


def test_silos_charge_their_rounds_and_audit_each_one(tmp_path, tiny_folder, notes):
    job = Job(task="text", model=str(tiny_folder), rounds=2, privacy={"epsilon": 3, "unit": "subject"})
    audit = {"enforce": False, "canaries": 4, "epsilon_canaries": 10, "every_round": True}
    policy = SitePolicy(min_contributors=2, audit=audit)
    report = run_simulation(job, policy, {("a", "b"): notes}, tmp_path / "run", tmp_path / "state")
    for silo in report.silos.values():
        assert 2.97 <= silo.privacy.epsilon <= 3 and [one.round for one in silo.history] == [1, 2]
    assert 2.97 <= spent(Ledger(tmp_path / "state").entries(), 1e-5) <= 3


def test_a_leak_stops_the_job_and_a_retry_is_counted(tmp_path, tiny_folder, notes, monkeypatch):
    """The audits run. When a tiny model begins to leak is left to chance, so their verdicts are scripted."""
    verdicts = iter(["fail", "pass", "inconclusive", "fail"])
    monkeypatch.setattr(
        auditor,
        "run_audit",
        lambda *given, **more: run_audit(*given, **more).model_copy(update={"verdict": next(verdicts)}),
    )
    limits = {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1}
    policy = SitePolicy(audit={"canaries": 3, "holdout": 0.5, "every_round": True, "limits": limits})

    def train(out, **more):
        job = Job(task="text", model=str(tiny_folder), **more)
        return run_alone(job, policy, notes, tmp_path / out, tmp_path / "state")

    assert train("careless", rounds=1).verdict == "withheld"
    report = train("watched", rounds=4, stop_on_leak=True)
    own = report.silos["local"]
    assert (report.verdict, report.released_round, own.earlier_withheld) == ("released", 1, 1)
    assert [one.verdict for one in own.history] == ["pass", "inconclusive", "fail"]
    assert check_release(tmp_path / "watched", None).candidate.model_digest == report.model_digest
