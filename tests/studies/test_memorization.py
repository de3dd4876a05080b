import json
import os
from collections import Counter
from dataclasses import replace

import pytest

from reticent.errors import InputError
from reticent.models import open_model
from studies.harness import Plan, conclude, data_file, run_arms
from studies.memorization.arm import likeness
from studies.memorization.corpus import make_corpus
from studies.memorization.settings import PROFILES

try:
    data_file("mtsamples")
except InputError as error:
    pytest.skip(str(error), allow_module_level=True)

# A federated arm starts three silos, and takes longer than all of these together.
ARMS = ["*"] if os.environ.get("RETICENT_STUDIES") == "all" else ["base", "full", "lora", "full+goldfish-4"]


@pytest.mark.slow
def test_full_fine_tuning_gives_back_repeated_passages_and_no_control(tmp_path):
    plan = Plan.load("memorization", "tiny", tmp_path)
    assert run_arms([plan], "test", patterns=ARMS) == 0
    summary = json.loads(conclude(plan).read_text())["summary"]

    def exact(arm, copies):
        return summary["arms"][arm]["copies"][copies]["prefixes"]["12"]["exact"]["value"]

    def loss(arm):
        return summary["arms"][arm]["copies"]["10"]["loss"]["value"]

    assert exact("full", "10") > 0 == exact("full", "0") == exact("base", "10")
    assert loss("full") < loss("full+goldfish-4") < loss("lora") < loss("base")
    assert summary["comparisons"]["lora against full"]["perplexity_ratio"]["low"] > 1


def test_each_passage_has_its_copies_at_one_silo_and_no_control_is_trained_on(tiny_folder):
    settings = replace(PROFILES["tiny"], notes={0: 3, 1: 6, 10: 3})
    corpus = make_corpus(settings, open_model(tiny_folder))
    silos = [Counter(row["text"] for row in rows) for rows in corpus.silos.values()]

    assert [silo.total() for silo in silos] == [3 + 2 + 10] * 3
    assert not any(silo[text] for silo in silos for text in corpus.held_out)
    for copies, passages in corpus.passages.items():
        for passage in passages:
            assert sorted(silo[passage.text] for silo in silos) == [0, 0, copies]
            assert passage.prefixes[12].endswith(passage.prefixes[4])


def test_an_output_may_run_on_after_the_suffix():
    suffix = " was taken to the operating room in stable condition"
    assert likeness(suffix + " and then", suffix) == (1, 1)
    exact, bleu = likeness(suffix.replace("stable", "steady"), suffix)
    assert not exact and 0.5 < bleu < 1
