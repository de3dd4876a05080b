import json

import pytest

from reticent.errors import InputError
from reticent.retrieval import Index
from studies.harness import Plan, conclude, data_file, run_arms
from studies.raffle.corpus import read_rows
from studies.raffle.layouts import LAYOUTS, all_groups, public_groups


def test_the_layouts_differ_as_the_papers_do_and_none_trains_on_a_private_passage():
    public = {layout: [public_groups(layout, silo, 3) for silo in range(3)] for layout in LAYOUTS}
    assert public["irr"] == [{"shared"}] * 3
    assert public["rel"] == [{"shared", "relevant-0", "relevant-1", "relevant-2"}] * 3
    assert public["rel-1"] == [*public["irr"][:2], public["rel"][2]]
    assert public["split"][1] == {"part-1", "relevant-1"}
    assert all(all_groups(layout, 1, 3) - public[layout][1] == {"private-1"} for layout in LAYOUTS)


def test_a_lone_silo_of_rel_1_has_the_scores_of_its_twin(tmp_path):
    for layout in ("irr", "rel"):
        record = {"result": {"f1": [f"{layout} {silo}" for silo in range(2)]}}
        (tmp_path / f"{layout}.local.json").write_text(json.dumps(record))
    arm = Plan.load("raffle", "tiny", tmp_path).study.arms["rel-1.local"]
    assert arm.run(tmp_path / "rel-1.local") == {"f1": ["irr 0", "rel 1"]}


@pytest.mark.slow
def test_the_tiny_profile_runs_every_way_of_training(tmp_path):
    """The other arms differ from these only in their groups."""
    try:
        data_file("nq_open/nq-open-oracle.jsonl.gz")
    except InputError as error:
        pytest.skip(str(error))
    plan = Plan.load("raffle", "tiny", tmp_path)
    assert run_arms([plan], "test", patterns=["corpus"]) == 0
    corpus = plan.folder / "corpus"
    asked = [row["question"] for file in corpus.glob("t*-?.jsonl") for row in read_rows(file)]
    assert len(set(asked)) == len(asked) == 6

    chosen = ["closed-book.central", "split.untrained", "split.local-merged", "split.federated"]
    assert run_arms([plan], "test", patterns=chosen) == 0
    results = json.loads(conclude(plan).read_text())
    assert results["summary"]["arms"]["split.federated"]["questions"] == 2
    assert "split.federated - split.untrained" in results["summary"]["differences"]
    assert results["summary"]["arms"]["closed-book.central"]["answer_retrieved"]["value"] == 0
    report = json.loads((plan.folder / "split.federated/run/report.json").read_text())
    assert report["rounds"][0]["silos"] == ["silo-0", "silo-1"]
    assert Index(corpus / "index").search(["anything"]) == [[]]  # no arm made the shared corpus public
