"""Differential privacy and repeated audits, from a user's file to the report."""

import csv
import hmac
import json
import random
import secrets
import shutil

import numpy as np
import pytest

from chat_templates import TEMPLATES, make_chat_model
from members import WORDS, write_notes
from reticent.audit import auditor
from reticent.audit.runner import run_audit
from reticent.errors import InputError, PolicyError
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.privacy.accountant import epsilon
from reticent.privacy.budget import spent
from reticent.privacy.ledger import Ledger
from reticent.progress import silent
from reticent.release.evidence import check_release
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.simulation.run import run_simulation
from reticent.site.job import SiteJob
from reticent.site.job_folder import JobFolder
from reticent.site.local_training import train_local
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent.training.dp import gradients
from tiny_models import make_tiny_model

TASKS = {
    "text": ("gpt2", ["text"]),
    "instruction": ("llama", ["response", "prompt"]),
    "classification": ("roberta", ["text", "label"]),
}
UNAUDITED = {"enforce": False, "canaries": 0, "epsilon_canaries": 0}


@pytest.fixture
def notes(tmp_path):
    return Dataset(path=write_notes(tmp_path / "notes.csv", 60, seed=0), subject="patient_id")


def start_work(job, site, folder, dataset, **policy):
    policy = SitePolicy(models=job.models, datasets={"default": dataset}, audit=UNAUDITED, **policy)
    journal = Journal(Database(folder.root / "journal.sqlite", MIGRATIONS), folder.job, folder.weights)
    return SiteJob(job, policy, site, folder, journal), journal


@pytest.fixture(scope="module", params=TASKS)
def task_and_model(request, tmp_path_factory):
    return request.param, make_tiny_model(tmp_path_factory.mktemp("model"), TASKS[request.param][0])


@pytest.mark.parametrize("kind", ["lora", "adapter", "compacter", "full"])
def test_one_subject_with_50_long_notes_moves_the_sum_by_at_most_the_clip(
    tmp_path, task_and_model, monkeypatch, kind
):
    task, model = task_and_model
    monkeypatch.setattr(gradients, "add_noise", lambda *_: None)  # to see the sum under it
    site, draw, size, clip = SiteState(tmp_path, "a"), random.Random(0), 1000, 1e-2
    job = Job(
        task=task,
        model=str(model),
        labels=["well", "ill"] if task == "classification" else [],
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
            columns = TASKS[task][1]
            cells = ((subject, text, "well")[: 1 + len(columns)] for subject, text in rows)
            csv.writer(file).writerows([("subject", *columns), *cells])
        work, journal = start_work(job, site, folder, Dataset(path=folder.root / "notes.csv", size=size))
        return work.train(journal.checkpoint(), silent)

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
        return train_local(job, policy, notes, tmp_path / out, tmp_path / "state")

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


def test_a_job_goes_on_only_with_a_ledger_that_holds_all_its_charges(tmp_path, tiny_folder, notes):
    job = Job(task="text", model=str(tiny_folder), rounds=2, privacy={"epsilon": 2})
    folder, site = JobFolder(tmp_path, secrets.token_hex(16)), SiteState(tmp_path / "state", "a")
    work, journal = start_work(job, site, folder, notes)
    shutil.copytree(tmp_path / "state", tmp_path / "older")
    update = work.train(journal.checkpoint(), silent, journal.keep_update)
    with pytest.raises(PolicyError, match="ledger lacks what this job has spent"):
        start_work(job, SiteState(tmp_path / "older", "a"), folder, notes)
    journal.advance(work.initial + update, 1, ("a",), ("a",))
    for state in ("older", "another"):
        with pytest.raises(PolicyError, match="ledger lacks what this job has spent"):
            start_work(job, SiteState(tmp_path / state, "a"), folder, notes)
    assert start_work(job, site, folder, notes)[1].checkpoint().round == 1


def test_a_run_keeps_to_its_state_folder(tmp_path, tiny_folder, notes):
    job, policy = Job(task="text", model=str(tiny_folder), rounds=1), SitePolicy(audit=UNAUDITED)
    train_local(job, policy, notes, tmp_path / "run", tmp_path / "state")
    with pytest.raises(InputError, match="--state"):
        train_local(job, policy, notes, tmp_path / "run", tmp_path / "another")


def test_a_sites_own_batch_size_changes_its_noise_and_not_its_epsilon(tmp_path, tiny_folder, notes):
    job = Job(
        task="text", model=str(tiny_folder), rounds=1, training={"batch_size": 6}, privacy={"epsilon": 2}
    )
    site = SiteState(tmp_path, "a")
    small, large = (
        start_work(job, site, JobFolder(tmp_path, secrets.token_hex(16)), notes, training=own)[
            0
        ].plan.mechanism
        for own in ({}, {"batch_size": 30})
    )
    assert (small.sample_rate, large.sample_rate) == (0.1, 0.5)
    assert small.noise_multiplier < large.noise_multiplier
    assert all(1.98 <= epsilon(one, 1, 1e-5) <= 2 for one in (small, large))


def test_a_sites_own_learning_rate_scales_its_update(tmp_path, tiny_folder, notes):
    training = {"batch_size": 100, "optimizer": "sgd", "learning_rate": 1}
    job, site = (
        Job(task="text", model=str(tiny_folder), rounds=1, training=training),
        SiteState(tmp_path, "a"),
    )
    sizes = []
    for own in ({}, {"learning_rate": 3}):
        work, journal = start_work(job, site, JobFolder(tmp_path, secrets.token_hex(16)), notes, training=own)
        sizes.append(np.linalg.norm(work.train(journal.checkpoint(), silent)))
    assert sizes[1] == pytest.approx(3 * sizes[0], rel=1e-3)


def test_silos_charge_their_rounds_and_audit_each_one(tmp_path, tiny_folder, notes):
    job = Job(task="text", model=str(tiny_folder), rounds=2, privacy={"epsilon": 3, "unit": "subject"})
    audit = {"enforce": False, "canaries": 4, "epsilon_canaries": 10, "every_round": True}
    policy = SitePolicy(
        min_contributors=2, audit=audit, datasets={"default": Dataset(path=notes.path, size=400)}
    )
    report = run_simulation(job, policy, {("a", "b"): notes}, tmp_path / "run", tmp_path / "state")
    for silo in report.silos.values():
        assert 2.97 <= silo.privacy.epsilon <= 3 and [one.round for one in silo.history] == [1, 2]
        assert silo.data.declared_size == 200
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
        return train_local(job, policy, notes, tmp_path / out, tmp_path / "state")

    assert train("careless", rounds=1).verdict == "withheld"
    report = train("watched", rounds=4, stop_on_leak=True)
    own = report.silos["local"]
    assert (report.verdict, report.released_round, own.earlier_withheld) == ("released", 1, 1)
    assert [one.verdict for one in own.history] == ["pass", "inconclusive", "fail"]
    assert check_release(tmp_path / "watched", None).candidate.model_digest == report.model_digest


def test_a_chat_is_one_record_however_many_answers_and_sequences_it_has(tmp_path, monkeypatch):
    monkeypatch.setattr(gradients, "add_noise", lambda *_: None)  # to see the sum under it
    site, draw, size, clip = SiteState(tmp_path, "a"), random.Random(0), 1000, 1e-2
    training = {"batch_size": size, "optimizer": "sgd", "learning_rate": size / clip, "max_length": 64}
    model = str(make_chat_model(tmp_path / "model", TEMPLATES["qwen3"]))
    job = Job(
        task="instruction", model=model, rounds=1, training=training, privacy={"epsilon": 1, "clip": clip}
    )

    def chat(subject, answers):
        roles = ("user", "assistant") * answers
        turns = [{"role": role, "content": " ".join(draw.choices(WORDS, k=6))} for role in roles]
        return json.dumps({"subject": subject, "messages": turns})

    def clipped_sum(rows):
        folder = JobFolder(tmp_path, secrets.token_hex(16))
        (path := folder.root / "chats.jsonl").write_text("\n".join(rows))
        work, journal = start_work(job, site, folder, Dataset(path=path, size=size))
        return work.train(journal.checkpoint(), silent).astype(float)

    names = (f"p{number}" for number in range(100))
    name = next(one for one in names if hmac.digest(site.holdout_key(), one.encode(), "sha256")[0] > 128)
    others = [chat(name, 2) for _ in range(5)]
    assert np.linalg.norm(clipped_sum([*others, chat(name, 12)]) - clipped_sum(others)) == pytest.approx(
        1, abs=1e-3
    )
