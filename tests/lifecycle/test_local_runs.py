"""Versions, sign-off, the floor and forgetting, for one institution alone."""

import json
import shutil

import pytest

from consortium import AUDIT, cli, files_holding, mark, patient, write_marked_notes
from loans import LOANS, schema_of, write_loans
from members import Members
from reticent import api
from reticent.audit import auditor
from reticent.errors import InputError, PolicyError, WithheldError
from reticent.experts.released import open_expert
from reticent.report import read_report
from reticent.report.text import summary
from reticent.serving.model_server import serving_releases
from reticent.settings.job import Job
from reticent.settings.service import ModelServing
from reticent.simulation.ports import free_addresses
from reticent.site.job import SiteJob
from reticent.site.plan import Plan
from reticent.site.trainers import open_trainer


class Work:
    def __init__(self, folder, model):
        self.folder, self.model, self.state = folder, str(model), folder / "state"
        self.notes = write_marked_notes(folder / "notes.csv", "a", range(20))

    def job(self, parent=None, **keys):
        usual = {"task": "text", "model": self.model, "rounds": 1, "training": {"learning_rate": 5e-3}}
        return usual | keys | {"from": parent and str(self.run(parent))}

    def run(self, name):
        return self.folder / "runs" / name

    def train(self, name, parent=None, policy=None, flags=None, **keys):
        flags = {"subject": "patient_id", "state": self.state, "site": {"audit": AUDIT} | (policy or {})} | (
            flags or {}
        )
        return api.train(self.job(parent, **keys), self.notes, self.run(name), **flags)

    def probes(self, report):
        return Plan.read(self.state / "probes" / report.job["id"] / "local.json").probes


@pytest.fixture
def work(tmp_path, tiny_folder):
    return Work(tmp_path, tiny_folder)


def test_a_run_goes_on_from_a_release_and_a_withdrawal_flags_its_descendants(work):
    first = work.train("q1")
    second = work.train("q2", "q1", training={"learning_rate": 1e-9})
    assert second.parent == first.model_digest and second.utility.base == first.utility.base
    assert second.utility.tuned == pytest.approx(first.utility.tuned, rel=1e-4)
    third = work.train("q3", "q2")
    assert (
        [one.job for one in third.silos["local"].audit.earlier]
        == [one.job for one in third.lineage]
        == [first.job["id"], second.job["id"]]
    )
    planned = api.plan(
        work.job("q1", method={"rank": 4}), work.notes, site={"audit": AUDIT}, state=work.state
    )
    assert planned.problems == ["the job must have the same `method` as the release that it goes on from"]
    with pytest.raises(PolicyError, match="same `method`"):
        work.train("other", "q1", method={"rank": 4})
    with pytest.raises(InputError, match="give the --state"):
        work.train("other", "q1", flags={"state": work.folder / "elsewhere"})

    cli("model", "alias", "production", work.run("q3"))
    members, (listen,) = Members(work.folder / "pki", ["a"]), free_addresses(1)
    served = work.folder, None, members.pki("a"), work.folder, ModelServing(), listen, None
    with serving_releases(*served) as names:
        assert names == ["production", "job", second.job["id"], third.job["id"]]
    gone = cli("model", "withdraw", work.run("q1"), "--reason", "Wrong doses", "--json")
    assert gone["descendants"] == [str(work.run(name)) for name in ("q2", "q3")]
    listed = cli("model", "list", work.folder / "runs", "--json")["models"]
    assert [(one["status"], one["withdrawn_ancestors"], one["aliases"]) for one in listed] == [
        ("withdrawn", [], []),
        ("released", [gone["job"]], []),
        ("released", [gone["job"]], ["production"]),
    ]
    with pytest.raises(WithheldError, match="Wrong doses"):
        api.open_release(work.run("q1"))
    with pytest.raises(PolicyError, match="withdrawn release"):
        work.train("other", "q3")


def test_new_ids_for_the_same_people_are_refused_and_a_duplicates_owner_is_found(work):
    header, *rows = work.notes.read_text().splitlines()
    copies = [row.replace("PATIENT", "TWIN") for row in rows[:4]]
    work.notes.write_text("\n".join([header, *rows, *copies]))
    work.train("q1")
    for person in ("PATIENT-a-000", "TWIN-a-000", "TWIN-a-003"):
        assert len(cli("subject", "find", person, "--state", work.state, "--json")["releases"]) == 1
    work.notes.write_text("\n".join([header, *rows]).replace("PATIENT", "MRN"))
    with pytest.raises(PolicyError, match="name their subjects otherwise"):
        work.train("q2", "q1")


def test_a_leak_of_an_earlier_quarters_canaries_withholds_the_model_that_goes_on_from_it(work):
    """The new quarter's own probes pass, so only the attack on the earlier ones can find it."""
    audit = AUDIT | {"canaries": 16, "limits": AUDIT["limits"] | {"exposure_bits": 4}}
    careless = {"audit": audit | {"enforce": False, "repeats": 20}}
    first = work.train(
        "q1", policy=careless, method={"kind": "full"}, training={"learning_rate": 3e-3, "epochs": 12}
    )
    assert first.verdict == "unenforced"
    gentle = {"policy": {"audit": audit}, "method": {"kind": "full"}, "training": {"learning_rate": 1e-9}}
    with pytest.raises(PolicyError, match="--allow-unenforced"):
        work.train("q2", "q1", **gentle)
    second = work.train("q2", "q1", flags={"allow_unenforced": True}, **gentle)
    found = second.silos["local"].audit
    assert second.verdict == "withheld" and found.exposure_bits.high < 4 < found.earlier[0].exposure_bits.low
    assert f"On the probes of release {first.job['id']}" in summary(second)


@pytest.mark.parametrize(
    "method", [{"aggregate": "frozen_a"}, {"aggregate": "merged"}, {"kind": "compacter", "bottleneck": 16}]
)
def test_each_method_takes_up_the_saved_weights_whatever_its_seed(work, method):
    first, second = (open_trainer(Job.model_validate(work.job(method=method, seed=seed))) for seed in (0, 1))
    first.load(first.weights() + 0.01)
    first.save(work.folder / "first")
    second.go_on_from(work.folder / "first")
    query = [api.releases.Query("The patient", (" was seen",))]
    scores = [one.inference().score(query)[0][0].logprobs for one in (first, second)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_an_experts_card_states_the_privacy_of_its_whole_line(work):
    table, job = (
        write_loans(work.folder / "loans.csv", 300),
        {"task": "table", "schema": schema_of(LOANS), "rounds": 1},
    )

    def train(name, parent, epsilon):
        settings = Job.model_validate(
            job | {"from": parent and str(work.run(parent)), "privacy": epsilon and {"epsilon": epsilon}}
        )
        report = api.train(settings, table, work.run(name), state=work.state, site={"audit": AUDIT})
        return open_expert(work.run(name))[1].epsilon, summary(report)

    assert train("q1", None, 1)[0] == 1
    epsilon, said = train("q2", "q1", 2)
    assert epsilon == 3 and "ε is at most 3 and δ at most 2e-05" in said
    train("q3", "q2", None)
    epsilon, said = train("q4", "q3", 1)
    assert epsilon is None and "trained without differential privacy" in said


def test_a_local_release_waits_for_its_sign_off(work):
    held = work.train("q1", policy={"approval": "manual"})
    run = work.run("q1")
    assert held.verdict == "withheld" and "not been signed off at this site" in summary(held)
    assert not (run / "model").exists() and work.train("q1", policy={"approval": "manual"}) == held
    for place in (run, run / ".unsigned"):
        with pytest.raises(WithheldError, match="not been signed off"):
            api.open_release(place)
    cli("model", "sign-off", run)
    report = read_report(run)
    assert report.verdict == api.open_release(run).verdict == "released" and not (run / ".unsigned").exists()
    assert [one.digest for one in report.silos["local"].decisions] == [held.model_digest]


def test_a_model_that_writes_gibberish_is_not_shown_green_and_a_floor_withholds_it(work):
    rows = [
        f"{n},Is note {n} normal?,the patient record is normal and the pain is left {n}" for n in range(20)
    ]
    work.notes.write_text("\n".join(["patient_id,prompt,response", *rows]))
    spoilt = {"task": "instruction", "training": {"learning_rate": 1e-4}}
    report = work.train("plain", **spoilt)
    assert report.verdict == "released" and report.utility.rouge_l.tuned < 0.2
    assert "did not improve its" in summary(report) and "ROUGE-L" in summary(report)
    assert '<header class="inconclusive">' in (work.run("plain") / "report.html").read_text()

    floor = {"floor": {"rouge_l": 0.5, "accuracy": 0.9}}
    report = work.train("floor", policy=floor, **spoilt)
    assert (report.verdict, report.silos["local"].audit.verdict) == ("withheld", "pass")
    assert "`floor.rouge_l` is 50.0%" in summary(report) and not (work.run("floor") / "model").exists()
    taught = {"method": {"kind": "full"}, "training": {"learning_rate": 3e-3, "epochs": 20}}
    report = work.train("taught", policy=floor, task="instruction", **taught)
    assert report.verdict == "released" and report.utility.rouge_l.tuned > 0.5 > report.utility.rouge_l.base


def test_forgetting_reaches_kept_probes_unfinished_runs_and_indexes(work, monkeypatch):
    first = work.train("q1")
    member = work.probes(first).members[0].subject
    theirs = member, mark("a", int(member[-3:]))
    add = (
        "--readers",
        "public",
        "--subject",
        "patient_id",
        "--method",
        "bm25",
        "--state",
        work.state,
        "--json",
    )
    cli("index", "add", work.folder / "index", work.notes, *add)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(auditor, "run_audit", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt()))
        work.train("stopped")
    assert {path.partition("/")[0] for path in files_holding(work.folder, *theirs)} == {
        "state",
        "runs",
        "index",
        "notes.csv",
    }
    shutil.copytree(work.folder / "index", backup := work.folder.parent / f"{work.folder.name}-backup")

    found = cli("subject", "find", member, "--state", work.state, "--json")
    assert [(one["job"], one["model_digest"]) for one in found["releases"]] == [
        (first.job["id"], first.model_digest)
    ]
    assert [one["documents"] for one in found["indexes"]] == [1] and len(found["unfinished"]) == 1
    receipt = cli("subject", "forget", member, "--state", work.state, "--json")
    assert (
        files_holding(work.folder, *theirs) == ["notes.csv"] and receipt["jobs_ended"] == found["unfinished"]
    )
    (work.folder / "receipt.json").write_text(json.dumps(receipt), encoding="utf-16")
    assert "was forgotten" in cli("subject", "verify", work.folder / "receipt.json", "--state", work.state)
    (work.folder / "receipt.json").unlink()

    shutil.rmtree(work.folder / "index")
    backup.rename(work.folder / "index")
    for index in ("index", "new-index"):
        assert cli("index", "add", work.folder / index, work.notes, *add)["left_out"] == 1
    data = work.train("stopped").silos["local"].data
    assert (
        data.training_records + data.held_out_records == 19
        and data.digest != first.silos["local"].data.digest
    )
    assert files_holding(work.folder, *theirs) == ["notes.csv"]
    with pytest.raises(PolicyError, match="may no longer use"):
        work.train("q2", "q1")


def test_runs_that_cannot_be_known_about_are_named(work):
    work.notes.write_text(work.notes.read_text().replace("patient_id", "ward").replace("id,", "line,", 1))
    nameless = work.train("nameless", flags={"subject": None, "text": "note"})
    (unknown,) = cli("subject", "find", patient("a", 1), "--state", work.state, "--json")["unknown"]
    assert (unknown["job"], unknown["why"]) == (nameless.job["id"], "some of its records name no subject")

    (work.state / "subjects.sqlite").unlink()  # as an earlier version left the state
    shutil.rmtree(work.state / "probes")
    assert "before this state listed" in cli("subject", "find", patient("a", 1), "--state", work.state)
    assert "were not attacked again" in summary(
        work.train("q2", "nameless", flags={"subject": None, "text": "note"})
    )


def test_a_run_that_is_resumed_after_its_audit_is_still_released(work, monkeypatch):
    audit = SiteJob.audit

    def stopped_after(*arguments):
        audit(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SiteJob, "audit", stopped_after)
        work.train("q1")
    assert work.train("q1").verdict == "released"
