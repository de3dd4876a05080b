"""The real aggregator and the real silos' half of the protocol, with real keys, on a turned clock."""

import secrets
from collections import Counter

import numpy as np

from reticent.federation.journal import MIGRATIONS, Journal
from reticent.federation.link import poll_request
from reticent.federation.participant import Participant
from reticent.federation.phases import UNFINISHED
from reticent.federation.terms import Terms
from reticent.identity import Role
from reticent.identity.statements import sign
from reticent.release.decision import held_back
from reticent.settings.job import Deadlines, Job
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import Stage
from reticent.v1.statement_pb2 import Candidate, Finding, HoldReason, Statement, Verdict
from reticent_aggregator.coordinator import Coordinator
from reticent_aggregator.store import JobStore

DEADLINES = Deadlines(training=200, phase=40, absence=25, patience=300)


class DirectLink:
    def __init__(self, world, silo):
        self.world, self.silo = world, silo

    def call(self, method, *arguments):
        return getattr(self.world.coordinator, method)(self.silo, *arguments)

    def request(self):
        return poll_request(self.world.job)

    def view(self):
        return self.call("poll", self.request(), 0).view

    def post(self, statement):
        self.call("post", statement)

    def put_chunk(self, request):
        self.call("put_chunk", request)

    def get_chunk(self, request):
        return self.call("get_chunk", request)


class Silo:
    def __init__(self, world, name, least, link):
        self.world, self.name, self.link = world, name, link
        self.credential = world.members.credential(name)
        self.terms = Terms(
            world.job,
            b"terms",
            b"origin",
            frozenset(world.names),
            world.values,
            8.0,
            least,
            world.sizes[name],
            world.caps.get(name),
        )
        self.database = Database(world.folder / name / "journal.sqlite", MIGRATIONS)
        self.journal = Journal(self.database, world.job, world.folder / name / world.job)
        self.journal.advance(np.zeros(world.values, np.float32), 0)
        self.participant, self.verdicts = None, {}
        self.restart()

    def restart(self):
        if self.participant:
            self.participant.close()
        self.participant = Participant(self.credential, self.terms, self.journal, self.link, threads=1)

    def step(self, view=None):
        view = view or self.link.view()
        checkpoint = self.participant.act(view)
        if checkpoint is not None and view.status.stage == Stage.STAGE_TRAINING:
            self.world.trainings[self.name, checkpoint.round + 1] += 1
            self.journal.keep_update(self.world.update(self.name, checkpoint.round + 1))
        elif checkpoint is not None:
            candidate = Candidate(model_digest=checkpoint.digest.hex(), contributors=checkpoint.contributors)
            finding = self.world.findings.get((self.name, checkpoint.round), Finding.FINDING_PASS)
            verdict = Statement(
                job=self.world.job,
                round=checkpoint.round,
                verdict=Verdict(candidate=candidate, finding=finding),
            )
            self.verdicts[checkpoint.round], signer = verdict, Role.AUDITOR
            if self.name in self.world.holds and finding == Finding.FINDING_PASS:
                held = held_back(verdict.verdict, HoldReason.HOLD_REASON_SIGN_OFF)
                verdict, signer = Statement(job=verdict.job, round=verdict.round, verdict=held), Role.SILO
            self.link.post(sign(self.world.members.credential(self.name, signer), verdict))

    def weights(self):
        return self.journal.weights(self.journal.checkpoint())


class World:
    def __init__(
        self, members, folder, least, *, rounds=1, values=16, link=DirectLink, sizes=None, caps=None, **job
    ):
        """`least` maps each silo to its site's least number of contributors, `caps` to its `max_share`."""
        self.caps = caps or {}
        self.members, self.folder, self.values, self.names = members, folder, values, sorted(least)
        self.sizes = sizes or {name: 100 * (1 + position) for position, name in enumerate(self.names)}
        self.now, self.job, self.trainings = 0.0, secrets.token_hex(16), Counter()
        self.store = JobStore(folder / "host")
        self.restart_aggregator()
        job = Job(task="text", model="none", rounds=rounds, silos=self.names, deadlines=DEADLINES, **job)
        self.findings = {}  # by silo and round, where an auditor does not pass the model
        self.holds = set()  # the silos whose passes wait for a sign-off
        self.coordinator.submit("host", self.job, job.model_dump_json())
        self.silos = {name: Silo(self, name, least[name], link(self, name)) for name in self.names}

    def restart_aggregator(self):
        credential = self.members.credential("host", Role.AGGREGATOR)
        self.coordinator = Coordinator(credential, self.store, 10**6, lambda: self.now)

    def status(self):
        return self.coordinator.status("host", self.job)

    def update(self, name, number):
        return (
            np.random.default_rng([self.names.index(name), number])
            .uniform(-1, 1, self.values)
            .astype(np.float32)
        )

    def expected(self, rounds=None):
        """The plain weighted mean of each finished round's roster, applied once."""
        total = np.zeros(self.values)
        for summary in self.status().rounds[:rounds]:
            updates = [self.update(name, summary.round).astype(float) for name in summary.silos]
            total += np.average(updates, axis=0, weights=[self.sizes[name] for name in summary.silos])
        return total

    def run(self, until=lambda status: False, only=None):
        """Steps these silos in turn, a second each, until the condition holds or the job ends."""
        for _ in range(2000):
            for name in only or self.names:
                status = self.status()
                if until(status) or status.stage not in UNFINISHED:
                    return status
                self.silos[name].step()
                self.now += 1
        raise AssertionError("the job did not end")

    def close(self):
        self.store.close()
        for silo in self.silos.values():
            silo.participant.close()
            silo.database.close()
