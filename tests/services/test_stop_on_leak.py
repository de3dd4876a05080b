"""A job that is audited after each round releases the last round that every auditor passed."""

from contextlib import closing

import pytest

from members import Members
from reticent.errors import StaleError
from reticent.v1.aggregator_pb2 import Stage
from reticent.v1.statement_pb2 import Finding, Statement
from world import World

FAIL, UNSURE = Finding.FINDING_FAIL, Finding.FINDING_INCONCLUSIVE


@pytest.fixture
def world(tmp_path):
    members = Members(tmp_path, ["host", *"abc"])
    with closing(World(members, tmp_path, dict.fromkeys("abc", 3), rounds=3, stop_on_leak=True)) as world:
        yield world


@pytest.mark.parametrize(
    ("findings", "trained", "released"),
    [
        ({}, 3, 3),
        ({("b", 1): FAIL}, 1, 0),
        ({("b", 2): FAIL}, 2, 1),
        ({("a", 1): UNSURE, ("c", 3): FAIL}, 3, 2),
        ({("a", 2): UNSURE, ("c", 3): UNSURE}, 3, 1),
    ],
)
def test_a_fail_stops_the_job_and_only_a_round_that_all_passed_is_released(
    world, findings, trained, released
):
    world.findings = findings
    world.run(until=lambda status: status.stage == Stage.STAGE_AUDITING and status.round == trained + 1)
    world.restart_aggregator()
    status = world.run()
    assert (len(status.rounds), status.passed_round) == (trained, released)
    assert status.stage == (Stage.STAGE_RELEASED if released else Stage.STAGE_WITHHELD)
    assert {Statement.FromString(one.body).round for one in status.verdicts.values()} == {released or trained}


def test_a_pass_of_one_round_does_not_serve_for_the_next(world):
    earlier = dict(world.run(until=lambda status: len(status.verdicts) == 1).verdicts)
    world.run(until=lambda status: status.stage == Stage.STAGE_AUDITING and status.round == 3)
    ((name, verdict),) = earlier.items()
    with pytest.raises(StaleError, match="no verdict is due"):
        world.coordinator.post(name, verdict)


@pytest.mark.parametrize(
    ("findings", "trained", "released"),
    [({}, 3, 3), ({("b", 1): UNSURE}, 1, 0), ({("b", 2): UNSURE}, 2, 1), ({("c", 3): FAIL}, 3, 2)],
)
def test_by_default_the_first_round_that_does_not_pass_is_the_last(tmp_path, findings, trained, released):
    members = Members(tmp_path, ["host", *"abc"])
    with closing(World(members, tmp_path, dict.fromkeys("abc", 3), rounds=3)) as world:
        world.findings = findings
        status = world.run()
    assert (len(status.rounds), status.passed_round) == (trained, released)
    assert status.stage == (Stage.STAGE_RELEASED if released else Stage.STAGE_WITHHELD)


def test_a_round_that_an_absent_contributor_did_not_audit_is_never_fallen_back_on(tmp_path):
    members = Members(tmp_path, ["host", *"abc"])
    with closing(World(members, tmp_path, dict.fromkeys("abc", 2), rounds=3)) as world:
        world.findings = {("a", 3): FAIL}
        world.run(until=lambda status: status.stage == Stage.STAGE_TRAINING and status.round == 2)
        world.run(until=lambda status: status.stage == Stage.STAGE_AUDITING and status.round == 4, only="ab")
        status = world.run()
    assert (len(status.rounds), status.passed_round, status.stage) == (3, 1, Stage.STAGE_RELEASED)
