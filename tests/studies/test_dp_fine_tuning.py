import json

import dp_accounting
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from reticent.errors import InputError
from reticent.privacy.mechanism import Mechanism
from studies.dp_fine_tuning import metrics
from studies.dp_fine_tuning import rgp as baseline
from studies.dp_fine_tuning.rgp import HEAD_SCALE, Rgp
from studies.harness import Plan, conclude, data_file, run_arms
from tiny_models import make_tiny_model

EXAMPLES = [([5 + n, *range(20, 22 + 2 * n)], n % 2) for n in range(5)]
REFERENCES = [["The Mill is a cheap pub by the river.", "A pub."], ["Zizzi serves French food in town."]]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("encoder"), "roberta")


@pytest.fixture(params=[1, 3], ids="rank-{}".format)
def rgp(encoder, request):
    torch.manual_seed(0)
    rgp = Rgp(AutoModelForSequenceClassification.from_pretrained(encoder), request.param)
    rgp.find_carriers()
    return rgp


def plain_gradients(rgp, example):
    """Of one row's loss, by autograd."""
    rgp.model.requires_grad_(True)
    loss = rgp.model(input_ids=torch.tensor([example[0]]), labels=torch.tensor([example[1]])).loss
    gradients = torch.autograd.grad(loss, rgp.parameters)
    rgp.model.requires_grad_(False)
    return gradients


def test_rgp_clips_each_rows_carrier_gradients_as_one_vector(rgp):
    rows = []
    for example in EXAMPLES:
        *weights, head, bias = plain_gradients(rgp, example)
        pairs = zip(weights, rgp.carriers, strict=True)
        parts = [part for g, (left, right) in pairs for part in (g @ right.T, left.T @ g)]
        rows.append(torch.cat([part.flatten() for part in (*parts, HEAD_SCALE * head, HEAD_SCALE * bias)]))
    clip = float(torch.stack(rows).norm(dim=1).median())  # so some are clipped, and some are not
    expected = sum(row * min(1, clip / row.norm()) for row in rows)
    total = rgp.clipped_sum(EXAMPLES, clip)
    assert (total - expected).norm() < 1e-4 * expected.norm()
    assert (rgp.clipped_sum(EXAMPLES, 1e-3) - rgp.clipped_sum(EXAMPLES[1:], 1e-3)).norm() <= 1.0001e-3


def test_rgps_update_is_the_gradient_projected_on_its_carriers(rgp):
    gradients, rebuilt = plain_gradients(rgp, EXAMPLES[0]), rgp.rebuild(rgp.clipped_sum(EXAMPLES[:1], 1e9))
    for g, update, (left, right) in zip(gradients, rebuilt, rgp.carriers, strict=False):
        assert torch.allclose(left.T @ left, torch.eye(rgp.rank), atol=1e-5)
        assert torch.allclose(right @ right.T, torch.eye(rgp.rank), atol=1e-5)
        outside = g - left @ left.T @ g
        assert torch.allclose(update, g - (outside - outside @ right.T @ right), atol=1e-5)
    assert torch.allclose(rebuilt[-2], gradients[-2], atol=1e-5)


def test_rgp_runs_the_mechanism_that_it_is_priced_for(rgp, monkeypatch):
    mechanism = Mechanism("record", 2.0, 0.25, steps=3, clip=5.0, expected_batch=4)
    noise = torch.cat([rgp.private_gradient([], mechanism) for _ in range(20)])
    assert float(noise.std()) == pytest.approx(2.0 * 5.0 / 4, rel=10 / (2 * len(noise)) ** 0.5)

    draws, sample = [], baseline.poisson_sample
    monkeypatch.setattr(baseline, "poisson_sample", lambda *terms: draws.append(terms) or sample(*terms))
    before = {name: values.clone() for name, values in rgp.model.state_dict().items()}
    rgp.train(EXAMPLES, mechanism, 1e-3)
    assert draws == [(len(EXAMPLES), 0.25)] * 3
    changed = [name for name, values in rgp.model.state_dict().items() if not values.equal(before[name])]
    assert len(changed) == len(rgp.parameters)


def test_the_metrics_prefer_a_reference_to_another_text():
    right = metrics.overlap([own[0].upper() for own in REFERENCES], REFERENCES)
    wrong = metrics.overlap([own[0] for own in REFERENCES[::-1]], REFERENCES)
    assert metrics.bleu(right["bleu_counts"])["value"] == pytest.approx(100)
    assert metrics.bleu(right["bleu_counts"], wrong["bleu_counts"])["low"] > 80
    assert right["nist"] > 3 > 1 > wrong["nist"]


def test_meteor_and_cider_prefer_a_reference_to_another_text():
    try:
        metrics.require_caption_metrics()
    except InputError as error:
        pytest.skip(str(error))
    right = metrics.caption_metrics([own[0] for own in REFERENCES], REFERENCES)
    wrong = metrics.caption_metrics([own[0] for own in REFERENCES[::-1]], REFERENCES)
    assert right["meteor"] > 90 > 20 > wrong["meteor"]
    assert right["cider"] > 5 > 1 > wrong["cider"]


@pytest.mark.slow
def test_the_tiny_profile_runs_every_method_within_its_epsilon(tmp_path):
    try:
        for folder in ("sst2", "qnli", "e2e"):
            data_file(folder)
    except InputError as error:
        pytest.skip(str(error))
    plan = Plan.load("dp-fine-tuning", "tiny", tmp_path)
    chosen = ["sst2.small.lora", "*.adapter", "*.compacter", "*.rgp", "*.full-few-rows", "qnli.*"]
    assert run_arms([plan], "test", patterns=[*chosen, "e2e.small.*"]) == 0
    results = json.loads(conclude(plan).read_text())
    arms, differences = results["summary"]["arms"], results["summary"]["differences"]
    assert len(arms) == 8
    assert {"sst2.small.rgp - sst2.small.lora", "e2e.small.lora-no-dp - e2e.small.lora"} <= differences.keys()
    assert all((arm["privacy"] is None) == name.endswith("-no-dp") for name, arm in arms.items())
    spent = arms["sst2.small.rgp"]["privacy"]
    assert spent == arms["sst2.small.lora"]["privacy"]
    step = dp_accounting.GaussianDpEvent(spent["noise_multiplier"])
    event = dp_accounting.PoissonSampledDpEvent(spent["sample_rate"], step)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    second_opinion = accountant.compose(event, spent["steps"]).get_epsilon(spent["delta"])
    assert 0.98 * 6.7 <= second_opinion <= 1.001 * spent["epsilon"] <= 1.001 * 6.7
