"""The auditor's signed verdicts: nobody passes by asking again."""

import pytest
from prometheus_client import REGISTRY

from audit.scripted import ScriptedModel, probes_for, texts
from reticent.audit.auditor import Auditor
from reticent.audit.interim import InterimAudit
from reticent.audit.runner import suite_fingerprint
from reticent.errors import PolicyError
from reticent.identity import CertificateAuthority, Credential, Role
from reticent.progress import silent
from reticent.release.decision import decide, verdicts_on
from reticent.settings.audit import AuditPolicy, Limits
from reticent.v1.statement_pb2 import Candidate
from reticent_auditor.metrics import observe

POLICY = AuditPolicy()
PROBES = probes_for(POLICY)
CLEAN, LEAKY = ScriptedModel(), ScriptedModel(recites=texts(PROBES.planted))
BORDERLINE = ScriptedModel(recites=texts(PROBES.planted[:1]))


@pytest.fixture
def ask(tmp_path):
    CertificateAuthority.create(tmp_path / "pki", "a").issue(Role.AUDITOR)
    credential = Credential(tmp_path / "pki", Role.AUDITOR)

    def ask(model, job="job", digest="one", policy=POLICY, again=False, **terms):
        """Of an auditor that has just been restarted."""
        auditor = Auditor(credential, tmp_path, observe)
        candidate = Candidate(model_digest=digest, contributors=["a"])
        question = job, candidate, PROBES, model, policy, silent
        signed, audit = (
            auditor.audit_again(*question) if again else auditor.audit(*question, InterimAudit(**terms))
        )
        return decide(["a"], verdicts_on(credential.trust, job, candidate, [signed])), audit

    return ask


def test_a_round_is_audited_once(ask):
    assert ask(LEAKY)[0] == ask(CLEAN)[0] == "withheld"
    with pytest.raises(PolicyError, match="another candidate"):
        ask(CLEAN, digest="two")
    with pytest.raises(PolicyError, match="other audits"):
        ask(CLEAN, digest="two", round=2, rounds=2)


@pytest.mark.parametrize("policy", [POLICY, AuditPolicy(enforce=False)])
def test_an_audit_that_spends_no_error_rate_cannot_release(ask, policy):
    decision, audit = ask(CLEAN, policy=policy, round=1, rounds=2)
    assert (decision, audit.verdict) == ("withheld", "pass")
    assert ask(BORDERLINE, digest="two", policy=policy, round=2, rounds=2)[0] == "released"


def test_audits_that_can_all_release_share_the_error_rate(ask):
    assert ask(CLEAN, round=1, rounds=2, may_stop=True)[0] == "released"
    decision, audit = ask(BORDERLINE, digest="two", round=2, rounds=2, may_stop=True)
    assert (decision, audit.verdict, audit.alpha) == ("withheld", "inconclusive", 0.025)


def test_audits_in_order_keep_the_whole_error_rate_and_none_passes_after_one_that_did_not(ask):
    terms = {"rounds": 4, "in_order": True}
    decision, audit = ask(BORDERLINE, round=1, **terms)
    assert (decision, audit.alpha) == ("released", 0.05)
    assert ask(LEAKY, digest="two", round=2, **terms)[0] == "withheld"
    decision, audit = ask(CLEAN, digest="three", round=3, **terms)
    assert (decision, audit.verdict) == ("withheld", "inconclusive")
    with pytest.raises(PolicyError, match="other audits"):
        ask(CLEAN, digest="four", round=4, rounds=4)


def test_probing_again_can_take_a_pass_away_and_never_grant_one(ask):
    strict = AuditPolicy(limits=Limits(exposure_bits=0.5))
    assert ask(CLEAN)[1].standard == suite_fingerprint(POLICY) != suite_fingerprint(strict)
    assert ask(CLEAN, again=True)[0] == "released"
    decision, audit = ask(CLEAN, policy=strict, again=True)
    assert (decision, audit.verdict, audit.standard) == ("withheld", "fail", suite_fingerprint(strict))

    ask(LEAKY, job="withheld")
    for job, digest in (("withheld", "one"), ("job", "never audited")):
        with pytest.raises(PolicyError, match="let through"):
            ask(CLEAN, job, digest, again=True)
    waiver = AuditPolicy(enforce=False)
    assert (
        ask(LEAKY, "waived", policy=waiver)[0]
        == ask(CLEAN, "waived", policy=waiver, again=True)[0]
        == "unenforced"
    )


def test_the_figures_go_to_prometheus(ask):
    ask(LEAKY, round=2, rounds=3)
    gauge = REGISTRY.get_sample_value
    assert gauge("reticent_leakage", {"figure": "exposure_bits", "bound": "value"}) == 6
    assert gauge("reticent_leakage_part", {"part": "record_auc", "bound": "value"}) == pytest.approx(0.5)
    assert gauge("reticent_leakage_limit", {"figure": "membership_auc"}) == 0.7
    assert gauge("reticent_audited_round") == 2
    assert gauge("reticent_audited_people", {"outcome": "exposed"}) == 0
