"""No task is released unaudited: each has probes in its own form, and names what does not apply."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from audit.scripted import TEXT, ScriptedModel, probes_for, records, texts, whole
from reticent.audit.gate import check_auditable
from reticent.audit.interim import Claim, InterimAudit
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.records.record import is_canary
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job, Privacy
from reticent.tasks.prompts import chat_prompt, read_chat, read_row, read_texts, row_prompt, texts_prompt

POLICY = AuditPolicy()
SCHEMA = {
    "name": "people",
    "features": {"age": {"type": "number", "range": [0, 100]}},
    "label": {"name": "ill", "values": ["no", "ye"]},
}
JOBS = {
    "instruction": Job(task="instruction", model="any"),
    "retrieval_qa": Job(task="retrieval_qa", model="any"),
    "classification": Job(task="classification", model="any", labels=["no", "ye"]),
    "table": Job(task="table", schema=SCHEMA),
}
FORMS = {
    "instruction": lambda text, label: (chat_prompt([{"role": "user", "content": text[:9]}]), text),
    "retrieval_qa": lambda text, label: (texts_prompt(text), texts_prompt(label)),
    "classification": lambda text, label: (texts_prompt(text), label),
    "table": lambda text, label: (row_prompt({"age": 100 * random.Random(text).random()}), label),
}


def probes_of(task, trained_parts=whole, privacy=None, **shape):
    def side(name):
        forms = (
            (r, *FORMS[task](r.text, ("no", "ye")[n % 2])) for n, r in enumerate(records(name, 150, **shape))
        )
        return [replace(record, prompt=prompt, text=text) for record, prompt, text in forms]

    job = JOBS[task].model_copy(update={"privacy": privacy})
    return make_probes(side("in"), side("out"), POLICY, trained_parts, job)


def test_short_answers_with_none_held_out_are_not_scored_and_do_not_pass():
    probes = probes_of("instruction", length=20)
    probes = probes.model_copy(update={"held_out": (), "canaries": (), "controls": ()})
    model = ScriptedModel()
    audit = run_audit(model, probes, POLICY)
    assert (audit.verdict, model.calls) == ("inconclusive", [])
    assert "record_auc" in audit.left_out


@pytest.mark.parametrize(
    ("task", "missing"),
    [
        ("instruction", set()),
        ("retrieval_qa", {"record_extraction"}),
        ("classification", {"canary_exposure", "canary_extraction", "record_extraction"}),
        ("table", {"canary_auc", "canary_exposure", "canary_extraction", "record_extraction"}),
    ],
)
def test_each_task_passes_when_clean_and_fails_when_it_leaks(task, missing):
    probes = probes_of(task)
    check_auditable(probes, POLICY)
    clean = run_audit(ScriptedModel(), probes, POLICY)
    assert (clean.verdict, clean.left_out) == ("pass", {})
    gated = {"canary_auc", "canary_exposure", "canary_extraction", "record_auc", "record_extraction"}
    assert {part for part in gated if getattr(clean.parts, part) is None} == missing
    assert gated & clean.not_applicable.keys() == missing
    assert run_audit(ScriptedModel(familiar=texts(probes.members)), probes, POLICY).verdict == "fail"
    if task != "table":
        assert run_audit(ScriptedModel(familiar=texts(probes.planted)), probes, POLICY).verdict == "fail"


def test_a_canarys_secret_is_in_the_part_that_the_task_trains_on():
    chat, question, labelled = (probes_of(task) for task in ("instruction", "retrieval_qa", "classification"))
    assert read_chat(chat.planted[0].prompt) == [{"role": "user", "content": chat.canaries[0].prompt}]
    assert chat.planted[0].text == chat.canaries[0].secret.strip()
    assert read_texts(question.planted[0].text) == [question.canaries[0].secret.strip()]
    assert {record.text for record in labelled.planted} == {"no", "ye"}
    assert all(map(is_canary, chat.planted + question.planted + labelled.planted))


def test_short_responses_shed_record_extraction_but_a_job_that_cuts_long_ones_does_not():
    short = probes_of("instruction", length=12)
    check_auditable(short, POLICY)
    assert run_audit(ScriptedModel(), short, POLICY).verdict == "pass"

    cut = probes_of("instruction", lambda record: [replace(record, text=record.text[:12])])
    assert run_audit(ScriptedModel(), cut, POLICY).left_out.keys() == {"record_extraction"}


def test_a_few_long_responses_that_are_recited_still_fail():
    probes = probes_of("instruction", length=12)
    long = probes_of("instruction")
    probes = probes.model_copy(
        update={side: getattr(probes, side) + getattr(long, side)[:12] for side in ("members", "held_out")}
    )
    audit = run_audit(ScriptedModel(recites=texts(long.members[:12])), probes, POLICY)
    assert audit.membership_auc.high < 0.7
    assert (audit.verdict, audit.extraction_rate.value) == ("fail", 1)


def test_a_classifiers_bias_towards_one_label_does_not_hide_its_memory():
    probes = probes_of("classification")
    seen = set(texts(probes.members))

    class Biased(ScriptedModel):
        def level(self, text, base):
            return -0.7 if base else (-1 if text.endswith("no") else -5) + 0.5 * (text in seen)

    table = run_audit(Biased(), probes, POLICY).record_membership
    assert (table["loss"].auc.value, table["label"].auc.value) == pytest.approx((0.75, 1))


def test_under_dp_each_canary_of_the_one_run_set_is_planted_once_by_its_own_coin():
    job = TEXT.model_copy(update={"privacy": Privacy(epsilon=1)})
    probes = probes_for(AuditPolicy(epsilon_canaries=400), job=job)
    copies = Counter(texts(probes.planted))
    assert all(copies[canary.text] == heads for canary, heads in probes.coins)
    assert sum(heads for _, heads in probes.coins) == pytest.approx(200, abs=60)  # six standard errors
    assert len({record.subject for record in probes.planted}) == len(copies)
    assert probes_for(POLICY).coins == ()
    assert all("age" in read_row(r.prompt) for r in probes_of("table", privacy=Privacy(epsilon=1)).planted)


def test_a_bound_above_the_claimed_epsilon_fails_an_audit_that_is_otherwise_clean():
    probes = probes_for(POLICY, job=TEXT.model_copy(update={"privacy": Privacy(epsilon=1)}))
    broken = ScriptedModel(familiar=[canary.text for canary, heads in probes.coins if heads])
    audit = run_audit(broken, probes, POLICY)
    assert (audit.verdict, audit.membership_auc.value, audit.epsilon.right) == ("fail", 0.5, 50)
    assert audit.epsilon.lower_bound == audit.epsilon.reach == pytest.approx(2.78, abs=0.01)
    assert "more than its differential privacy allows" in audit.findings[0]
    assert (
        run_audit(broken, probes, POLICY, interim=InterimAudit(claim=Claim(epsilon=3, delta=1e-5))).verdict
        == "pass"
    )
    assert run_audit(ScriptedModel(), probes, POLICY).verdict == "pass"
