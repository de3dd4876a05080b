"""The one rule for auditing, stopping and falling back, which a job alone and the aggregator both follow."""

import pytest

from reticent.identity.statements import FINDINGS
from reticent.release.decision import is_audited, rule_on
from reticent.settings.job import Job
from reticent.v1.statement_pb2 import Verdict

RULES = {"fall_back": {}, "stop_on_leak": {"stop_on_leak": True}, "last round": {"fall_back": False}}


def job(rule):
    return Job(task="text", model="any", rounds=3, **RULES[rule])


@pytest.mark.parametrize(
    ("rule", "rounds"), [("fall_back", [1, 2, 3]), ("stop_on_leak", [1, 2, 3]), ("last round", [3])]
)
def test_which_rounds_are_audited(rule, rounds):
    assert [number for number in range(4) if is_audited(job(rule), number)] == rounds


@pytest.mark.parametrize(
    ("rule", "findings", "stops_after", "ends_on", "decision"),
    [
        ("fall_back", "pass pass pass", 3, 3, "released"),
        ("fall_back", "pass inconclusive pass", 2, 1, "released"),
        ("fall_back", "pass pass fail", 3, 2, "released"),
        ("fall_back", "fail pass pass", 1, 1, "withheld"),
        ("fall_back", "pass missing missing", 3, 1, "released"),
        ("fall_back", "pass waived waived", 3, 3, "unenforced"),
        ("stop_on_leak", "pass inconclusive pass", 3, 3, "released"),
        ("stop_on_leak", "pass inconclusive fail", 3, 1, "released"),
        ("stop_on_leak", "inconclusive fail pass", 2, 2, "withheld"),
        ("last round", "- - inconclusive", 3, 3, "withheld"),
    ],
)
def test_a_job_ends_on_its_last_pass_and_one_sites_finding_is_enough(
    rule, findings, stops_after, ends_on, decision
):
    passed = 0
    for number, finding in enumerate(findings.split(), 1):
        if finding == "-":
            continue
        verdicts = {"a": Verdict(finding=FINDINGS["pass"])}
        if finding != "missing":
            verdicts["b"] = Verdict(
                finding=FINDINGS.get(finding, FINDINGS["fail"]), waived=finding == "waived"
            )
        ruling = rule_on(job(rule), number, "ab", verdicts, passed)
        passed = ruling.passed
        if ruling.final:
            break
    assert (ruling.final, number, ruling.round, ruling.decision) == (True, stops_after, ends_on, decision)
