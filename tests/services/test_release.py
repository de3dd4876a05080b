"""No release without evidence."""

import pytest

from members import Members
from reticent.identity import Role
from reticent.identity.statements import FINDINGS, sign
from reticent.release.decision import decide, verdicts_on
from reticent.v1.statement_pb2 import Candidate, Statement, Verdict

CANDIDATE = Candidate(
    model_digest="sha256:1",
    base_model="base",
    base_revision="r",
    base_digest="sha256:2",
    tokenizer_digest="sha256:3",
    contributors=["a", "b"],
)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    return Members(tmp_path_factory.mktemp("members"), ["a", "b", "c"])


def verdict(
    members, name, finding="pass", *, waived=False, role=Role.AUDITOR, job="job", candidate=CANDIDATE
):
    said = Statement(job=job, verdict=Verdict(candidate=candidate, finding=FINDINGS[finding], waived=waived))
    return sign(members.credential(name, role), said)


def decision(members, *signed):
    return decide(
        CANDIDATE.contributors, verdicts_on(members.credential("a").trust, "job", CANDIDATE, signed)
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("pass", False), ("pass", False), "released"),
        (("pass", True), ("pass", False), "released"),
        (("pass", False), ("fail", False), "withheld"),
        (("pass", False), ("inconclusive", False), "withheld"),
        (("fail", True), ("pass", False), "unenforced"),
        (("pass", True), ("fail", False), "withheld"),
        (("fail", True), ("fail", False), "withheld"),
    ],
)
def test_every_site_has_a_veto_that_only_it_can_waive(members, first, second, expected):
    signed = [
        verdict(members, name, word, waived=waived)
        for name, (word, waived) in {"a": first, "b": second}.items()
    ]
    assert decision(members, *signed) == expected


def test_a_pass_counts_only_from_the_contributors_own_auditor_for_this_job(members):
    own = verdict(members, "a")
    assert decision(members, own) == "withheld"
    for stand_in in (
        own,
        verdict(members, "c"),
        verdict(members, "b", role=Role.SILO),
        verdict(members, "b", job="x"),
    ):
        assert decision(members, own, stand_in) == "withheld"


@pytest.mark.parametrize("field", [field.name for field in Candidate.DESCRIPTOR.fields])
def test_a_verdict_binds_every_part_of_the_candidate(members, field):
    other = Candidate()
    other.CopyFrom(CANDIDATE)
    other.ClearField(field)
    assert decision(members, verdict(members, "a"), verdict(members, "b", candidate=other)) == "withheld"


def test_a_pass_does_not_undo_a_fail(members):
    passed, failed = verdict(members, "b"), verdict(members, "b", "fail")
    assert decision(members, verdict(members, "a"), passed, failed) == "withheld"
    assert decision(members, verdict(members, "a"), failed, passed) == "withheld"
