import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from reticent.errors import InputError
from studies.harness import Arm, Plan, Study, conclude, difference, proportion, reticent, run_arms, write_rows


def plan_of(work, arms, **settings):
    study = Study(settings, [0], arms, lambda results: {"total": sum(one["n"] for one in results.values())})
    return Plan("toy", "tiny", work, study)


def test_the_longest_chain_starts_first_and_no_finished_arm_runs_again(tmp_path):
    ran = []

    def run(folder):
        ran.append(folder.name)
        assert Path(os.environ["RETICENT_STATE"]).parent == folder
        return {"n": len(ran)}

    plan = plan_of(tmp_path, {"a": Arm(run, 3), "last": Arm(run, 5, needs=("first",)), "first": Arm(run, 1)})
    assert run_arms([plan], "abc", patterns=["last"]) == 1
    assert run_arms([plan], "abc", patterns=["*st"]) == 0
    assert json.loads(conclude(plan).read_text())["missing"] == ["a"]
    assert run_arms([plan], "def") == 0

    written = json.loads(conclude(plan).read_text())
    assert ran == ["first", "last", "a"]
    assert (written["commit"], written["seeds"], written["summary"]) == ("abc", [0], {"total": 6})
    assert written["arms"]["a"]["commit"] == "def"
    assert plan.study.chain_minutes("first") == 6


def test_results_of_other_settings_are_refused(tmp_path):
    plan = plan_of(tmp_path, {"a": Arm(lambda _: {"n": 1})}, rank=4)
    run_arms([plan], "abc")
    with pytest.raises(InputError, match="other settings"):
        conclude(replace(plan, study=replace(plan.study, settings={"rank": 8})))


def test_an_arm_with_settings_of_its_own_outlives_a_change_to_the_others(tmp_path):
    def ranked(rank):
        return Arm(lambda _: {"n": rank}, settings={"rank": rank})

    run_arms([plan_of(tmp_path, {"a": ranked(4)}, ranks=[4])], "abc")
    assert list(plan_of(tmp_path, {"a": ranked(4), "b": ranked(8)}, ranks=[4, 8]).finished()) == ["a"]
    with pytest.raises(InputError, match="other settings"):
        plan_of(tmp_path, {"a": ranked(8)}, ranks=[4]).finished()


def test_a_failed_arm_leaves_its_log_and_stops_only_those_that_need_it(tmp_path, monkeypatch, capsys):
    # Stands in for the arm's process, which would load the study by its name.
    python = tmp_path / "python"
    python.write_text(
        '#!/bin/sh\nwhile [ "$1" != --arms ]; do shift; done\n'
        f'[ "$2" = bad ] && echo broken && exit 1\necho "{{}}" > "{tmp_path}/toy/tiny/$2.json"\n'
    )
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    plan = plan_of(tmp_path, {"bad": Arm(dict, 9), "after": Arm(dict, needs=("bad",)), "good": Arm(dict)})

    assert run_arms([plan], "abc", workers=2) == 2
    assert plan.log_file("bad").read_text() == "broken\n"
    assert [arm for arm in plan.study.arms if plan.result_file(arm).exists()] == ["good"]
    assert "after: not started" in capsys.readouterr().err


def test_a_command_gives_its_json_or_its_error(tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "one"}, {"text": "two"}])
    shown = reticent("data", "show", rows)
    assert shown["rows"] == [{"text": "one"}, {"text": "two"}]
    with pytest.raises(InputError, match="absent"):
        reticent("data", "show", tmp_path / "absent.csv")


def test_intervals_have_their_known_values():
    assert proportion(0, 10) == {"value": 0, "low": 0, "high": pytest.approx(1 - 0.025**0.1)}
    assert difference([3, 9, 5], [1, 7, 3]) == {"value": 2, "low": 2, "high": 2}
