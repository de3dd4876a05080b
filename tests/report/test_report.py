"""report.json, report.html and the terminal's summary."""

import json
import math
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from audit.scripted import TEXT, ScriptedModel, probes_for, texts, whole
from audit.ward import Knowing, notes_of, patients
from reticent.audit import Audit
from reticent.audit.probes import make_probes
from reticent.audit.runner import run_audit
from reticent.errors import InputError, RunError
from reticent.evaluation.result import Utility
from reticent.report import Report, read_report
from reticent.report.files import write_report
from reticent.report.model import (
    DataReport,
    PeerAudit,
    PrivacyReport,
    RoundAudit,
    RoundReport,
    SiloReport,
    merge_reports,
)
from reticent.report.text import summary
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job

POLICY, WAIVED = AuditPolicy(), AuditPolicy(enforce=False, canaries=0)
PROBES = probes_for(POLICY)
PASS = run_audit(ScriptedModel(), PROBES, POLICY)
FAIL = run_audit(ScriptedModel(recites=texts(PROBES.planted)), PROBES, POLICY)
EMPTY = run_audit(ScriptedModel(), probes_for(WAIVED, 0, 0), WAIVED)
UTILITY = Utility(base=100, tuned=25, tokens=1000)
DATA = DataReport(
    declared_size=300,
    training_records=150,
    held_out_records=150,
    duplicates=0,
    split_records=0,
    truncated_records=0,
)


def report_of(site, audits, verdict="released", utility=UTILITY, **changes):
    silos = {
        name: SiloReport(audit=audit, utility=utility, data=DATA)
        if name == site
        else SiloReport(audit=PeerAudit(verdict=audit.verdict, enforced=audit.enforced))
        for name, audit in audits.items()
    }
    fields = {
        "model_digest": "sha256:" + "ab" * 32,
        "job": {"name": "notes", "model": "distilbert/distilgpt2"},
        "base_model": {"name": "distilbert/distilgpt2"},
        "rounds": [RoundReport(round=1, silos=list(audits), seconds=4, bytes_sent=1000)],
    }
    return Report(verdict=verdict, utility=utility, silos=silos, **fields | changes)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_a_released_report_has_the_documented_keys_and_a_self_contained_page(tmp_path):
    report = report_of("a", {"a": PASS, "b": PASS})
    write_report(report, tmp_path)
    assert read_report(tmp_path) == report

    document = json.loads((tmp_path / "report.json").read_text())
    assert (document["format"], document["utility"]["metric"]) == (1, "perplexity")
    assert document["silos"]["a"]["privacy"] is None
    figures = ("membership_auc", "exposure_bits", "extraction_rate")
    assert all(document["silos"]["a"]["audit"][name].keys() == {"value", "low", "high"} for name in figures)
    assert document["silos"]["b"]["audit"] == {"verdict": "pass", "enforced": True} | dict.fromkeys(
        (*figures, "limits")
    )

    page = Page(tmp_path)
    assert page.tags.count("svg") == 5
    assert not {"script", "link", "img", "iframe", "object"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))
    assert not re.search(r"url\((?!#)|@import", page.source)
    assert page.source.index("<h1>Released</h1>") < page.source.index("<svg")
    assert "No differential privacy was used" in page.text
    assert "What to try" not in page.text


def test_a_withheld_report_shows_what_leaked_and_keeps_text_as_text(tmp_path):
    markup = "<script>$\\x$</script>"
    changes = {"job": {"name": markup}, "base_model": {markup: markup}, "declined": {"c": markup}}
    write_report(report_of(markup, {markup: FAIL, "b": PASS}, "withheld", **changes), tmp_path)
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert f"found leakage at {markup}." in page.text
    assert PROBES.canaries[0].text in page.text
    assert all(sentence.replace("`", "") in page.text for sentence in FAIL.findings + FAIL.advice)


def test_a_site_that_passed_is_told_whose_audit_withheld_the_model(tmp_path):
    write_report(report_of("a", {"a": PASS, "b": FAIL}, "withheld", utility=None), tmp_path)
    text = Page(tmp_path).text
    assert "found leakage at b." in text
    assert "Ask each institution that gave no pass" in text


def test_an_inconclusive_report_claims_no_leak_and_names_one_step(tmp_path):
    audit = run_audit(ScriptedModel(recites=texts(PROBES.planted[:3])), PROBES, POLICY)
    write_report(report_of("a", {"a": audit}, "withheld"), tmp_path)
    page = Page(tmp_path)
    assert "<h2>What is in doubt</h2>" in page.source
    assert "Lower <code>training.learning_rate</code> from 0.0001 to 7e-05." in page.source


def test_an_overflowed_perplexity_and_an_empty_audit_still_make_strict_json(tmp_path):
    utility = Utility(base=math.nan, tuned=math.inf, tokens=5)
    report = merge_reports([report_of("a", {"a": EMPTY}, "unenforced", utility)])
    write_report(report, tmp_path)
    document = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert document["utility"]["tuned"] == sys.float_info.max
    assert read_report(tmp_path) == report
    assert "too large to measure" in Page(tmp_path).text
    assert "waives the audit" in summary(report)


def test_merging_keeps_each_sites_own_entry_and_pools_utility_by_tokens():
    audits = {"a": PASS, "b": FAIL}
    other = Utility(base=1600, tuned=400, tokens=3000)
    merged = merge_reports([report_of("a", audits, "withheld"), report_of("b", audits, "withheld", other)])
    assert {name: silo.audit for name, silo in merged.silos.items()} == audits
    assert (merged.utility.base, merged.utility.tuned, merged.utility.tokens) == pytest.approx(
        (800, 200, 4000)
    )
    assert merged.rounds == [RoundReport(round=1, silos=["a", "b"], seconds=4, bytes_sent=1000)]


@pytest.mark.parametrize("metric", ["accuracy", "exact_match"])
def test_shares_of_right_answers_pool_by_their_arithmetic_mean(metric):
    audits = {"a": PASS, "b": PASS}
    ours = Utility(metric=metric, base=0, tuned=0.5, tokens=100)
    theirs = Utility(metric=metric, base=0.4, tuned=0.9, tokens=300)
    merged = merge_reports([report_of("a", audits, utility=ours), report_of("b", audits, utility=theirs)])
    assert f"Held-out {metric.replace('_', ' ')}: 30.0% before, 80.0% after." in summary(merged)


def test_only_the_sites_own_copy_names_the_records_that_leaked(tmp_path):
    policy = AuditPolicy(name_records=True, prompt_attacks=2, verbatim_records=2)
    probes = probes_for(policy)
    leaked = probes.members[0].model_copy(update={"id": "<i>note-7"})
    probes = probes.model_copy(update={"members": (leaked, *probes.members[1:])})
    own = report_of("a", {"a": run_audit(ScriptedModel(recites=[leaked.text]), probes, policy)})
    write_report(own, tmp_path)
    text = Page(tmp_path).text
    assert all(part in text for part in (leaked.id, "Chart lookup, beam", "10 tokens, held out"))
    assert leaked.text not in text
    assert "note-7" not in merge_reports([own]).model_dump_json()


def test_only_the_sites_own_copy_names_the_people_who_were_exposed(tmp_path):
    ward, policy = patients("in", [9] + [1] * 70), AuditPolicy(name_records=True)
    probes = make_probes(notes_of(ward), notes_of(patients("out", [1] * 30)), policy, whole, TEXT)
    own = report_of("a", {"a": run_audit(Knowing((ward[0].name, ward[0].mrn)), probes, policy)}, "withheld")
    write_report(own, tmp_path)
    page = Page(tmp_path)
    assert "in-0" in page.text and "1 of the 71 people" in page.text and ward[0].mrn not in page.source
    merged = merge_reports([own])
    assert "in-0" not in merged.model_dump_json() and merged.silos["a"].audit.people.exposed == 1


def test_a_private_classifiers_report_gives_epsilon_its_limits_and_every_round(tmp_path):
    job = Job(task="classification", model="any", labels=["yes", "no"], privacy={"epsilon": 3})
    audit = run_audit(ScriptedModel(), probes_for(POLICY, job=job), POLICY)
    utility = Utility(metric="accuracy", base=0.5, tuned=0.8, tokens=100)
    privacy = PrivacyReport(
        unit="record", epsilon=2.99, delta=1e-5, noise_multiplier=1.1, sample_rate=0.05, steps=60
    )
    history = [RoundAudit.of(number, audit, utility) for number in (1, 2)]
    silo = SiloReport(audit=audit, privacy=privacy, utility=utility, history=history, earlier_withheld=2)
    settings = {"name": "x", "rounds": 3, "defences": {"goldfish": {"k": 4}, "early_stopping": None}}
    report = report_of("a", {"a": audit}, utility=utility, job=settings, released_round=2)
    report = report.model_copy(update={"silos": {"a": silo}})
    write_report(report, tmp_path)
    text = " ".join(Page(tmp_path).text.split())
    for said in (
        "2.99",
        "ε covers the model's weights, and nothing else",
        "(goldfish) can lessen memorization, and are not differential privacy",
        "Left out, since the model gives a label",
        "Round by round",
        "It is the model of round 2 of 3",
        "Earlier jobs on the same data that were withheld: 2",
    ):
        assert said in text
    assert not any(said in text for said in ("No differential privacy", "erplexity", "not measured"))
    assert "exposure does not apply" in summary(report)
    assert "ε = 2.99, δ = 1e-05, for each record; the audit's lower bound on ε is" in summary(report)


@pytest.mark.parametrize(
    "other",
    [
        report_of("b", {"a": PASS, "b": PASS}, "withheld"),
        report_of("b", {"a": PASS, "b": PASS}, model_digest="sha256:00"),
        report_of("b", {"a": PASS, "b": FAIL}),
    ],
)
def test_reports_that_disagree_are_not_merged(other):
    with pytest.raises(RunError, match="disagree"):
        merge_reports([report_of("a", {"a": PASS, "b": PASS}), other])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "finished run"),
        ("{", "is not JSON"),
        ("[]", "not a Reticent report"),
        ('{"format": 1}', "verdict: Field required"),
        ('{"format": 2}', "has format 2.*upgrade"),
    ],
)
def test_an_unreadable_report_is_refused_with_the_cause(tmp_path, contents, message):
    if contents:
        (tmp_path / "report.json").write_text(contents)
    with pytest.raises(InputError, match=message):
        read_report(tmp_path)


def test_keys_added_by_a_later_version_are_ignored():
    document = report_of("a", {"a": PASS}).model_dump(mode="json")
    document["later"] = document["silos"]["a"]["audit"]["later"] = 1
    assert isinstance(Report.model_validate(document).silos["a"].audit, Audit)


def test_the_summary_gives_the_verdict_first_and_names_a_missing_audit():
    rounds = [RoundReport(round=1, silos=["a", "gone"], seconds=1, bytes_sent=1)]
    lines = summary(report_of("a", {"a": FAIL}, "withheld", rounds=rounds)).splitlines()
    assert lines[0] == "Withheld. The privacy audit found leakage at a and is missing for gone."
    assert lines[1] == "Held-out perplexity: 100.0 before, 25.0 after."
    assert "extraction 100.0%" in lines[2]


def test_importing_the_audit_and_the_report_loads_neither_torch_nor_matplotlib():
    code = "import sys, reticent.audit, reticent.report; print({'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
