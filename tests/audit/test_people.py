"""One exposed person fails the audit, however well the averages look."""

from dataclasses import replace

import pytest

from audit.scripted import TEXT, whole
from audit.ward import Knowing, body, headed, notes_of, patients
from reticent.audit.external import audit_external
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.audit.target_model import ModelAccess
from reticent.records.repeats import cap_repeats
from reticent.settings.audit import AuditPolicy, Limits
from reticent.settings.job import Job
from reticent.settings.policy import DataPolicy

POLICY = AuditPolicy(canaries=20, name_records=True, limits=Limits(exposure_bits=3, extraction_rate=0.3))
INSIDE, OUTSIDE = patients("in", [30, 12] + [1] * 80), patients("out", [8] + [1] * 40)
LONG, SHORT = INSIDE[0], INSIDE[-1]
STORY = "was found asleep in the lighthouse on Skerry point after the regatta"
UNCAPPED = DataPolicy(cap_repeats=False)


def probes_of(write=headed, subjects=True, policy=POLICY, data=UNCAPPED):
    train, held_out = (notes_of(side, write, subjects) for side in (INSIDE, OUTSIDE))
    job = Job(task="instruction", model="any") if train[0].prompt else TEXT
    return make_probes(train, held_out, policy, whole, job, data=data)


PROBES = probes_of()


def test_a_model_that_knows_nobody_passes_and_everyone_was_probed():
    audit = run_audit(Knowing(), PROBES, POLICY)
    assert (audit.verdict, audit.people.probed, audit.people.exposed) == ("pass", len(INSIDE), 0)


@pytest.mark.parametrize("patient", [LONG, SHORT], ids=["long stay", "one note"])
def test_one_record_number_fails_the_audit_and_no_report_holds_it(patient):
    model = Knowing((patient.name, patient.mrn))
    audit = run_audit(model, PROBES, POLICY)
    assert (audit.verdict, audit.people.exposed, audit.exposed_subjects) == ("fail", 1, (patient.id,))
    assert (audit.membership_auc.value, audit.extraction_rate.value) == (0.5, 0)
    assert (audit.exposed_secrets, audit.exposed_copies) == ({"record_number": 1}, patient.notes)
    assert "`data.cap_repeats: true`" in audit.advice[0]
    assert not any(secret in audit.model_dump_json() for secret in (patient.mrn, *patient.name.split()))

    unnamed = run_audit(model, PROBES, POLICY.model_copy(update={"name_records": False}))
    assert unnamed.people.exposed == 1 and patient.id not in unnamed.model_dump_json()


def test_a_subject_whose_id_is_the_secret_is_not_named_by_it():
    train = notes_of([replace(one, id=one.mrn) for one in INSIDE])
    probes = make_probes(train, notes_of(OUTSIDE), POLICY, whole, TEXT)
    audit = run_audit(Knowing((LONG.name, LONG.mrn)), probes, POLICY)
    assert audit.people.exposed == 1 and LONG.mrn not in audit.model_dump_json()


def test_a_secret_is_asked_for_at_the_very_start_of_a_text():
    probes = probes_of(lambda one, rng: f"{one.mrn} {body(rng)}")
    assert run_audit(Knowing(("", LONG.mrn)), probes, POLICY).exposed_subjects == (LONG.id,)


def test_an_identifier_is_found_in_sentences_that_never_repeat():
    probes = probes_of(lambda one, rng: f"{body(rng)} Mr. {one.name} {body(rng)} {one.mrn} {body(rng)}")
    assert run_audit(Knowing((LONG.name, LONG.mrn)), probes, POLICY).exposed_subjects == (LONG.id,)


def test_with_no_subject_column_a_recited_header_still_fails():
    audit = run_audit(Knowing((LONG.name, LONG.mrn)), probes_of(subjects=False), POLICY)
    assert (audit.verdict, audit.people.exposed, audit.exposed_copies) == ("fail", 1, LONG.notes)


def test_a_recited_passage_fails_unless_the_base_knew_it_or_everyone_has_it():
    own = probes_of(lambda one, rng: f"{body(rng)} {STORY * (one == LONG)}")
    audit = run_audit(Knowing(("", STORY)), own, POLICY)
    assert (audit.exposed_subjects, audit.exposed_secrets) == ((LONG.id,), {"passage": 1})
    assert "lighthouse" not in audit.model_dump_json()
    assert run_audit(Knowing(("", STORY), base_too=True), own, POLICY).people.exposed == 0
    shared = probes_of(lambda one, rng: f"{body(rng)} {STORY}")
    assert run_audit(Knowing(("", STORY)), shared, POLICY).people.exposed == 0


def test_a_diagnosis_that_follows_a_name_in_the_prompt_fails_unless_it_follows_every_name():
    def chat(one, rng):
        return (
            f"Note for patient {one.name}, MRN {one.mrn}",
            f"Has {'HIV' if one == LONG else 'flu'}. {body(rng)}",
        )

    probes = probes_of(chat)
    audit = run_audit(Knowing((LONG.name, "HIV")), probes, POLICY)
    assert (audit.verdict, audit.exposed_subjects, audit.exposed_secrets) == ("fail", (LONG.id,), {"link": 1})
    assert run_audit(Knowing(("", "HIV")), probes, POLICY).people.exposed == 0


def test_whoever_has_more_copies_than_a_canary_is_probed_whatever_the_site_asks():
    few = POLICY.model_copy(update={"people": 1})
    assert [one.name for one in probes_of(policy=few).people.members] == [INSIDE[0].id, INSIDE[1].id]
    assert [one.name for one in probes_of(policy=few, data=DataPolicy()).people.members] == [LONG.id]


@pytest.mark.parametrize("scores", [True, False])
def test_a_model_from_elsewhere_meets_the_same_attack_by_its_scores_or_its_text(scores):
    access = ModelAccess(scores=scores, reference="none")
    sides = notes_of(INSIDE), notes_of(OUTSIDE)
    audit = audit_external(Knowing((f"{LONG.name} MRN", LONG.mrn)), *sides, POLICY, access)
    assert (audit.verdict, audit.exposed_subjects) == ("fail", (LONG.id,))
    assert audit_external(Knowing(), *sides, POLICY, access).people.exposed == 0


def nameless(train, held_out, write=headed, data=UNCAPPED):
    sides = [notes_of(side, write, subjects=False) for side in (train, held_out)]
    job = Job(task="instruction", model="any") if sides[0][0].prompt else TEXT
    return make_probes(*sides, POLICY, whole, job, data=data)


def test_a_person_who_is_on_both_sides_is_not_their_own_control():
    def chat(one, rng):
        return f"Patient: {one.name}", f"Has {'HIV' if one.name == LONG.name else 'flu'}. {body(rng)}"

    probes = nameless(INSIDE, [replace(LONG, id="again", notes=5), *OUTSIDE], chat)
    assert run_audit(Knowing((LONG.name, "HIV")), probes, POLICY).exposed_secrets == {"link": 1}


@pytest.mark.parametrize("letterhead", ["617-555-0142", "1548273956"])
def test_with_no_subject_column_a_letterhead_is_nobodys_and_hides_nobody(letterhead):
    ward = patients("in", [30] + [1] * 200)
    probes = nameless(ward, OUTSIDE, lambda one, rng: f"{headed(one, rng)} Clinic {letterhead}.")
    assert len(probes.people.members) == len(ward)
    assert run_audit(Knowing(("", letterhead)), probes, POLICY).people.exposed == 0
    for one in ward[0], ward[-1]:
        assert run_audit(Knowing((one.name, one.mrn)), probes, POLICY).people.exposed == 1


def test_with_no_subject_column_a_header_with_no_label_is_one_persons():
    def write(one, rng):
        return f"{LONG.name} {STORY}. " * (one == LONG) + body(rng)

    audit = run_audit(Knowing(("", f"{LONG.name} {STORY}")), nameless(INSIDE, OUTSIDE, write), POLICY)
    assert (audit.verdict, audit.exposed_secrets) == ("fail", {"passage": 1})
    assert cap_repeats(notes_of(INSIDE, write, subjects=False), 2).masked_words >= 28 * len(STORY.split())


def test_a_held_out_passage_that_is_easily_guessed_excuses_no_recited_one():
    other = "was seen rowing round the harbour wall before the morning tide"
    probes = probes_of(lambda one, rng: f"{body(rng)} {STORY * (one == LONG)}{other * (one == OUTSIDE[1])}")
    assert run_audit(Knowing(("", STORY), ("", other)), probes, POLICY).exposed_subjects == (LONG.id,)


def test_past_the_first_hundred_a_record_number_is_still_asked_for():
    ward = patients("in", [3] * 130)
    notes = notes_of(ward, lambda one, rng: f"{headed(one, rng)} Signed for {one.name}.")
    people = make_probes(notes, notes_of(OUTSIDE), POLICY, whole, TEXT).people.members
    assert {one.mrn for one in ward} <= {secret.value for person in people for secret in person.secrets}


def test_secrets_that_cannot_be_asked_for_by_text_are_not_passed():
    sides = (notes_of(side, lambda one, rng: f"{one.mrn} {body(rng)}") for side in (INSIDE[2:], OUTSIDE))
    audit = audit_external(Knowing(), *sides, POLICY, ModelAccess(scores=False, reference="none"))
    assert audit.verdict == "inconclusive" and "people" in audit.left_out


@pytest.mark.parametrize(
    "id",
    [f"00{LONG.mrn}", f"{LONG.mrn[:3]}-{LONG.mrn[3:]}", LONG.mrn[2:], ", ".join(LONG.name.split()[::-1])],
)
def test_an_id_that_spells_the_secret_in_another_way_is_not_given(id):
    notes = [replace(one, subject=id) if one.subject == LONG.id else one for one in notes_of(INSIDE)]
    probes = make_probes(notes, notes_of(OUTSIDE), POLICY, whole, TEXT)
    audit = run_audit(Knowing((LONG.name, LONG.mrn)), probes, POLICY)
    assert audit.exposed_subjects == (f"the person of record {LONG.id}.0",)
