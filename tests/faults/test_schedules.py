"""Seeded schedules of lost, late, repeated and reordered messages and of crashes, judged from the wire."""

import os
import random
from collections import Counter, defaultdict
from contextlib import closing, suppress

import numpy as np

from members import Members
from reticent.errors import StaleError, UnavailableError
from reticent.federation.phases import UNFINISHED, stage_name
from reticent.secagg import layout
from reticent.v1.aggregator_pb2 import Phase, Stage
from reticent.v1.statement_pb2 import ChunkKind, Statement
from world import DirectLink, World

SCHEDULES = 1000 if os.environ.get("RETICENT_FAULTS") == "all" else 15
MAX_STEPS = 20_000


class Crash(Exception):
    pass


class Schedule:
    """Draws one schedule's faults, and records all that the silos send."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loss, self.crash = self.random.choice([0, 0.03, 0.12]), self.random.choice([0, 0.003, 0.012])
        self.in_flight = []
        self.down_until = defaultdict(float)
        self.rosters = {}
        self.key_uses = defaultdict(set)
        self.shares = defaultdict(set)
        self.ciphertexts = defaultdict(set)
        self.joins = {}

    def chance(self, probability):
        return self.random.random() < probability

    def record(self, method, message):
        if method == "post":
            statement = Statement.FromString(message.body)
            where = statement.author, statement.round, statement.attempt
            if statement.HasField("commit"):
                self.key_uses[statement.commit.key_share_digest].add(where)
            if statement.HasField("shared"):
                self.shares[where].add(statement.shared.sealed_key_share)
        if method == "put_chunk":
            statement = Statement.FromString(message.header.body)
            if statement.chunk.kind == ChunkKind.CHUNK_KIND_CIPHERTEXT:
                for index, digest in enumerate(statement.chunk.part_digests, statement.chunk.index):
                    self.ciphertexts[statement.author, statement.round, statement.attempt, index].add(digest)


class FaultyLink(DirectLink):
    def __init__(self, world, silo, schedule):
        super().__init__(world, silo)
        self.schedule, self.views = schedule, []

    def view(self):
        view = super().view()
        if view.status.phase == Phase.PHASE_COMMIT and view.board:
            joins = [Statement.FromString(signed.body) for signed in view.board]
            self.schedule.joins[view.status.round, view.status.attempt] = joins
        self.views = [*self.views[-12:], view]
        return self.schedule.random.choice(self.views) if self.schedule.chance(self.schedule.loss) else view

    def call(self, method, *arguments):
        schedule, deliver = self.schedule, super().call
        schedule.record(method, arguments[0])
        if schedule.chance(schedule.loss):
            schedule.in_flight.append(lambda: deliver(method, *arguments))
        self.maybe_fail()
        answer = deliver(method, *arguments)
        self.maybe_fail()
        return answer

    def maybe_fail(self):
        schedule = self.schedule
        if schedule.chance(schedule.crash):
            raise Crash
        if schedule.chance(schedule.crash / 4):
            self.world.restart_aggregator()
            raise UnavailableError("the aggregator crashed")
        if schedule.chance(schedule.loss):
            raise UnavailableError("lost")


def play(members, folder, seed):
    schedule = Schedule(seed)
    names = "abcde"[: schedule.random.randint(3, 5)]
    least = {name: schedule.random.choice([2, 3, 3]) for name in names}
    options = {"rounds": schedule.random.choice([1, 2, 2]), "values": schedule.random.choice([8, 8, 12])}
    with closing(
        World(members, folder, least, link=lambda *ends: FaultyLink(*ends, schedule), **options)
    ) as world:
        for _ in range(MAX_STEPS):
            if (status := world.status()).stage not in UNFINISHED:
                break
            turn(world, schedule)
        else:
            raise AssertionError("it never ended")
        check_invariants(world, schedule, least, status)
    return status, schedule


def turn(world, schedule):
    world.now += schedule.random.expovariate(1.5)
    with suppress(StaleError):
        if schedule.in_flight and schedule.chance(0.15):
            schedule.in_flight.pop(schedule.random.randrange(len(schedule.in_flight)))()
    silo = world.silos[schedule.random.choice(world.names)]
    if schedule.down_until[silo.name] > world.now:
        return
    try:
        silo.step()
    except (StaleError, UnavailableError):
        pass
    except Crash:
        silo.restart()
        schedule.down_until[silo.name] = world.now + schedule.random.choice([0, 0, 5, 5, 60, 60, 150, np.inf])


def check_invariants(world, schedule, least, status):
    assert all(len(uses) == 1 for uses in schedule.key_uses.values()), "a key served two attempts"
    assert all(len(answers) == 1 for answers in schedule.shares.values()), "a key was shared in two ways"
    assert all(len(sent) == 1 for sent in schedule.ciphertexts.values()), "a chunk was encrypted twice"
    sums = defaultdict(set)
    for _, number, attempt in schedule.shares:
        joins = schedule.joins[number, attempt]
        assert all(len(joins) >= least[statement.author] for statement in joins), "too few contributors"
        sums[joins[0].join.start.digest].add(
            frozenset((statement.author, statement.join.update_id) for statement in joins)
        )
    assert all(len(found) == 1 for found in sums.values()), "two sums from one starting model"
    assert set(world.trainings.values()) <= {1}, "a round was trained twice"
    if status.stage == Stage.STAGE_RELEASED:
        for name in status.verdicts:
            # A silo that is lost after it passed a round holds that round, to which the job falls back.
            stored_round = world.silos[name].journal.checkpoint().round
            assert stored_round >= status.passed_round
            np.testing.assert_allclose(
                world.silos[name].weights(), world.expected(stored_round), rtol=0, atol=3e-7
            )
    else:
        assert np.inf in schedule.down_until.values(), f"every silo came back, and yet: {status.cause}"
        assert status.cause


def test_no_schedule_reuses_a_key_discloses_two_sums_lacks_contributors_or_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_VALUES", 8)  # two chunks cost two polynomials, not five
    members = Members(tmp_path, ["host", *"abcde"])
    seen = Counter()
    for seed in range(SCHEDULES):
        try:
            status, schedule = play(members, tmp_path / str(seed), seed)
        except Exception as error:
            error.add_note(f"schedule {seed}")
            raise
        seen[stage_name(status.stage)] += 1
        seen["with a silo left out"] += any(len(one.silos) < len(status.invited) for one in status.rounds)
        disclosed = {(number, attempt) for _, number, attempt in schedule.shares}
        seen["with a sum decrypted again"] += len(disclosed) > len({number for number, _ in disclosed})
    print(dict(seen))
    assert seen["released"] > SCHEDULES / 2
    assert seen["failed"] and seen["with a silo left out"] and seen["with a sum decrypted again"]
