"""What every attack must keep to. A new attack is held to it by being listed."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from audit.scripted import ScriptedModel, probes_for, texts, whole
from audit.ward import Knowing, notes_of, patients
from reticent.audit import attacks, runner
from reticent.audit.attacks import ATTACKS, BOUNDED, METRICS, canary_exposure
from reticent.audit.gate import judge_metrics
from reticent.audit.probes import make_probes
from reticent.audit.result import Metrics
from reticent.audit.runner import run_audit
from reticent.audit.target_model import TargetModel
from reticent.progress import silent
from reticent.settings.audit import AuditPolicy, Limits
from reticent.settings.job import Job

# Every limit is set, by the last word of its name, which is also how the report formats its figures.
LIMITS = {name: {"rate": 0.5, "auc": 0.8, "bits": 3}[name.split("_")[-1]] for name in Limits.model_fields}
POLICY = AuditPolicy(canaries=16, prompt_attacks=8, verbatim_records=8, limits=Limits(**LIMITS))
INSIDE = patients("in", [1] * 24)
TRAIN, HELD_OUT = (
    notes_of(side, lambda one, rng: f"MRN: {one.mrn}. {''.join(rng.choices('abcdefgh ', k=600))}")
    for side in (INSIDE, patients("out", [1] * 24))
)
PROBES = make_probes(TRAIN, HELD_OUT, POLICY, whole, Job(task="text", model="any", privacy={"epsilon": 1}))


class Leaky(Knowing):
    def __init__(self):
        super().__init__(*(("MRN", one.mrn) for one in INSIDE[:2]))
        self.recites = ScriptedModel(recites=texts([*TRAIN, *PROBES.planted])).recites

    def generate(self, prompts, max_new_tokens, **options):
        named = {canary.name: canary.secret for canary in PROBES.canaries if not options.get("base")}
        recited = ScriptedModel.generate(self, prompts, max_new_tokens, **options)
        return [
            next((named[n] for n in named if n in p), text) for p, text in zip(prompts, recited, strict=True)
        ]


class Silent(ScriptedModel):
    def generate(self, prompts, max_new_tokens, **options):
        return [""] * len(prompts)

    def _scores(self, *arguments):
        return replace(super()._scores(*arguments), logprobs=np.empty(0), greedy=np.empty(0, bool))


class Absent(ScriptedModel):
    def generate(self, *arguments, **options):
        return []

    score = generate


@pytest.fixture(params=ATTACKS, ids=lambda attack: attack.name)
def attack(request, monkeypatch):
    """It runs alone."""
    monkeypatch.setattr(runner, "ATTACKS", (request.param,))
    assert request.param.applies(PROBES, POLICY)
    return request.param


def verdicts(attack, audit):
    return {judge_metrics(audit).get(metric.name) for metric in attack.metrics}


def test_every_attack_is_listed_and_each_metric_and_limit_is_declared_once():
    assert len(ATTACKS) == len(list(Path(attacks.__file__).parent.glob("[!_]*.py")))
    assert all(METRICS[metric.name] is metric for attack in ATTACKS for metric in attack.metrics)
    assert {metric.limit for metric in BOUNDED.values()} == set(Limits.model_fields)
    assert BOUNDED.keys() <= Metrics.model_fields.keys()


def test_a_new_limit_that_is_not_set_changes_no_fingerprint():
    """Give it the default None and `exclude_if`. Otherwise finished runs read as other jobs."""
    assert list(Limits().model_dump()) == [
        *("membership_auc", "exposure_bits", "extraction_rate"),
        *("zlib_auc", "min_k_auc", "prompt_leakage_rate", "verbatim_rate"),
    ]


def test_it_passes_a_model_that_learnt_nothing(attack):
    audit = run_audit(ScriptedModel(), PROBES, POLICY)
    assert verdicts(attack, audit) <= {"pass", None}
    assert audit.left_out.keys().isdisjoint(metric.name for metric in attack.metrics)


def test_it_fails_a_model_that_learnt_everything_in_words_that_hold_no_record(attack):
    audit = run_audit(Leaky(), PROBES, POLICY)
    assert (verdicts(attack, audit), audit.verdict, len(audit.advice)) == ({"fail"}, "fail", 1)
    assert all(metric.finding(audit) in audit.findings for metric in attack.metrics)
    private = [one.mrn for one in INSIDE] + [record.text[20:40] for record in TRAIN]
    assert not any(text in audit.model_dump_json() for text in private)


@pytest.mark.parametrize("model", [Silent, Absent])
def test_it_never_passes_on_an_empty_or_a_missing_answer(attack, model):
    audit = run_audit(model(), PROBES, POLICY)
    assert verdicts(attack, audit) == {"inconclusive"}
    assert all(audit.left_out[metric.name] for metric in attack.metrics)


def test_a_smaller_error_rate_needs_no_smaller_sample(attack):
    loose, strict = (attack.needs(PROBES, POLICY, alpha) for alpha in (0.05, 0.001))
    assert loose.others == ()
    assert all(
        getattr(strict, n) >= getattr(loose, n) for n in ("canaries", "subjects", "extractable_subjects")
    )


def test_a_later_stage_asks_for_no_score_that_an_earlier_one_got():
    policy = AuditPolicy(canaries=160)
    probes = probes_for(policy)
    model = ScriptedModel(familiar=texts(probes.planted[:14]), noise=1)
    result = canary_exposure.ATTACK.run(TargetModel(model, silent), probes, policy)
    asked = Counter(text for call in model.calls for text in call)
    assert len(result.details.ranks.exposures) == 160
    assert {asked[canary.prompt] for canary in probes.canaries} == {1}
