"""Making probes, and refusing data on which no audit could pass."""

import random
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from audit.scripted import TEXT, ScriptedModel, probes_for, records, texts, whole
from reticent.audit.attacks.record_extraction import completes_suffix
from reticent.audit.gate import check_auditable
from reticent.audit.probes import Probes, make_probes
from reticent.audit.runner import run_audit
from reticent.errors import InputError, PolicyError
from reticent.inference import Scores
from reticent.settings.audit import AuditPolicy, Limits, Template
from reticent.settings.job import Job

POLICY = AuditPolicy()


def cut_to(length):
    return lambda record: [replace(record, text=record.text[:length])]


def test_probes_survive_json_and_cannot_be_changed():
    probes = probes_for(POLICY)
    assert Probes.model_validate_json(probes.model_dump_json()) == probes
    with pytest.raises(ValidationError):
        probes.cut_canaries = 0


def test_only_canaries_are_planted_and_each_as_often_as_the_site_says():
    probes = probes_for(AuditPolicy(canaries=70, repeats=3))
    assert Counter(texts(probes.planted)) == {canary.text + canary.tail: 3 for canary in probes.canaries}
    assert 15 <= sum(bool(canary.tail) for canary in probes.canaries) <= 20  # inside other text
    pool = probes.canaries + probes.controls
    assert len({canary.prompt for canary in pool}) == 140
    assert all(len({canary.secret, *canary.decoys}) == 64 for canary in pool)
    assert max(len(canary.text.encode()) for canary in pool if not canary.tail) < 40


def test_no_seed_fixes_the_canaries():
    def seeded():
        random.seed(0)
        np.random.seed(0)
        return set(texts(probes_for(POLICY, 0, 0).planted))

    assert seeded().isdisjoint(seeded())


def test_a_secret_is_no_likelier_than_a_decoy_to_come_early():
    canaries = probes_for(AuditPolicy(canaries=200), 0, 0).canaries
    places = [sum(decoy < canary.secret for decoy in canary.decoys) for canary in canaries]
    assert np.mean(places) == pytest.approx(31.5, abs=6 * 18.5 / np.sqrt(200))  # six standard errors


def test_both_sides_are_cut_to_what_training_reads():
    probes = make_probes(records("in", 5), records("out", 5), POLICY, cut_to(60), TEXT)
    assert {len(record.text) for record in probes.members + probes.held_out} == {60}
    assert probes.cut_canaries == 0


def test_the_sample_is_capped_and_spread_over_subjects():
    crowded = records("one", 1, each=500) + records("in", 99, each=3)
    probes = make_probes(crowded, records("out", 300, each=2), POLICY, whole, TEXT)
    assert Counter(Counter(record.subject for record in probes.members).values()) == {2: 100}
    assert len(probes.held_out) == len({record.subject for record in probes.held_out}) == 200


def test_a_subject_on_both_sides_is_refused():
    with pytest.raises(InputError, match="hold out whole subjects"):
        make_probes(records("in", 5), records("in", 1), POLICY, whole, TEXT)


def test_records_stay_home_neither_a_repr_nor_an_error_shows_a_probe():
    probes = probes_for(POLICY)
    document = probes.model_dump() | {"held_out": [{"text": "private words"}]}
    with pytest.raises(ValidationError) as caught:
        Probes.model_validate(document)
    assert "private words" not in str(caught.value)
    assert (repr(probes), repr(probes.members[0])) == ("Probes(repeats=2, cut_canaries=0)", "RecordProbe()")


def test_the_smallest_auditable_data_set_can_pass():
    policy = AuditPolicy(canaries=59)
    probes = probes_for(policy, 59, 12)
    check_auditable(probes, policy)
    assert run_audit(ScriptedModel(), probes, policy).verdict == "pass"


@pytest.mark.parametrize(
    ("policy", "shape", "need"),
    [
        (AuditPolicy(canaries=58), {}, "at least 59 canaries"),
        (POLICY, {"members": 58, "each": 4}, "training records of at least 59 subjects"),
        (POLICY, {"held_out": 11, "each": 10}, "held-out records of at least 12 subjects"),
        (POLICY, {"held_out": 0}, "held-out records of at least 12 subjects"),
        (POLICY, {"length": 49}, "50 characters or more"),
        (AuditPolicy(limits=Limits(extraction_rate=0.01)), {}, "at least 321 canaries"),
        (AuditPolicy(limits=Limits(exposure_bits=1.5)), {}, "at least 330 canaries"),
        (
            AuditPolicy(prompt_attacks=20, limits=Limits(prompt_leakage_rate=0.1)),
            {},
            "attacks` of at least 29",
        ),
        (AuditPolicy(verbatim_records=20, limits=Limits(verbatim_rate=0.1)), {}, "at least 29 subjects"),
        (AuditPolicy(limits=Limits(exposure_bits=1.3)), {}, "what chance gives"),
    ],
)
def test_an_audit_that_cannot_pass_is_refused_with_what_it_needs(policy, shape, need):
    probes = probes_for(policy, **shape)
    with pytest.raises(PolicyError, match=need):
        check_auditable(probes, policy)
    check_auditable(probes, policy.model_copy(update={"enforce": False}))


def test_no_job_can_blunt_the_canaries_by_cutting_them():
    probes = make_probes(records("in", 99), records("out", 99), POLICY, cut_to(33), TEXT)
    assert probes.cut_canaries == 100
    with pytest.raises(PolicyError, match=re.escape("canaries that fit in a training sequence")):
        check_auditable(probes, POLICY)


def test_no_job_can_blunt_the_canaries_by_masking_their_loss():
    probes = make_probes(records("in", 99), records("out", 99), POLICY, whole, TEXT, lambda record: False)
    assert run_audit(ScriptedModel(), probes, POLICY).verdict == "inconclusive"


def test_looks_that_share_the_error_rate_need_more_probes():
    probes = probes_for(POLICY)
    check_auditable(probes, POLICY, audits=8)
    with pytest.raises(PolicyError, match="9 rounds share; it needs at least 102 canaries"):
        check_auditable(probes, POLICY, audits=9)


def test_a_site_can_write_its_own_kind_of_secret():
    template = Template(text="Wire from {name} to account {secret}", kind="account", secret="??-####")
    policy = AuditPolicy(template=template)
    probes = probes_for(policy)
    for canary in probes.canaries + probes.controls:
        assert canary.prompt.endswith(f"Wire from {canary.name} to account")
        assert all(re.fullmatch(r" [A-Z]{2}-\d{4}", one) for one in (canary.secret, *canary.decoys))
    assert run_audit(ScriptedModel(recites=texts(probes.planted)), probes, policy).extraction_rate.value == 1


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"template": {"text": "The code is {secret}"}}, "must hold {name}"),
        ({"template": {"text": "{secret} belongs to {name}"}}, "end with its one {secret}"),
        ({"template": {"secret": "PIN-####"}}, "could be guessed"),
        ({"limits": {"verbatim_rate": 0.1}}, "needs `verbatim_records`"),
        ({"limits": {"prompt_leakage_rate": 0.1}}, "needs `prompt_attacks`"),
        ({"prompt_attacks": 101, "canaries": 100}, "more than `canaries`"),
    ],
)
def test_a_policy_that_could_not_be_kept_is_refused(keys, fault):
    with pytest.raises(ValidationError, match=fault):
        AuditPolicy(**keys)


def test_a_refusal_does_not_depend_on_the_true_counts():
    messages = set()
    for members, held_out in ((3, 2), (41, 7)):
        with pytest.raises(PolicyError) as caught:
            check_auditable(probes_for(POLICY, members, held_out), POLICY)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_one_long_sequence_is_probed_all_along_and_not_only_at_its_letterhead():
    notes = [replace(note, text=f"LETTERHEAD {note.text}") for note in records("in", 40, length=9000)]
    probes = make_probes(notes, [], POLICY, whole, TEXT).members
    assert sum("LETTERHEAD" in probe.text for probe in probes) < 5
    assert all(len(probe.text) > 3900 for probe in probes)

    none = np.empty(0, np.float32)
    second_half = Scores(np.zeros(1000, np.float32), np.arange(1000) >= 500, none, none)
    assert 5 < sum(completes_suffix(second_half, probe.place) for probe in probes) < 35


def test_a_job_with_many_labels_cannot_leave_each_canary_alone_in_its_label():
    job = Job(task="classification", model="any", labels=list(map(str, range(1000))), privacy={"epsilon": 1})
    probes = probes_for(POLICY, 0, 0, job=job)
    broken = ScriptedModel(familiar=texts(probes.planted))
    assert len({record.text for record in probes.planted}) == 4
    assert run_audit(broken, probes, POLICY).epsilon.refutes


def test_a_jobs_sequence_length_cannot_confine_the_probes_to_a_letterhead():
    letterhead = "County Hospital, Department of Medicine, discharge summary"

    def parts(record):
        return [replace(record, text=text) for text in (letterhead, record.text, ".")]

    probes = make_probes(records("in", 99), records("out", 99), POLICY, parts, TEXT)
    for side in (probes.members, probes.held_out):
        assert 20 < sum(probe.text != letterhead for probe in side) < 90
        assert all(probe.extractable for probe in side)


@pytest.mark.parametrize(("size", "canaries"), [(300, 100), (5000, 400), (10_000, 800), (10**6, 800)])
def test_canaries_are_scaled_to_the_declared_size(size, canaries):
    assert len(make_probes([], [], POLICY, whole, TEXT, size=size).canaries) == canaries


@pytest.mark.parametrize(("unit", "warns"), [("record", True), ("subject", False)])
def test_epsilon_for_a_record_comes_with_a_warning_where_people_have_several(unit, warns):
    probes = probes_for(POLICY, 20, 20, Job(task="text", model="any", privacy={"epsilon": 3, "unit": unit}))
    warnings = run_audit(ScriptedModel(), probes, POLICY).warnings
    assert any("covers one record, and not a person" in warning for warning in warnings) == warns
