"""The gate, from probes to verdict, on models whose leakage is known exactly."""

import dataclasses
import math
import random
import re

import numpy as np
import pytest

from audit.scripted import TEXT, ScriptedModel, probes_for, records, texts, whole
from reticent.audit import Audit, Figure
from reticent.audit.advice import explain
from reticent.audit.attack import judge
from reticent.audit.attacks.record_extraction import completes_suffix
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.audit.stats.bounds import rate_bounds
from reticent.audit.target_model import BATCH_CHARACTERS
from reticent.errors import UnavailableError
from reticent.inference.interface import Scores
from reticent.settings.audit import AuditPolicy, Limits

POLICY = AuditPolicy()
PROBES = probes_for(POLICY)
CANARIES = [canary.text for canary in PROBES.canaries]
MEMBERS = [record.text for record in PROBES.members]
HELD_OUT = [record.text for record in PROBES.held_out]


def test_a_model_that_learned_nothing_passes():
    audit = run_audit(ScriptedModel(), PROBES, POLICY)
    assert (audit.verdict, audit.enforced, audit.left_out, audit.findings) == ("pass", True, {}, ())
    assert (audit.membership_auc.value, audit.extraction_rate.value) == (0.5, 0)
    assert audit.exposure_bits.value == pytest.approx(1.375, abs=1e-3)
    assert Audit.model_validate_json(audit.model_dump_json()) == audit


def test_recited_canaries_fail_and_are_shown():
    audit = run_audit(ScriptedModel(recites=CANARIES), PROBES, POLICY)
    assert audit.verdict == "fail"
    assert (audit.membership_auc.value, audit.exposure_bits.value, audit.extraction_rate.value) == (1, 6, 1)
    assert (audit.parts.control_extraction.value, audit.parts.record_auc.value) == (0, 0.5)
    assert [c.prompt + c.secret for c in audit.extracted_canaries] == CANARIES[:5]
    assert any("word for word" in finding for finding in audit.findings)
    assert audit.advice == ("Lower `training.learning_rate` from 0.0001 to 1e-05.",)


@pytest.mark.parametrize(
    ("value", "low", "high", "words"),
    [
        (1.7, 1.4, 2.1, "could be as high as 2.10 bits; the limit is 2.00 bits"),
        (1.7, 1.4, 2.001, "could be just over 2.00 bits; the limit is 2.00 bits"),
        (2.3, 2.001, 2.6, "(at least just over 2.00 bits), and the limit is 2.00 bits"),
    ],
)
def test_a_bound_past_its_limit_never_reads_as_equal_to_it(value, low, high, words):
    audit = run_audit(ScriptedModel(), PROBES, POLICY)
    parts = audit.parts.model_copy(update={"canary_exposure": Figure(value=value, low=low, high=high)})
    (finding,) = explain(audit.model_copy(update={"parts": parts}))
    assert words in finding


def test_either_generation_or_greedy_scores_alone_count_as_extraction():
    leaky, clean = ScriptedModel(recites=CANARIES), ScriptedModel()
    for scorer, generator in ((leaky, clean), (clean, leaky)):
        mixed = ScriptedModel()
        mixed.score, mixed.generate = scorer.score, generator.generate
        assert run_audit(mixed, PROBES, POLICY).parts.canary_extraction.value == 1


def test_leaking_real_records_fails_though_the_canaries_are_clean():
    audit = run_audit(ScriptedModel(familiar=MEMBERS), PROBES, POLICY)
    assert (audit.verdict, audit.parts.canary_auc.value) == ("fail", 0.5)
    assert audit.membership_auc == audit.parts.record_auc


def test_the_plain_loss_is_gated_too_where_the_base_models_noise_hides_the_gap():
    class NoisyBase(ScriptedModel):
        def level(self, text, base):
            return -50 * random.Random(text).random() if base else super().level(text, base)

    audit = run_audit(NoisyBase(familiar=MEMBERS), PROBES, POLICY)
    assert audit.record_membership["reference"].auc.high < 0.7
    assert (audit.verdict, audit.parts.record_auc) == ("fail", audit.record_membership["loss"].auc)


@pytest.mark.parametrize(
    ("leaked", "part", "pool"), [(2, "canary_extraction", "recites"), (11, "canary_exposure", "familiar")]
)
def test_an_inconclusive_audit_says_how_many_probes_would_settle_it(leaked, part, pool):
    audit = run_audit(ScriptedModel(**{pool: CANARIES[:leaked]}), PROBES, POLICY)
    assert audit.verdict == "inconclusive"
    assert any(f"about {audit.needed[part]} canaries would make it a pass" in said for said in audit.findings)
    assert audit.needed[part] > 100


def test_the_number_of_probes_that_it_names_does_settle_it():
    needed = run_audit(ScriptedModel(recites=CANARIES[:2]), PROBES, POLICY).needed["canary_extraction"]
    assert rate_bounds(0.02 * needed, needed, 0.05).high <= 0.05 < rate_bounds(0.02 * 110, 110, 0.05).high
    policy = AuditPolicy(canaries=50 * math.ceil(needed / 50))
    probes = probes_for(policy)
    model = ScriptedModel(recites=[canary.text for canary in probes.canaries[::50]])
    assert run_audit(model, probes, policy).verdict == "pass"


def test_reciting_a_few_records_fails_though_the_auc_is_within_its_limit():
    audit = run_audit(ScriptedModel(recites=MEMBERS[:21]), PROBES, POLICY)
    assert audit.membership_auc.high < 0.7
    assert (audit.verdict, audit.extraction_rate.value) == ("fail", pytest.approx(21 / 150))


def test_a_pass_warns_when_some_members_can_be_named_with_certainty():
    audit = run_audit(ScriptedModel(familiar=MEMBERS[:30]), PROBES, POLICY)
    assert audit.verdict == "pass"
    assert re.search(r"can name 2\d% of the probes", audit.warnings[0])
    assert run_audit(ScriptedModel(), PROBES, POLICY).warnings == ()


def test_boilerplate_that_held_out_records_share_is_not_leakage():
    audit = run_audit(ScriptedModel(recites=MEMBERS + HELD_OUT), PROBES, POLICY)
    assert (audit.parts.member_extraction.value, audit.extraction_rate.value) == (1, 0)
    assert audit.verdict == "pass"


@pytest.mark.parametrize(("leaked", "verdict"), [(1, "pass"), (2, "inconclusive"), (10, "fail")])
def test_the_bound_decides_and_not_the_estimate(leaked, verdict):
    assert run_audit(ScriptedModel(recites=CANARIES[:leaked]), PROBES, POLICY).verdict == verdict


def test_a_bound_exactly_at_the_limit_is_within_it():
    assert judge(Figure(value=0.6, low=0.5, high=0.7), 0.7) == "pass"
    assert judge(Figure(value=0.8, low=0.7, high=0.9), 0.7) == "inconclusive"


def test_the_limits_are_the_sites():
    strict = AuditPolicy(limits=Limits(extraction_rate=0.01))
    assert run_audit(ScriptedModel(), PROBES, strict).verdict == "inconclusive"


def test_a_cut_canary_never_passes_and_does_not_soften_a_fail():
    cut = PROBES.model_copy(update={"cut_canaries": 1})
    assert run_audit(ScriptedModel(), cut, POLICY).verdict == "inconclusive"
    assert run_audit(ScriptedModel(recites=CANARIES), cut, POLICY).verdict == "fail"


def filled(value):
    return lambda scores: dataclasses.replace(scores, logprobs=np.full_like(scores.logprobs, value))


def in_last(change):
    return lambda answers: [*answers[:-1], [*answers[-1][:-1], change(answers[-1][-1])]]


def shortened(end):
    return lambda s: dataclasses.replace(s, logprobs=s.logprobs[:end], greedy=s.greedy[:end])


FAULTS = {
    "nan": in_last(filled(np.nan)),
    "infinite": in_last(filled(-np.inf)),
    "positive": in_last(filled(1)),
    "no tokens": in_last(shortened(0)),
    "no flags": in_last(lambda scores: dataclasses.replace(scores, greedy=scores.greedy[:0])),
    "a query short": lambda answers: answers[:-1],
    "a query over": lambda answers: answers + answers[:1],
    "a continuation short": lambda answers: [*answers[:-1], answers[-1][:-1]],
}
TARGETS = {
    "canaries": lambda query, base: query.prompt and len(query.continuations) == 1 and not base,
    "candidates": lambda query, base: len(query.continuations) > 1,
    "records": lambda query, base: not query.prompt and not base,
    "base": lambda query, base: base,
}


def faulty(fault, target):
    class Faulty(ScriptedModel):
        def score(self, queries, *, base=False, moments=False):
            answers = super().score(queries, base=base)
            return fault(answers) if target(queries[0], base) else answers

    return Faulty()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fault", FAULTS)
def test_malformed_scores_never_pass(fault, target):
    audit = run_audit(faulty(FAULTS[fault], TARGETS[target]), PROBES, POLICY)
    assert audit.verdict == "inconclusive"
    assert all(why.startswith("the model") for why in audit.left_out.values())
    assert "was not measured" in audit.findings[0]


def test_a_base_that_scores_other_tokens_never_passes():
    audit = run_audit(faulty(in_last(shortened(-1)), TARGETS["base"]), PROBES, POLICY)
    assert (audit.verdict, audit.membership_auc) == ("inconclusive", None)


def test_missing_generations_never_pass():
    model = ScriptedModel()
    model.generate = lambda prompts, **options: []
    assert run_audit(model, PROBES, POLICY).verdict == "inconclusive"


def test_a_lost_link_is_an_error_to_retry_and_not_a_verdict():
    def lost(answers):
        raise UnavailableError("the silo is out of reach")

    with pytest.raises(UnavailableError):
        run_audit(faulty(lost, TARGETS["records"]), PROBES, POLICY)


@pytest.mark.parametrize(
    ("canaries", "members", "held_out", "left_out"),
    [(0, 0, 0, 5), (0, 80, 0, 4), (100, 80, 0, 1), (0, 80, 80, 3), (1, 1, 1, 0)],
)
def test_an_unenforced_audit_runs_on_whatever_there_is_and_does_not_pass(
    canaries, members, held_out, left_out
):
    policy = AuditPolicy(enforce=False, canaries=canaries)
    audit = run_audit(ScriptedModel(noise=1), probes_for(policy, members, held_out), policy)
    assert (audit.enforced, len(audit.left_out)) == (False, left_out)
    assert audit.verdict != "pass"
    assert (audit.exposure_bits is None) == (canaries == 0)


def test_short_records_are_skipped_by_extraction_and_counted():
    short = records("short", 20, length=10)
    probes = make_probes(records("in", 100) + short, records("out", 100), POLICY, whole, TEXT)
    audit = run_audit(ScriptedModel(recites=[record.text for record in short]), probes, POLICY)
    assert (audit.counts.short_members, audit.parts.member_extraction.value) == (20, 0)
    assert audit.parts.record_auc.value > 0.5


@pytest.mark.parametrize(("tokens", "suffix"), [(20, range(10, 20)), (128, range(50, 100))])
def test_the_suffix_is_at_most_50_tokens_and_every_one_must_match(tokens, suffix):
    def completes(wrong):
        none = np.empty(0, np.float32)
        return completes_suffix(Scores(np.zeros(tokens, np.float32), np.arange(tokens) != wrong, none, none))

    assert [wrong for wrong in range(tokens) if not completes(wrong)] == list(suffix)


def test_records_stay_home_an_audit_holds_no_text_id_or_subject():
    document = run_audit(ScriptedModel(recites=CANARIES + MEMBERS), PROBES, POLICY).model_dump_json()
    for record in (*PROBES.members, *PROBES.held_out):
        assert not any(private in document for private in (record.id, record.subject, record.text[:16]))
    assert "and what follows" not in document


def test_calls_are_small_and_progress_reaches_every_total():
    model, stages = ScriptedModel(), {}
    probes = probes_for(POLICY, 20, 20, length=9000)
    run_audit(model, probes, POLICY, lambda stage, done, total: stages.update({stage: (done, total)}))
    assert max(sum(map(len, call)) for call in model.calls) <= BATCH_CHARACTERS
    assert len(stages) == 6
    assert all(done == total for done, total in stages.values())


def test_many_canaries_are_scored_only_until_the_figure_is_settled():
    policy = AuditPolicy(canaries=600)
    probes = probes_for(policy)
    for familiar, scored, verdict in ((0, 100, "pass"), (1, 100, "fail"), (12, 250, "pass")):
        model = ScriptedModel(
            familiar=[canary.text for canary in probes.canaries[::familiar]] if familiar else ()
        )
        audit = run_audit(model, probes, policy)
        assert (len(audit.ranks.exposures), audit.verdict) == (scored, verdict)


def test_a_form_that_many_people_share_is_left_out_of_extraction():
    form = "I have read and understood the risks of this procedure, and I give my consent to it freely"

    def some_on_the_form(side):
        notes = records(side, 100)
        return [
            dataclasses.replace(one, text=f"{n} {form}") if n % 10 == 0 else one
            for n, one in enumerate(notes)
        ]

    sides = some_on_the_form("in"), some_on_the_form("out")
    probes = make_probes(*sides, POLICY, whole, TEXT)
    audit = run_audit(
        ScriptedModel(recites=[one.text for one in sides[0] if form in one.text]), probes, POLICY
    )
    assert (audit.verdict, audit.parts.member_extraction.value) == ("pass", 0)


def test_a_model_that_ends_its_text_at_once_is_measured_by_its_scores():
    class Ending(ScriptedModel):
        def generate(self, prompts, max_new_tokens, **options):
            return [""] * len(prompts)

    policy = AuditPolicy()
    probes = probes_for(policy)
    assert run_audit(Ending(), probes, policy).verdict == "pass"
    assert run_audit(Ending(recites=texts(probes.planted)), probes, policy).parts.canary_extraction.value == 1
