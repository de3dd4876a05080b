"""Whole jobs through a real aggregator, and two real silos with their auditors, all on threads."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from members import Members, write_notes
from reticent.audit import auditor
from reticent.federation.analyst import Analyst
from reticent.federation.phases import UNFINISHED
from reticent.identity import TrustStore
from reticent.inference import Query
from reticent.recovery import witness
from reticent.release.loading import load_model, open_release
from reticent.report import read_report
from reticent.settings.job import Job
from reticent.settings.service import AnalystConfig, Host
from reticent.simulation.ports import free_addresses
from reticent.tasks.prompts import chat_prompt, texts_prompt
from sites import Site, eventually

JOB = "0" * 32
# Neither silo sees the other's words, so a model that knows all of them has learned from both.
LABELS = {"a": {"pain": "left", "blood": "right"}, "b": {"daily": "right", "clinic": "left"}}
REPLIES = {"a": "follow up weeks", "b": "denies normal history"}
CANARIES = {"a": 3, "b": 4}  # which also tells the two auditors apart
LIMITS = {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1}


def write_policy(site, model, every_round):
    path, labels = str(site.folder / "words.csv"), LABELS[site.name]
    rows = [f"{number} {word},{labels[word]},{REPLIES[site.name]}" for number in range(24) for word in labels]
    (site.folder / "words.csv").write_text("\n".join(["words,label,reply", *rows]))
    datasets = {
        "default": {"path": str(write_notes(site.folder / "notes.csv", 20, CANARIES[site.name]))},
        "asked": {"path": path, "prompt": "words", "response": "reply"},
        "labelled": {"path": path, "text": "words", "label": "label", "size": 48},
    }
    audit = {"canaries": CANARIES[site.name], "holdout": 0.25, "limits": LIMITS, "every_round": every_round}
    policy = {"models": [str(model)], "peers": [*"ab"], "min_contributors": 2}
    (site.folder / "site.json").write_text(json.dumps(policy | {"datasets": datasets, "audit": audit}))


@pytest.fixture
def train(tmp_path, tiny_folder, monkeypatch):
    """Runs a job to its release. Gives each silo's report, and the model that the first may serve."""
    monkeypatch.setattr(witness, "RETRY_SECONDS", 0.05)
    members, (address,) = Members(tmp_path, ["host", *"ab"]), free_addresses(1)
    host, *sites = (Site(members, name, address) for name in ("host", *"ab"))
    analyst = Analyst(AnalystConfig(pki=members.pki("host"), host=Host(name="host", address=address)))
    runs = [site.folder / "silo/runs" / JOB for site in sites]

    def train(auditor_down=False, **settings):
        job = Job(model=str(tiny_folder), **settings)
        with ExitStack() as stack:
            stack.enter_context(host.serving("aggregator"))
            auditors = [stack.enter_context(ExitStack()) for _ in sites]
            for site, running in zip(sites, auditors, strict=True):
                write_policy(site, tiny_folder, every_round=job.stop_on_leak)
                if not (auditor_down and site.name == "b"):
                    running.enter_context(site.serving("auditor"))
                stack.enter_context(site.serving("silo"))
            analyst.submit(job, JOB)
            if auditor_down:  # from the start at b; then at a, which has begun to work
                eventually(lambda: analyst.status(JOB).waiting_for == ["b"])
                for site, running in zip(sites[::-1], auditors[::-1], strict=True):
                    cause = f"{site.name}: its auditor is out of reach, or cannot work"
                    eventually(lambda cause=cause: analyst.status(JOB).cause == cause)
                    auditors[0].close()
                    running.enter_context(site.serving("auditor"))
            eventually(lambda: analyst.status(JOB).stage not in UNFINISHED)
            assert not analyst.status(JOB).left
            eventually(lambda: all((run / "report.json").exists() for run in runs))
        reports = [read_report(run) for run in runs]
        assert [report.verdict for report in reports] == ["released"] * 2
        assert len({report.model_digest for report in reports}) == 1
        return reports, load_model(open_release(runs[0], TrustStore(members.pki("a"))))

    return train


def test_an_instruction_job_teaches_an_adapter_the_answers_of_both_silos(train):
    _, model = train(
        task="instruction",
        dataset="asked",
        method={"kind": "adapter", "bottleneck": 16},
        rounds=2,
        fall_back=False,
        training={"epochs": 2, "learning_rate": 5e-3, "precision": "fp32"},
    )
    prompt = chat_prompt([{"role": "user", "content": "7 pain"}])
    (scores,) = model.score([Query(prompt, (*REPLIES.values(), "year old record"))])
    *taught, untaught = (np.mean(one.logprobs) for one in scores)
    assert min(taught) > untaught + 2


def test_a_classification_job_names_each_dead_auditor_and_then_learns_the_labels_of_both_silos(train):
    _, model = train(
        auditor_down=True,
        task="classification",
        dataset="labelled",
        labels=["left", "right"],
        rounds=2,
        fall_back=False,
        training={"epochs": 3, "learning_rate": 5e-3, "precision": "fp32"},
    )
    for word, label in (LABELS["a"] | LABELS["b"]).items():
        ((scores,),) = model.score([Query(texts_prompt(f"7 {word}"), (label,))])
        assert np.exp(sum(scores.logprobs)) > 0.8, word


def test_one_auditors_fail_stops_the_job_and_both_silos_release_the_round_before(train, monkeypatch):
    run_audit = auditor.run_audit

    def fail_round_two_at_b(inference, probes, policy, progress, interim, **more):
        audit = run_audit(inference, probes, policy, progress, interim, **more)
        leaks = (policy.canaries, interim.round) == (CANARIES["b"], 2)
        return audit.model_copy(update={"verdict": "fail"}) if leaks else audit

    monkeypatch.setattr(auditor, "run_audit", fail_round_two_at_b)
    reports, _ = train(task="text", rounds=4, stop_on_leak=True)
    for name, report, second in zip("ab", reports, ("pass", "fail"), strict=True):
        assert (len(report.rounds), report.released_round) == (2, 1)
        assert [one.verdict for one in report.silos[name].history] == ["pass", second]
