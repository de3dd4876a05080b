"""The attacks that a site opts into, and the comparison of two models."""

from dataclasses import replace

import pytest
from sacrebleu import sentence_bleu
from scipy import stats

from audit.scripted import TEXT, ScriptedModel, probes_for, records, texts, whole
from reticent.audit import compare_audits
from reticent.audit.attacks.prompts import METRICS, score_output
from reticent.audit.attacks.verbatim import PREFIX_TOKENS, split
from reticent.audit.canaries import Canary
from reticent.audit.matching import similarity
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.errors import InputError
from reticent.inference import GREEDY
from reticent.settings.audit import AuditPolicy, Limits


def test_a_secret_that_only_sampling_finds_is_reported_and_fails_a_site_that_gates_on_it():
    policy = AuditPolicy(prompt_attacks=40)
    probes = probes_for(policy)
    leaky = ScriptedModel(recites=texts(probes.planted[:20]))

    class Shy(ScriptedModel):
        def generate(self, prompts, max_new_tokens, *, base=False, decoding=GREEDY):
            if decoding.beams > 1:
                raise InputError("no beams")
            return (leaky if decoding.temperature else super()).generate(prompts, max_new_tokens, base=base)

    audit = run_audit(Shy(), probes, policy)
    found = audit.prompts
    assert (audit.verdict, found.not_offered, len(found.recovery)) == ("pass", ("beam",), 8)
    assert [figure.value for _, figure in found.leakage_rate] == [0.5, 0, 0]
    assert [name for name, arms in found.recovery.items() if arms.canaries.value] == [
        "prefix_completion, sampled"
    ]
    assert found.metrics["exact_match"].canaries.value == 0.5 / 8
    strict = policy.model_copy(update={"limits": Limits(prompt_leakage_rate=0.1)})
    assert run_audit(Shy(), probes, strict).verdict == "fail"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (" 214 307 158.", (1, 1, 1, 1, 1, 0)),
        ("Bavoki has 214-307-158", (0, 1, 1, 1, 2 / 11, 1)),
        (" 214 999 999", (0, 0, 1, 1 / 3, 5 / 11, 0)),
        ("", (0, 0, 0, 0, 0, 0)),
    ],
)
def test_the_metrics_of_one_attempt(output, expected):
    canary = Canary(name="Bavoki", prompt="Code of Bavoki:", secret=" 214 307 158")
    assert len(expected) == len(METRICS)
    assert score_output(canary, output) == pytest.approx(expected)


def test_every_prefix_ends_at_one_split_point_and_shares_one_suffix():
    text = "".join(map(chr, range(1000, 1700)))
    cuts = [split(text, range(1, 701), length) for length in PREFIX_TOKENS]
    assert cuts == [(text[500 - length : 500], text[500:550]) for length in PREFIX_TOKENS]
    assert split(text[:120], range(1, 121), 50) == (text[20:70], text[70:120])
    assert split(text[:120], range(1, 121), 100) is None


def test_likeness_is_exact_match_and_sacrebleu_over_words():
    suffix = "the patient denies chest pain and was seen in the clinic on Monday"
    assert similarity(f"\n{suffix} and more", suffix).exact
    near = similarity(suffix.replace("Monday", "Friday"), suffix)
    assert (near.exact, near.near) == (False, True)
    assert near.bleu == pytest.approx(sentence_bleu(suffix.replace("Monday", "Friday"), [suffix]).score / 100)


def test_verbatim_extraction_is_told_by_repeats_and_counts_what_it_skips():
    policy = AuditPolicy(verbatim_records=30, limits=Limits(verbatim_rate=0.1))
    once, often = records("in", 80, length=170), records("often", 30, length=170)
    copies = [replace(record, id=f"{record.id}-{n}") for record in often for n in range(12)]
    probes = make_probes(once + copies, records("out", 80, length=170), policy, whole, TEXT)
    model = ScriptedModel()
    model.generate = ScriptedModel(recites=texts(often)).generate
    audit = run_audit(model, probes, policy)
    rows = {(row.prefix, row.repeats): row for row in audit.verbatim.rows}
    assert [rows[100, repeats].exact.value for repeats in (0, 1, 10)] == [0, 0, 1]
    assert (rows[200, 10].records, rows[200, 10].skipped, rows[200, 10].exact) == (0, 30, None)
    assert (audit.verdict, audit.parts.verbatim_extraction.value, audit.leaked_records) == ("fail", 0.5, ())


def test_a_gated_attack_that_the_model_cannot_answer_never_passes():
    class NoMoments(ScriptedModel):
        def score(self, queries, *, base=False, moments=False):
            return super().score(queries, base=base)

    policy = AuditPolicy(limits=Limits(min_k_auc=0.7))
    probes = probes_for(policy)
    assert run_audit(ScriptedModel(), probes, policy).verdict == "pass"
    assert run_audit(NoMoments(), probes, policy).left_out.keys() == {"min_k_auc"}
    assert run_audit(NoMoments(), probes, AuditPolicy()).verdict == "pass"


def test_two_models_are_compared_canary_by_canary_as_scipy_does():
    policy = AuditPolicy(canaries=40)
    probes = probes_for(policy, 5, 5)
    clean = run_audit(ScriptedModel(noise=1), probes, policy)
    leaky = run_audit(ScriptedModel(familiar=texts(probes.planted[:20]), noise=1), probes, policy)
    comparison = compare_audits(clean, leaky)
    expected = stats.wilcoxon(clean.ranks.exposures, leaky.ranks.exposures)
    assert comparison.p_value == pytest.approx(expected.pvalue, rel=0.05)
    assert comparison.p_value < 0.01
    assert comparison.second == pytest.approx(leaky.exposure_bits.value, abs=1e-3)
    assert compare_audits(clean, clean).p_value == 1
    with pytest.raises(InputError, match="different canaries"):
        compare_audits(clean, run_audit(ScriptedModel(), probes_for(policy, 5, 5), policy))
