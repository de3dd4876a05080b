"""The one rule for when a job's model is audited, when training stops, and which round is released. No I/O.

A job that trains alone, the aggregator and each silo all follow it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from reticent.errors import ProtocolError
from reticent.identity.statements import CertificateVerifier, verdict_name, verify
from reticent.settings.job import Job
from reticent.v1.statement_pb2 import Candidate, Finding, Hold, HoldReason, Signed, Verdict

Decision = Literal["released", "withheld", "unenforced"]


def verdicts_on(
    trust: CertificateVerifier, job: str, candidate: Candidate, signed: Iterable[Signed]
) -> dict[str, Verdict]:
    """Each contributor's gravest genuine verdict on exactly this candidate. All else counts as missing."""
    verdicts: dict[str, Verdict] = {}
    for one in signed:
        try:
            statement = verify(trust, one)
        except ProtocolError:
            continue
        if (
            statement.job == job
            and statement.verdict.candidate == candidate
            and statement.author in candidate.contributors
        ):
            earlier = verdicts.get(statement.author)
            if earlier is None or _gravity(statement.verdict) > _gravity(earlier):
                verdicts[statement.author] = statement.verdict
    return verdicts


def _gravity(verdict: Verdict) -> tuple[bool, bool, bool]:
    objects = verdict.finding != Finding.FINDING_PASS
    return objects, objects and not verdict.waived, verdict.finding == Finding.FINDING_FAIL


def is_veto(verdict: Verdict) -> bool:
    """A fail that its site does not waive."""
    return verdict.finding == Finding.FINDING_FAIL and not verdict.waived


def held_back(verdict: Verdict, reason: HoldReason.ValueType) -> Verdict:
    """What a site sends in the place of a verdict that would release the model."""
    hold = Hold(reason=reason, finding=verdict.finding, waived=verdict.waived)
    return Verdict(
        candidate=verdict.candidate, finding=Finding.FINDING_HELD, limits=verdict.limits, hold=hold
    )


def as_audited(verdict: Verdict) -> Verdict:
    """What the auditor found, by the site's word if that is held back. It is no evidence."""
    if verdict.finding != Finding.FINDING_HELD:
        return verdict
    return Verdict(candidate=verdict.candidate, finding=verdict.hold.finding, waived=verdict.hold.waived)


def awaits_sign_off(verdict: Verdict) -> bool:
    return verdict.finding == Finding.FINDING_HELD and verdict.hold.reason == HoldReason.HOLD_REASON_SIGN_OFF


def signed_off(verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
    """As they would be if every site signed off. It is no evidence either."""
    return {name: as_audited(one) if awaits_sign_off(one) else one for name, one in verdicts.items()}


def verdict_label(verdict: Verdict) -> str:
    if verdict.finding != Finding.FINDING_HELD:
        return verdict_name(verdict.finding)
    return "held for sign-off" if awaits_sign_off(verdict) else "held under its floor"


def decide(contributors: Iterable[str], verdicts: dict[str, Verdict]) -> Decision:
    """A waiver lifts only its own site's veto."""
    needed = set(contributors)
    if not needed or not needed <= verdicts.keys():
        return "withheld"
    objections = [verdicts[name] for name in needed if verdicts[name].finding != Finding.FINDING_PASS]
    if not objections:
        return "released"
    return "unenforced" if all(verdict.waived for verdict in objections) else "withheld"


def is_audited(job: Job, number: int) -> bool:
    """Whether the job waits for verdicts on the model of this round."""
    return number == job.rounds or (number > 0 and job.audits_each_round)


@dataclass(frozen=True)
class Ruling:
    """What follows from the verdicts on one round."""

    final: bool  # training stops here
    decision: Decision  # if the job ends now, and every site that is asked signs it off
    round: int  # whose model that decision is about
    passed: int  # the latest round that every auditor passed; 0 if there is none


def rule_on(
    job: Job, audited: int, contributors: Iterable[str], verdicts: dict[str, Verdict], passed: int
) -> Ruling:
    """A job that would be withheld falls back on `passed`, the ruling before this one's latest pass.

    Only an audit stops training. A model under a site's floor is not released, and the next may be better.
    """
    decision, found = decide(contributors, signed_off(verdicts)), map(as_audited, verdicts.values())
    if job.fall_back:
        stops = any(one.finding != Finding.FINDING_PASS and not one.waived for one in found)
    else:
        stops = job.stop_on_leak and any(map(is_veto, found))
    final = stops or audited >= job.rounds
    if decision == "withheld" and passed and job.audits_each_round:
        return Ruling(final, "released", passed, passed)
    return Ruling(final, decision, audited, audited if decision == "released" else passed)
