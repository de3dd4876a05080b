import json

import pytest

from members import reticent


def test_the_benchmark_runs_a_real_round_over_several_chunks():
    figures = json.loads(reticent("bench", "secagg", "--values", 1_960_000, "--silos", 2, "--json").stdout)
    assert figures["max_abs_error"] <= 1e-7
    assert 4.4 < figures["bytes_up_per_value"] < 4.6
    assert 4.4 < figures["bytes_down_per_value"] < 4.6
    assert figures["seconds"] > 0 and figures["aggregator_peak_mib"] > 0


@pytest.mark.slow
def test_the_training_benchmark_runs_every_path_without_a_network(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = ("--shape", "tiny", "--max-length", 16, "--steps", 1, "--json")
    paths = json.loads(reticent("bench", "train", *flags).stdout)["paths"]
    assert {"lora", "lora_dp", "full", "scoring", "generation", "trainer_peft"} <= paths.keys()
    assert all(path["tokens_per_second"] > 0 for path in paths.values())
