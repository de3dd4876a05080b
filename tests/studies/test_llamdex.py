import json

import pytest

from reticent.errors import InputError
from studies.harness import Plan, conclude, run_arms
from studies.llamdex.cases import Case
from studies.llamdex.expert_api import parse
from studies.llamdex.settings import PROFILES
from studies.llamdex.summary import scored


@pytest.fixture
def titanic():
    try:
        return Case.load("titanic", PROFILES["tiny"])
    except InputError as absent:
        pytest.skip(str(absent))


@pytest.mark.slow
def test_every_arm_of_the_tiny_profile_runs(titanic, tmp_path):
    plan = Plan.load("llamdex", "tiny", tmp_path)
    assert run_arms([plan], "test") == 0
    summary = json.loads(conclude(plan).read_text())["summary"]
    plain, private = summary["without_dp"]["titanic"], summary["by_epsilon"]["titanic"]["8"]
    assert set(plain) == {"majority", "network", "llamdex", "bare-llm", "expert-api", "real-lora"}
    assert set(private) == {"networks", "llamdex", "pate-gan-lora", "pate-gan-network"}
    assert 0 < plain["llamdex"]["llm_said_the_networks_label"] <= plain["llamdex"]["claimed"]
    assert (list(summary["by_layer"]), list(summary["routing"])) == (["1"], ["titanic", "none"])


def test_expert_api_reads_what_fits_the_schema(titanic):
    row = parse(titanic, "- **sex**: Female\nAge: unknown, Pclass: 30, `Fare`: $1,200.5")
    assert {name: value for name, value in row.items() if value} == {"Sex": "female", "Fare": 1200.5}


def test_no_answer_is_a_wrong_answer():
    figures = scored(["a", "a", "a", "b"], ["a", "a", "a", None])
    assert (figures["accuracy"]["value"], figures["balanced"]) == (0.75, 0.5)
