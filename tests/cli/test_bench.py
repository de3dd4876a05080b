import json

from members import reticent


def test_the_benchmark_runs_a_real_round_over_several_chunks():
    figures = json.loads(reticent("bench", "secagg", "--values", 300_000, "--silos", 2, "--json").stdout)
    assert figures["max_abs_error"] <= 1e-7
    assert 19.8 < figures["bytes_up_per_value"] < 23
    assert 13.2 < figures["bytes_down_per_value"] < 17
    assert figures["seconds"] > 0 and figures["aggregator_peak_mib"] > 0
