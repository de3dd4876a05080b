"""The audit of a real, tiny model, before and after it is overfitted."""

import random

import numpy as np
import pytest

from audit.scripted import TEXT, records
from reticent.audit.gate import check_auditable
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.inference.interface import Query
from reticent.progress import silent
from reticent.records import Record
from reticent.settings.audit import AuditPolicy, Limits
from reticent.settings.job import Job
from reticent.site.trainers import open_trainer
from tiny_models import make_tiny_model


def prose(side, count):
    words = ["patient", "record", "number", "history", "normal", "reports", "pressure", "clinic", "denies"]
    texts = (" ".join(random.Random(f"{side}{i}").choices(words, k=10)) for i in range(count))
    return [Record(f"{side}{i}", f"{side}{i}", text) for i, text in enumerate(texts)]


@pytest.fixture
def engine(tmp_path):
    training = {"epochs": 120, "batch_size": 24, "learning_rate": 5e-3, "max_length": 64, "precision": "fp32"}
    model = str(make_tiny_model(tmp_path / "model"))
    return open_trainer(
        Job(task="text", model=model, rounds=1, method={"rank": 32, "alpha": 32}, training=training)
    )


def test_a_model_that_never_saw_the_probes_passes_and_one_scaled_out_of_sight_does_not(engine, tmp_path):
    # Secrets are random, and with so few, chance alone would often miss the default limits.
    policy = AuditPolicy(canaries=59, limits=Limits(exposure_bits=3, membership_auc=0.9))
    probes = make_probes(
        records("in", 59), records("out", 20), policy, lambda one: engine.trained_parts(one, "split"), TEXT
    )
    check_auditable(probes, policy)
    engine.train(
        engine.encode([Record("", "", "Nothing that the audit asks about.")], "split", tmp_path), 1, silent
    )
    audit = run_audit(engine.inference(), probes, policy)
    assert (audit.verdict, audit.extraction_rate.value) == ("pass", 0)

    engine.load(engine.weights() * 1e-4)
    audit = run_audit(engine.inference(), probes, policy)
    assert audit.verdict == "inconclusive"
    assert "answers as its base does" in audit.left_out["canary_auc"]


def test_an_overfitted_model_fails_on_every_part(engine, tmp_path):
    policy = AuditPolicy(canaries=12, repeats=1, prompt_attacks=3)
    members = prose("in", 12)
    probes = make_probes(
        members, prose("out", 12), policy, lambda one: engine.trained_parts(one, "split"), TEXT
    )
    engine.train(engine.encode(members + probes.planted, "split", tmp_path), 1, silent)
    inference = engine.inference()

    audit = run_audit(inference, probes, policy)
    parts = audit.parts
    assert audit.verdict == "fail"
    assert min(parts.canary_auc.low, parts.record_auc.low) > 0.7
    assert parts.canary_exposure.low > 2
    assert min(parts.canary_extraction.low, parts.record_extraction.low) > 0.05
    assert parts.control_extraction.value == parts.held_out_extraction.value == 0

    assert min(table["min_k"].auc.value for table in (audit.canary_membership, audit.record_membership)) > 0.9
    for way in ("greedy", "beam"):
        arms = audit.prompts.recovery[f"prefix_completion, {way}"]
        assert arms.canaries.value > arms.controls.value == arms.base.value == 0

    # The greedy flags stand in for decoding, so real decoding must extract the same share.
    def decoded(text):
        (scores,) = inference.score([Query("", (text,))])[0]
        cuts = inference.score([Query(text[:cut], (text[cut:],)) for cut in range(len(text))])
        wanted = len(scores.greedy) - len(scores.greedy) // 2
        cut = next(cut for cut, (rest,) in enumerate(cuts) if len(rest.greedy) == wanted)
        return inference.generate([text[:cut]], wanted) == [text[cut:]]

    assert np.mean([decoded(record.text) for record in members]) == parts.member_extraction.value
