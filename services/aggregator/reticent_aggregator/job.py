"""The life of a running job. No I/O; time is passed in.

Stage     Ends when                                          Then
INVITING  each silo has answered, or is away or late         TRAINING, if those that accepted are enough
TRAINING  the last round is over; or any, if each is audited AUDITING
AUDITING  each contributor's verdict is in, or time is up    RELEASED, WITHHELD or UNENFORCED; or TRAINING,
                                                             if rounds remain and no verdict ends the job
          and then each site that asks to has signed off     as ruled; WITHHELD if one leaves, or time is up
any       too few silos are left, or a contributor leaves    DECLINED or FAILED, with the cause
"""

from collections import defaultdict
from pathlib import Path

from reticent.errors import InputError, ProtocolError, RunError, StaleError, UnavailableError
from reticent.federation.phases import PHASE_OF, UNFINISHED, list_reasons, phase_name
from reticent.identity import TrustStore
from reticent.identity.statements import has_lapsed
from reticent.release.decision import Ruling, awaits_sign_off, decide, is_audited, rule_on, verdicts_on
from reticent.secagg.layout import ChunkLayout
from reticent.settings.job import Job
from reticent.v1.aggregator_pb2 import Activity, JobRecord, Phase, RoundSummary, Stage, View
from reticent.v1.statement_pb2 import Accept, Finding, Signed, Statement, Verdict
from reticent_aggregator.liveness import LivenessTracker
from reticent_aggregator.relay import Relay
from reticent_aggregator.round import Round, least_contributors

_STAGE_OF = {
    "released": Stage.STAGE_RELEASED,
    "withheld": Stage.STAGE_WITHHELD,
    "unenforced": Stage.STAGE_UNENFORCED,
}


class RunningJob:
    """The state machine of a job that is neither queued nor over. `record` is all that lasts."""

    def __init__(
        self, record: JobRecord, trust: TrustStore, max_values: int, folder: Path, now: float
    ) -> None:
        self.record = record
        self.status = record.status
        self._job = Job.model_validate_json(record.status.spec)
        self.rounds = self._job.rounds
        self._trust = trust
        self._max_values, self._folder = max_values, folder
        self.liveness = LivenessTracker(self._job.deadlines, now)
        self.activities: dict[str, Activity] = {}
        self.round: Round | None = None
        self.relay = Relay(ChunkLayout(0), folder)
        self.traffic = RoundSummary()
        self._stage_began = now
        self._cause = ""
        self.disk_full = False  # the aggregator's, at the latest chunk
        if self.status.stage == Stage.STAGE_QUEUED:
            self.status.stage = Stage.STAGE_INVITING
        elif self.status.stage != Stage.STAGE_INVITING:
            self._open_round(now)

    @property
    def over(self) -> bool:
        return self.status.stage not in UNFINISHED

    @property
    def members(self) -> set[str]:
        return set(self.record.accepted) - set(self.status.left)

    @property
    def silos(self) -> set[str]:
        """Those that no other job can have meanwhile."""
        return set(self.status.invited) - set(self.status.left)

    @property
    def cause(self) -> str:
        """Why it is stuck; empty if it is not."""
        return self._with_faults(self._cause)

    @property
    def contributors(self) -> set[str]:
        rounds = self.status.rounds[: self.status.sign_off_round or None]
        return {silo for summary in rounds for silo in summary.silos} | self._inherited()

    @property
    def awaits_officer(self) -> bool:
        return bool(self.status.sign_off_round) or any(map(self.liveness.awaits_officer, self.waiting_for()))

    def post(self, statement: Statement, signed: Signed) -> None:
        kind = statement.WhichOneof("kind")
        if kind == "accept":
            self._accept(statement.author, statement.accept)
        elif kind == "leave":
            self.status.left.setdefault(statement.author, statement.leave.reason[:2000])
            self.record.faulted |= not statement.leave.refusal
        elif kind == "reseed":
            self._reseed()
        elif kind == "verdict":
            self._take_verdict(statement, signed)
        elif kind == "want":
            self.check_round(statement.author, statement.round)
            self.relay.want(statement.author, statement.want.exchange_key, signed)
        elif kind in (*PHASE_OF, "abandon"):
            self.open_round(statement.author, statement.round).post(statement, signed)
            self.relay.pending.pop(statement.author, None)
        else:
            raise ProtocolError("malformed statement: it says nothing that can be posted")

    def check_round(self, silo: str, number: int) -> None:
        if silo not in self.members:
            raise StaleError(f"{silo} has not accepted this job, or has left it")
        if number != self.status.round or number == 0:
            raise StaleError(f"late or replayed message: round {number} is not the present one")

    def check_giver(self, silo: str, number: int) -> None:
        self.check_round(silo, number)
        if silo not in self._holders():
            raise StaleError(f"{silo} was not asked for a checkpoint")

    def open_round(self, silo: str, number: int) -> Round:
        self.check_round(silo, number)
        if self.round is None:
            raise StaleError("late or replayed message: the rounds are over")
        return self.round

    def view(self, silo: str, now: float) -> View:
        view = View(status=self.status, accepted=silo in self.record.accepted, decoded=self.record.decoded)
        view.status.cause = self.cause
        for name, activity in self.activities.items():
            view.status.activities[name].CopyFrom(activity)
        for name in sorted(self.waiting_for()):
            transfer = self.round.transfer(name, now) if self.round else None
            view.status.waiting_for.append(name)
            view.status.reasons[name] = self._reason(name, transfer[1] if transfer else "", now)
            if transfer:
                view.status.activities[name].CopyFrom(transfer[0])
        if self.round is not None:
            self.round.fill_view(silo, view)
        if checkpoint := self.relay.pending.get(silo):
            view.wanted_key, view.checkpoint_ready = checkpoint.key, self.relay.is_complete(checkpoint)
        unanswered = [
            checkpoint.want
            for checkpoint in self.relay.pending.values()
            if not self.relay.is_complete(checkpoint)
        ]
        if unanswered and silo == min(self.liveness.present(self._holders(), now), default=None):
            view.wants.extend(unanswered)
        return view

    def advance(self, now: float) -> None:
        """Takes the transitions that are due."""
        try:
            if self.status.sign_off_round:
                self._settle_sign_off(now)
                return
            self._check_members()
            if self.status.stage == Stage.STAGE_INVITING:
                self._settle_invitations(now)
            elif self.round is not None:
                if self.round.advance(self.members, now):
                    self._close_round(self.round, now)
                self._cause = self.round.cause if self.round else ""
            else:
                self._settle_audit(now)
        except UnavailableError:
            raise  # it passes, and the same transitions are then due
        except InputError as error:
            self.end(Stage.STAGE_DECLINED, str(error))
        except RunError as error:
            self.end(Stage.STAGE_FAILED, self._with_faults(str(error)))

    def end(self, stage: Stage.ValueType, cause: str) -> None:
        self.status.stage, self.status.cause, self.status.phase = stage, cause, Phase.PHASE_UNSPECIFIED
        self.round = None

    def _with_faults(self, cause: str) -> str:
        """Adds what holds up the awaited silos and then any wrong clock, which may be the reason."""
        obstacles = {silo: fault for silo in self.waiting_for() if (fault := self.liveness.obstacle(silo))}
        parts = [cause, list_reasons(obstacles), "the aggregator's disk is full" * self.disk_full]
        if any(parts):
            parts.append(
                list_reasons({s: fault for s in self.silos if (fault := self.liveness.clock_fault(s))})
            )
        return "; ".join(filter(None, parts))

    def _reason(self, silo: str, transfer: str, now: float) -> str:
        fault = self.liveness.obstacle(silo) or self.liveness.silence(silo, now)
        if fault or transfer:
            return "; ".join(filter(None, (transfer, fault)))
        if silo in self.relay.pending:
            return "fetching the model of a round that it missed"
        if self.status.sign_off_round or self.liveness.awaits_officer(silo):
            return f"waiting for its officer's {'sign-off' if self.status.sign_off_round else 'approval'}"
        if doing := self.activities.get(silo, Activity()).stage:
            return doing
        if self.status.stage == Stage.STAGE_INVITING:
            return "its answer to the invitation is due"
        return (
            f"its part of the {phase_name(self.status.phase)} phase is due"
            if self.round
            else "its verdict is due"
        )

    def _accept(self, silo: str, accept: Accept) -> None:
        if silo in self.record.accepted:
            return
        if accept.reseeded != self.status.reseeded:
            raise StaleError("late message: the job has been given another seed")
        if not set(accept.inherited) <= set(self.status.invited):
            raise ProtocolError("a contributor to the release that the job goes on from is not invited")
        if not 0 < accept.values <= self._max_values or accept.min_contributors < 2:
            raise ProtocolError(
                f"out-of-range terms: an update has 1 to {self._max_values} values (the aggregator's "
                "`max_values`, or its free disk), and a round at least 2 contributors"
            )
        if self.status.stage != Stage.STAGE_INVITING and len(self._groups_by_terms({silo: accept})) > 1:
            raise ProtocolError("it holds another base model, tokenizer or starting adapter than the others")
        remaining = len(self.status.invited) - len(self.status.left)
        if self.status.stage != Stage.STAGE_INVITING and accept.min_contributors > remaining:
            raise ProtocolError(
                f"it needs {accept.min_contributors} contributors, and only {remaining} remain"
            )
        self.record.accepted[silo].CopyFrom(accept)

    def _reseed(self) -> None:
        if not self.status.reseeded:
            if self.status.stage != Stage.STAGE_INVITING:
                raise StaleError("late message: training has begun")
            self.status.reseeded = True
            self.record.ClearField("accepted")

    def _take_verdict(self, statement: Statement, signed: Signed) -> None:
        """A site's first verdict stands, unless it is held back for the sign-off that is now asked for."""
        audited = self.status.round - 1 if self.status.stage == Stage.STAGE_AUDITING else None
        if (
            statement.round != (self.status.sign_off_round or audited)
            or statement.author not in self.contributors
        ):
            raise StaleError(f"no verdict is due from {statement.author}")
        if statement.author in self.waiting_for():
            self.status.verdicts[statement.author].CopyFrom(signed)

    def _inherited(self) -> set[str]:
        return {silo for accept in self.record.accepted.values() for silo in accept.inherited}

    def _groups_by_terms(self, newcomers: dict[str, Accept]) -> list[str]:
        """The members, grouped by the terms that they accepted."""
        groups = defaultdict(list)
        for silo, accept in ({silo: self.record.accepted[silo] for silo in self.members} | newcomers).items():
            groups[accept.terms, accept.values, *accept.inherited].append(silo)
        return sorted(", ".join(sorted(silos)) for silos in groups.values())

    def _least(self) -> int:
        return least_contributors(self.record, self.members)

    def _check_members(self) -> None:
        left = set(self.status.left)
        # A contributor that leaves without a verdict makes a release impossible.
        owing = (self.contributors | set(self.record.pinned)) - set(self.status.verdicts)
        too_few = (
            self.status.stage != Stage.STAGE_AUDITING and len(self.status.invited) - len(left) < self._least()
        )
        if left & owing or too_few:
            cause = list_reasons(self.status.left)
            kind = RunError if self.record.faulted else InputError
            raise kind(cause or f"a site needs {self._least()} contributors, and fewer were invited")

    def waiting_for(self) -> set[str]:
        if self.status.stage == Stage.STAGE_INVITING:
            return set(self.status.invited) - set(self.record.accepted) - set(self.status.left)
        if self.round is not None:
            return self.round.waiting_for(self.members)
        signing = self.status.sign_off_round
        given = {name for name, one in self.status.verdicts.items() if not (signing and _is_held(one))}
        return self.contributors - given

    def _stuck(self, now: float) -> bool:
        """Nobody who is awaited is both present and on time."""
        present = self.liveness.present(self.waiting_for(), now)
        return not any(self.liveness.is_on_time(silo, self._stage_began, now) for silo in present)

    def _settle_invitations(self, now: float) -> None:
        if len(groups := self._groups_by_terms({})) > 1:
            raise InputError(
                f"the silos hold different base models, tokenizers or starting adapters "
                f"({' / '.join(groups)}); give the job a `revision`, and run one version of Reticent"
            )
        stuck = self._stuck(now)
        enough = len(self.members) >= self._least() and self._inherited() <= self.members
        self._cause = ""
        if stuck and enough:
            self.status.stage, self.status.round = Stage.STAGE_TRAINING, 1
            self._open_round(now)
        elif stuck:
            self._cause = f"no answer from {', '.join(sorted(self.waiting_for()))}"
        if self.liveness.out_of_patience(stuck and not enough, now):
            raise RunError(self._cause)

    def _open_round(self, now: float) -> None:
        chunks = ChunkLayout(max((self.record.accepted[silo].values for silo in self.members), default=0))
        self.relay, self.traffic, self._stage_began = Relay(chunks, self._folder), RoundSummary(), now
        if self.status.stage == Stage.STAGE_TRAINING:
            self.round = Round(self.record, self._job.deadlines, self.liveness, chunks, self._folder, now)
        else:
            self.round, self.status.phase = None, Phase.PHASE_UNSPECIFIED

    def _close_round(self, finished: Round, now: float) -> None:
        signed = list(self.record.decoding.values())
        results = [Statement.FromString(one.body).decoded for one in signed]
        if any(result != results[0] for result in results):
            raise RunError(f"the silos decoded different models in round {self.status.round}")
        summary = self.status.rounds.add(round=self.status.round, silos=self.record.pinned)
        summary.MergeFrom(self.traffic)
        summary.seconds = now - finished.started
        del self.record.decoded[:]
        self.record.decoded.extend(signed)
        self.record.ClearField("decoding")
        self.record.ClearField("pinned")
        self.record.decodable = False
        if is_audited(self._job, self.status.round):
            self.status.stage = Stage.STAGE_AUDITING
        self.status.round, self.status.attempt = self.status.round + 1, 0
        self._open_round(now)

    def _holders(self) -> set[str]:
        """The members that are known to hold the present model."""
        decoders = {Statement.FromString(signed.body).author for signed in self.record.decoded}
        return (decoders | (self.round.trained if self.round else set(self.status.verdicts))) & self.members

    def _settle_audit(self, now: float) -> None:
        """Silos do not take the aggregator's word for this: each checks the verdicts itself."""
        self._drop_lapsed_passes()
        missing = self.waiting_for()
        stuck = bool(missing) and self._stuck(now)
        self._cause = f"no verdict from {', '.join(sorted(missing))}" if stuck else ""
        signed = list(self.status.verdicts.values())
        if missing and not stuck:
            self.liveness.out_of_patience(False, now)
            return
        verdicts = self._valid_verdicts()
        ruling = rule_on(
            self._job, self.status.round - 1, self.contributors, verdicts, self.status.passed_round
        )
        # Where training can go on without an absent silo, a round that it cannot audit is passed over.
        goes_on = not ruling.final and len(self.members - missing) >= self._least()
        passed_over = stuck and self._job.fall_back and goes_on and len(verdicts) == len(signed)
        if self.liveness.out_of_patience(stuck and not passed_over, now):
            self._conclude(ruling, self.cause, now)
        elif passed_over:
            self._train_on(ruling, now)
        elif missing:
            return
        elif not self.contributors <= verdicts.keys():
            self._conclude(ruling, "the verdicts are not all valid and about one model", now)
        elif ruling.final:
            self._conclude(ruling, "", now)
        else:
            self._train_on(ruling, now)

    def _settle_sign_off(self, now: float) -> None:
        """A site may be down meanwhile: only `deadlines.approval` limits this wait."""
        self._drop_lapsed_passes()
        missing, left = self.waiting_for(), self.status.left
        if refused := {silo: left[silo] for silo in self.contributors if silo in left}:
            self._decide("withheld", f"it was not signed off. {list_reasons(refused)}")
        elif not missing:
            self._decide(decide(self.contributors, self._valid_verdicts()), self.status.cause)
        elif now - self._stage_began > self._job.deadlines.approval:
            self._decide("withheld", f"no sign-off from {', '.join(sorted(missing))} in `deadlines.approval`")

    def _drop_lapsed_passes(self) -> None:
        """Its auditor signs each again. An objection stays, so that it still stops the job."""
        if not self.waiting_for():
            for name, one in list(self.status.verdicts.items()):
                passes = Statement.FromString(one.body).verdict.finding == Finding.FINDING_PASS
                if (passes or _is_held(one)) and has_lapsed(self._trust, one):
                    del self.status.verdicts[name]

    def _valid_verdicts(self) -> dict[str, Verdict]:
        signed = list(self.status.verdicts.values())
        candidate = Statement.FromString(signed[0].body if signed else b"").verdict.candidate
        return verdicts_on(self._trust, self.status.id, candidate, signed)

    def _train_on(self, ruling: Ruling, now: float) -> None:
        if ruling.passed != self.status.passed_round:
            self.status.passed_round = ruling.passed
            self.record.passed.MergeFrom(self.status.verdicts)
        self.status.ClearField("verdicts")
        self.status.stage = Stage.STAGE_TRAINING
        self._open_round(now)

    def _conclude(self, ruling: Ruling, cause: str, now: float) -> None:
        if ruling.round != (audited := self.status.round - 1):
            self.status.ClearField("verdicts")
            self.status.verdicts.MergeFrom(self.record.passed)
            cause = f"round {audited} did not pass, so round {ruling.round} is released"
        self.status.passed_round = ruling.round
        if ruling.decision != "withheld" and any(map(_is_held, self.status.verdicts.values())):
            self.status.sign_off_round, self.status.cause = ruling.round, cause
            self._stage_began, self._cause = now, ""
        else:
            self._decide(ruling.decision, cause)

    def _decide(self, decision: str, cause: str) -> None:
        if decision != "released":
            self.status.passed_round = 0
        self.end(_STAGE_OF[decision], cause)


def _is_held(signed: Signed) -> bool:
    return awaits_sign_off(Statement.FromString(signed.body).verdict)
