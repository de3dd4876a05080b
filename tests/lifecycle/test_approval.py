"""The site decides: a person approves the job, and signs the release off. The real services, on threads."""

import pytest

from consortium import OFFICER, cli
from reticent.errors import InputError, PolicyError, WithheldError
from reticent.federation.analyst import signed_by_submitter
from reticent.identity import Role
from reticent.release.decision import decide, verdict_label, verdicts_on
from reticent.report import read_report
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.site.job_folder import JobFolder
from reticent.site.outcome import Outcome
from reticent.v1.aggregator_pb2 import JobStatus
from reticent.v1.statement_pb2 import Statement
from reticent_silo.invitation import job_digest
from sites import eventually


@pytest.fixture(autouse=True)
def _usual_policies(consortium):
    for site in consortium.sites:
        site.allow(approval="automatic", submitters=None, floor={}, max_rounds=None, data={})


def labels(consortium, job):
    verdicts = consortium.analyst.status(job).verdicts
    return {name: verdict_label(Statement.FromString(one.body).verdict) for name, one in verdicts.items()}


def test_no_record_is_read_before_approval_and_no_peer_releases_before_the_last_sign_off(consortium):
    a, b = consortium.sites
    a.allow(approval="manual")
    b.allow(approval={"releases": "manual"})
    hidden = a.notes.rename(a.folder / "hidden.csv")  # reading it would decline the job
    job = consortium.submit(name="notes", purpose="Draft discharge letters", rounds=2)
    shown = a.waiting(job, "approval")
    assert (shown["submitter"], shown["submitter_signed"], shown["peers"]) == ("host", True, ["b"])
    assert "purpose: Draft discharge letters" in a.do("job", "show", job)
    eventually(
        lambda: dict(consortium.analyst.status(job).reasons) == {"a": "waiting for its officer's approval"}
    )
    assert not any(path.is_file() for path in (a.state / "jobs" / job).rglob("*"))
    assert a.do("budget", "show", "--json") == {"populations": {}}

    for credential in (
        a.pki / "reader.pem",
        a.pki / "analyst.pem",
        a.pki / "silo.pem",
        b.pki / "officer.pem",
    ):
        for words in (("job", "approve"), ("job", "reject"), ("job", "leave"), ("model", "sign-off")):
            with pytest.raises(InputError, match=r"not of a|may decide nothing"):
                a.do(*words, job, "--credential", credential)
    with pytest.raises(InputError, match="does not wait for sign-off"):
        a.do("model", "sign-off", job)

    a.stop("silo")
    a.do("job", "approve", job, "--digest", shown["digest"])
    a.allow(data={"cap_repeats": False})
    a.start("silo")
    changed = a.waiting(job, "approval")
    with pytest.raises(PolicyError, match="has changed"):
        a.do("job", "approve", job, "--digest", shown["digest"])
    a.stop("silo")
    a.do("job", "approve", job, "--digest", changed["digest"])
    hidden.rename(a.notes)
    a.start("silo")

    model = a.waiting(job, "sign-off")["model_digest"]
    assert b.waiting(job, "sign-off")["model_digest"] == model
    assert "Awaiting sign-off" in (a.folder_of(job) / "draft.html").read_text()
    assert labels(consortium, job) == {"a": "held for sign-off", "b": "held for sign-off"}
    cli("model", "sign-off", b.folder_of(job))
    eventually(lambda: labels(consortium, job) == {"a": "held for sign-off", "b": "pass"})
    sent = list(consortium.analyst.status(job).verdicts.values())
    candidate = Statement.FromString(sent[0].body).verdict.candidate
    trust = consortium.members.credential("b").trust
    assert decide("ab", verdicts_on(trust, job, candidate, sent)) == "withheld"
    assert not any((site.folder_of(job) / "model").exists() for site in consortium.sites)

    a.stop("silo")
    consortium.host.stop("aggregator")
    a.do("model", "sign-off", job, "--digest", model)
    consortium.host.start("aggregator")
    a.start("silo")
    assert consortium.ended(job) == ("released", "")
    assert cli("model", "verify", b.folder_of(job), "--json")["model_digest"] == model

    report = read_report(a.folder_of(job))
    decisions = report.silos["a"].decisions
    assert [one.decision for one in decisions] == ["approved", "approved", "signed off"]
    logged = [(one["action"], one["who"]) for one in a.logged() if OFFICER in one["who"]]
    assert logged == [(one.decision, one.author) for one in decisions]
    assert (report.submitter, report.job["purpose"], report.version) == (
        "host",
        "Draft discharge letters",
        "0.1.0",
    )
    assert report.date > decisions[-1].time and report.silos["a"].data.digest.startswith("sha256:")
    assert report.silos["b"].audit.limits == {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1}
    assert OFFICER in (a.folder_of(job) / "report.html").read_text()
    assert not (a.folder_of(job) / "draft.html").exists() and report.silos["b"].decisions == []


def test_a_changed_job_waits_again_and_a_rejection_reaches_the_submitter(consortium):
    consortium.a.allow(approval="manual", populations={})
    job = consortium.submit(name="notes", privacy={"epsilon": 3})
    assert consortium.a.waiting(job, "approval")["cost"] == {
        "epsilon": 3,
        "delta": 1e-5,
        "unit": "record",
        "population": "(all records)",
        "before": 0,
        "after": None,
        "cap": None,
    }
    with pytest.raises(InputError, match="holds a person's id"):
        consortium.a.do("job", "reject", job, "--reason", "patient-a-003 objects.")
    consortium.a.do("job", "reject", job, "--reason", "No ethics approval")
    assert consortium.ended(job) == ("declined", "a: its officer rejected it: No ethics approval")
    with pytest.raises(InputError, match="over for this site"):
        consortium.a.do("job", "approve", job)


def test_a_model_that_is_refused_its_sign_off_is_withheld_everywhere(consortium):
    consortium.a.allow(approval={"releases": "manual"})
    consortium.a.waiting(job := consortium.submit(), "sign-off")
    consortium.a.do("job", "reject", job, "--reason", "Too near the limit")
    assert consortium.ended(job) == (
        "withheld",
        "it was not signed off. a: its officer rejected it: Too near the limit",
    )
    for site in consortium.sites:
        report = read_report(site.folder_of(job))
        assert (report.verdict, report.silos["a"].held, report.silos["a"].audit.verdict) == (
            "withheld",
            "sign_off",
            "pass",
        )
        assert not (site.folder_of(job) / "model").exists()
        with pytest.raises(WithheldError, match="held for sign-off"):
            cli("model", "verify", site.folder_of(job))


def test_a_pass_whose_certificate_lapses_while_it_waits_is_signed_again(consortium, monkeypatch):
    a = consortium.a
    a.allow(approval={"releases": "manual"})
    a.waiting(job := consortium.submit(), "sign-off")
    lapsed = Outcome.read(JobFolder(a.state, job).outcome(1)).signed.certificate
    monkeypatch.setattr("reticent_silo.job_ending.has_lapsed", lambda _, signed: signed.certificate == lapsed)
    cli("pki", "renew", "auditor", "--dir", a.folder)
    a.do("model", "sign-off", job)
    assert consortium.ended(job) == ("released", "")
    assert consortium.analyst.status(job).verdicts["a"].certificate != lapsed


def test_a_sign_off_that_comes_too_late_releases_nothing_at_that_site_either(consortium):
    a = consortium.a
    a.allow(approval={"releases": "manual"})
    a.waiting(job := consortium.submit(), "sign-off")
    a.stop("silo")
    consortium.b.do("job", "leave", job, "--reason", "Second thoughts")
    eventually(lambda: consortium.b.jobs.find(job).finished)
    a.do("model", "sign-off", job)
    a.start("silo")
    assert consortium.ended(job)[0] == read_report(a.folder_of(job)).verdict == "withheld"
    assert not (a.folder_of(job) / "model").exists()
    a.do("model", "withdraw", job, "--reason", "In case a peer kept it")


def test_an_approval_holds_through_a_link_to_the_sites_folder(consortium, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "site.yaml").write_text("datasets: {default: {path: notes.csv}}")
    invitation = consortium.analyst.jobs()[0]
    policies = (load_settings(tmp_path / name, SitePolicy) for name in ("site.yaml", "link/site.yaml"))
    assert len({job_digest(invitation, policy) for policy in policies}) == 1


def test_a_model_under_one_sites_floor_is_withheld_and_training_goes_on_meanwhile(consortium):
    consortium.b.allow(floor={"perplexity": 1.01})
    job = consortium.submit(rounds=2)
    assert consortium.ended(job)[0] == "withheld"
    own, other = (read_report(site.folder_of(job)) for site in (consortium.b, consortium.a))
    assert len(own.rounds) == 2 and own.verdict == other.verdict == "withheld"
    assert own.silos["b"].held == other.silos["b"].held == "floor"
    assert "`floor.perplexity` is 1.0" in own.silos["b"].under_floor[0] and not other.silos["b"].under_floor


def test_a_contributor_leaves_and_nothing_is_released(consortium):
    job = consortium.submit(rounds=500)
    eventually(lambda: consortium.analyst.status(job).rounds)
    consortium.b.do("job", "leave", job, "--reason", "The study was closed")
    assert consortium.ended(job) == (
        "declined",
        "b: its officer took it out of the job: The study was closed",
    )
    assert not (consortium.b.state / "jobs" / job).exists()
    assert consortium.b.show(job)["stage"] == "left"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"submitters": ["b"]}, "`submitters` does not list host"),
        ({"max_rounds": 1}, "`max_rounds` is 1, and this job has 2"),
    ],
)
def test_a_job_that_the_policy_forbids_is_declined_without_asking_anyone(consortium, keys, cause):
    consortium.a.allow(approval="manual", **keys)
    stage, said = consortium.ended(consortium.submit(rounds=2))
    assert stage == "declined" and cause in said


def test_the_aggregator_cannot_pass_a_job_off_as_another_members(consortium):
    genuine, trust = consortium.analyst.jobs()[0], consortium.members.credential("a", Role.SILO).trust
    assert signed_by_submitter(trust, genuine)
    for change in ({"submitter": "b"}, {"id": "0" * 32}, {"spec": genuine.spec.replace("text", "text ")}):
        forged = JobStatus()
        forged.CopyFrom(genuine)
        forged.MergeFrom(JobStatus(**change))
        assert not signed_by_submitter(trust, forged)
    genuine.ClearField("submission")
    assert not signed_by_submitter(trust, genuine)
