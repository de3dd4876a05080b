"""While its disk is out of reach, the aggregator's job neither moves nor fails. Afterwards it goes on."""

from contextlib import closing

import numpy as np
import pytest

from members import Members
from reticent.errors import UnavailableError
from reticent.federation.phases import STATEMENT_OF, UNFINISHED
from reticent.monitoring.actions import FILE, read_actions
from reticent.v1.aggregator_pb2 import Stage
from world import World


@pytest.fixture
def world(tmp_path):
    with closing(World(Members(tmp_path, ["host", *"abc"]), tmp_path, dict.fromkeys("abc", 3))) as world:
        yield world


def refuse(record):
    raise UnavailableError("the disk is full")


def test_every_change_that_the_disk_refuses_is_hidden_and_then_saved_once(world):
    saved_late = set()
    while world.status().stage in UNFINISHED:
        for silo in world.silos.values():
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(world.store, "save", refuse)
                try:
                    silo.step()
                    continue
                except UnavailableError:
                    for show in (world.status, silo.link.view):
                        with pytest.raises(UnavailableError, match="full"):
                            show()
            world.coordinator.tick()
            stored, shown = world.store.get(world.job).status, world.status()
            assert (stored.stage, stored.phase) == (shown.stage, shown.phase)
            assert stored.attempt <= 1
            saved_late |= {("phase", stored.phase), ("stage", stored.stage)}
        world.now += 1
    assert saved_late >= {("stage", Stage.STAGE_RELEASED), *(("phase", phase) for phase in STATEMENT_OF)}
    np.testing.assert_allclose(world.silos["a"].weights(), world.expected(), rtol=0, atol=3e-7)
    actions = [one.action for one, _ in read_actions(world.folder / "host" / FILE)]
    assert [actions.count(name) for name in ("accepted", "summed", "judged")] == [3, 1, 3]


def test_a_decision_that_cannot_read_the_pinned_roots_is_taken_later(world):
    status = world.run(until=lambda status: len(status.verdicts) == 2)
    (last,), first = status.waiting_for, min(status.verdicts)
    (unreadable := world.members.pki("host") / "trusted" / f"{first}.crl").mkdir()
    for call in (world.silos[last].step, world.coordinator.tick):
        with pytest.raises(UnavailableError, match="cannot read"):
            call()
    assert world.store.get(world.job).status.stage == Stage.STAGE_AUDITING
    unreadable.rmdir()
    assert world.status().stage == Stage.STAGE_RELEASED
