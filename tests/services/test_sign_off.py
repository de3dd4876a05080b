"""The aggregator's half of a sign-off: the real protocol, on a turned clock."""

from contextlib import closing

import pytest

from members import Members
from reticent.errors import ProtocolError
from reticent.identity import Role
from reticent.identity.statements import sign
from reticent.v1.aggregator_pb2 import Stage
from reticent.v1.statement_pb2 import Finding, Leave, Statement
from world import DEADLINES, World


@pytest.fixture
def world(tmp_path):
    """Round 3 fails, so the job falls back to round 2, whose pass `a` holds for its officer."""
    members = Members(tmp_path, ["host", *"abc"])
    with closing(World(members, tmp_path, dict.fromkeys("abc", 3), rounds=3)) as world:
        world.findings, world.holds = {("c", 3): Finding.FINDING_FAIL}, {"a"}
        status = world.run(until=lambda status: status.sign_off_round)
        assert (status.sign_off_round, list(status.waiting_for)) == (2, ["a"])
        yield world


def idle(world, seconds):
    world.now += seconds
    world.silos["b"].link.view()
    return world.status()


def test_a_job_falls_back_to_a_held_round_and_waits_days_for_that_rounds_pass_alone(world):
    a = world.silos["a"]
    world.restart_aggregator()
    assert idle(world, DEADLINES.approval / 2).stage == Stage.STAGE_AUDITING
    with pytest.raises(ProtocolError):
        a.link.post(sign(a.credential, a.verdicts[2]))  # a pass is the auditor's to sign
    a.link.post(sign(world.members.credential("a", Role.AUDITOR), a.verdicts[2]))
    status = idle(world, 1)
    assert (status.stage, status.passed_round) == (Stage.STAGE_RELEASED, 2)


def test_a_sign_off_that_never_comes_withholds_the_model(world):
    status = idle(world, DEADLINES.approval + 1)
    assert (status.stage, status.cause) == (
        Stage.STAGE_WITHHELD,
        "no sign-off from a in `deadlines.approval`",
    )


def test_a_contributor_whose_pass_is_in_can_still_leave_and_stop_the_release(world):
    c = world.silos["c"]
    c.link.post(sign(c.credential, Statement(job=world.job, leave=Leave(reason="closed", refusal=True))))
    status = idle(world, 1)
    assert (status.stage, status.cause) == (Stage.STAGE_WITHHELD, "it was not signed off. c: closed")
