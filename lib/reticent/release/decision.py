"""The one rule for when a job's model is audited, when training stops, and which round is released. No I/O.

A job that trains alone, the aggregator and each silo all follow it.
"""

from collections.abc import Iterable
from typing import Literal

from reticent.errors import ProtocolError
from reticent.identity.statements import Signers, verify
from reticent.settings.job import Job
from reticent.v1.statement_pb2 import Candidate, Finding, Signed, Verdict

Decision = Literal["released", "withheld", "unenforced"]
LOCAL = "local"  # the one contributor to a run that was trained alone


def verdicts_on(
    trust: Signers, job: str, candidate: Candidate, signed: Iterable[Signed]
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


def decide(contributors: Iterable[str], verdicts: dict[str, Verdict]) -> Decision:
    """A waiver lifts only its own site's veto."""
    needed = set(contributors)
    if not needed or not needed <= verdicts.keys():
        return "withheld"
    objections = [verdicts[name] for name in needed if verdicts[name].finding != Finding.FINDING_PASS]
    if not objections:
        return "released"
    return "unenforced" if all(verdict.waived for verdict in objections) else "withheld"


def ends_training(job: Job, verdicts: Iterable[Verdict]) -> bool:
    """Whether these verdicts on a round are the job's last, though rounds remain."""
    if job.fall_back:
        return any(verdict.finding != Finding.FINDING_PASS and not verdict.waived for verdict in verdicts)
    return job.stop_on_leak and any(map(is_veto, verdicts))


def conclusion(audited: int, decision: Decision, passed: int) -> tuple[int, Decision]:
    """Which round a job ends on, and how. One that would be withheld falls back on the last that passed."""
    return (passed, "released") if decision == "withheld" and passed else (audited, decision)
