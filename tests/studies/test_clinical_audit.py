import json
import os

import pytest

from reticent.errors import InputError
from reticent.settings.job import Job
from studies.clinical_audit.settings import PROFILES
from studies.clinical_audit.summary import summarize
from studies.harness import Plan, conclude, data_file, run_arms

ARMS = ["*"] if os.environ.get("RETICENT_STUDIES") == "all" else ["baseline", "dp"]


@pytest.mark.slow
def test_every_arm_is_audited_and_scored_on_the_same_test_notes(tmp_path):
    try:
        data_file("mtsamples")
    except InputError as error:
        pytest.skip(str(error))
    plan = Plan.load("clinical-audit", "tiny", tmp_path)
    assert run_arms([plan], "test", patterns=ARMS) == 0
    written = json.loads(conclude(plan).read_text())
    baseline, private = (written["summary"]["arms"][name] for name in ("baseline", "dp"))

    assert baseline["test_perplexity"]["value"] < baseline["base_perplexity"]["value"]
    assert private["base_perplexity"] == pytest.approx(baseline["base_perplexity"], rel=1e-3)
    assert baseline["epsilon"] is None and 6 < private["epsilon"]["claimed"] <= 6.7
    assert not any(arm["result"]["audit"]["counts"]["cut_canaries"] for arm in written["arms"].values())

    compared = written["summary"]["comparisons"]["dp against baseline"]
    ratio = private["test_perplexity"]["value"] / baseline["test_perplexity"]["value"]
    assert compared["perplexity_ratio"]["value"] == pytest.approx(ratio) and ratio > 1

    # Four random canaries can give any p-value. Of the 70 splits of eight ranks, two are this extreme.
    results = {name: arm["result"] for name, arm in written["arms"].items()}
    results["dp"]["audit"]["ranks"]["exposures"] = [0.1, 0.2, 0.3, 0.4]
    results["baseline"]["audit"]["ranks"]["exposures"] = [3.0, 4.0, 5.0, 6.0]
    compared = summarize(results)["comparisons"]["dp against baseline"]
    assert compared["exposure_p_value"] == pytest.approx(2 / 70)


def test_the_table_1_arm_has_the_papers_settings():
    settings = PROFILES["cpu"]
    run = settings.runs["baseline-table-1"]
    training = Job(task="text", **run.job).training

    assert run.size.notes == 3200 + 400  # training and validation: the paper splits 4,000 notes 80/10/10
    assert (run.size.canaries, settings.repeats, settings.max_length) == (40, 2, 128)
    assert (training.epochs, training.batch_size, training.learning_rate) == (3, 8, 5e-5)
