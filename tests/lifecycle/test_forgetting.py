"""A person can be forgotten, at a served site. The real services, on threads."""

import json
import shutil

import pytest

from consortium import AUDIT, cli, files_holding, mark, patient
from reticent.audit import auditor
from reticent.errors import PolicyError
from reticent.report import read_report
from reticent.site.plan import Plan
from sites import eventually


def probes(site, job):
    return Plan.read(site.state / "jobs" / job / "plan.json").probes


def number_of(probe):
    return int(probe.subject[-3:])


def traces(site, number):
    """Of the person's id, their note and their record number, in all that the site's services keep."""
    folders = (site.folder / name for name in ("silo", "auditor", "retriever", "index"))
    texts = patient(site.name, number), mark(site.name, number), f"77{number:05}"
    return [f"{folder.name}/{path}" for folder in folders for path in files_holding(folder, *texts)]


def add_notes(site):
    flags = "--readers", "public", "--subject", "patient_id", "--pki", site.pki, "--json"
    return eventually(lambda: cli("index", "add", site.addresses["retriever"], site.notes, *flags))


@pytest.fixture
def names_everyone(monkeypatch):
    """As if every probed record and person had come out, under `name_records`."""
    run_audit = auditor.run_audit

    def naming(inference, probes, *more, **options):
        names = {
            "leaked_records": tuple(one.id for one in probes.members),
            "exposed_subjects": tuple(one.name for one in probes.people.members),
        }
        return run_audit(inference, probes, *more, **options).model_copy(update=names)

    monkeypatch.setattr(auditor, "run_audit", naming)


def test_no_byte_of_a_forgotten_person_stays_and_later_jobs_leave_them_out_also_after_a_restore(
    consortium, tmp_path, names_everyone
):
    a = consortium.a
    a.allow(audit=AUDIT | {"name_records": True})
    a.stop("silo")
    a.configure("silo", retriever=a.addresses["retriever"])
    a.start("silo", "retriever")
    assert add_notes(a)["documents"] == 20
    first = consortium.release(name="notes")
    a.allow(floor={"perplexity": 1.01})
    assert consortium.ended(consortium.submit(seed=1))[0] == "withheld"  # its report has names, and no probes
    a.allow(floor={})
    kept = probes(a, first)
    trained, held, other = number_of(kept.members[0]), number_of(kept.held_out[0]), number_of(kept.members[1])
    assert {path.partition("/")[0] for path in traces(a, trained)} == {"silo", "index"}
    assert sum(path.endswith("report.html") for path in traces(a, trained)) == 2
    for service in ("silo", "retriever"):
        a.run("backup", service, "--out", tmp_path / service)

    found = a.do("subject", "find", patient("a", trained), "--json")
    digest = read_report(a.folder_of(first)).model_digest
    assert [(one["job"], one["model_digest"], one["trained"]) for one in found["releases"]] == [
        (first, digest, True)
    ]
    assert found["indexes"] == [{"index": a.addresses["retriever"], "documents": 1}] and not found["unknown"]
    assert a.do("subject", "find", patient("b", trained), "--json")["releases"] == []
    with pytest.raises(PolicyError, match="may decide nothing"):
        a.do("subject", "forget", patient("a", trained), "--credential", consortium.b.pki / "officer.pem")

    receipts = [
        a.do("subject", "forget", spelt, "--json")
        for spelt in (patient("a", trained), patient("a", held).lower())
    ]
    assert [one["train_again"] for one in receipts] == [[first], []]
    assert all(one["probes"] and one["indexes"] and one["auditor_has_copy"] for one in receipts)
    (tmp_path / "receipt.json").write_text(json.dumps(receipts[0]))
    assert (
        cli("subject", "verify", tmp_path / "receipt.json", "--pki", consortium.b.pki, "--json")["signer"]
        == "a"
    )
    (tmp_path / "receipt.json").write_text(json.dumps(receipts[0] | {"train_again": []}))
    with pytest.raises(PolicyError, match="was changed"):
        cli("subject", "verify", tmp_path / "receipt.json", "--pki", a.pki)

    def check(seed_was_used):
        assert traces(a, trained) == traces(a, held) == []
        assert sum(path.endswith("report.html") for path in traces(a, other)) >= 2
        assert add_notes(a) == {"documents": 18, "passages": 18, "left_out": 2, "unchanged": 18}
        report = read_report(a.folder_of(consortium.release(name="notes")))
        data = report.silos["a"].data
        assert data.training_records + data.held_out_records == 18 and report.job["seed"] not in seed_was_used
        assert traces(a, trained) == traces(a, held) == []
        return report.job["seed"]

    seed = check({0})
    stage, cause = consortium.ended(consortium.submit(**{"from": first}))
    assert stage == "declined" and "may no longer use" in cause

    a.stop("silo", "retriever")
    for folder in ("silo", "retriever", "index"):
        shutil.rmtree(a.folder / folder)
    for service in ("silo", "retriever"):
        a.run("restore", service, tmp_path / service)
        assert traces(a, trained)
        a.run("reconcile", service)
    assert traces(a, trained) == []
    a.start("silo", "retriever")
    check({0, seed})
    found = a.do("subject", "find", patient("a", trained), "--json")
    assert found["forgotten"] and len(found["unknown"]) == 1  # the job that the backup lacks


@pytest.mark.parametrize("running", [True, False])
def test_a_job_that_holds_their_records_is_left_and_its_copies_are_deleted(consortium, running):
    b, number = consortium.b, 5 + running
    b.allow(approval={"releases": "manual"})
    (b.folder / "retriever.yaml").write_text(b.config("retriever").read_text())
    b.start("retriever")
    add_notes(b)
    b.waiting(job := consortium.submit(), "sign-off")
    b.stop("retriever", *["silo"] * (not running))
    assert b.do("subject", "find", patient("b", number), "--json")["unfinished"] == [job]
    receipt = cli("subject", "forget", patient("b", number), "--state", b.state, "--json")
    assert (receipt["jobs_ended"], receipt["indexes"]) == (
        [job],
        [{"index": str(b.folder / "index"), "documents": 1}],
    )
    assert traces(b, number) == [] and receipt["auditor_has_copy"]
    b.start(*["silo"] * (not running))
    stage, cause = consortium.ended(job)
    assert stage == "withheld" and "may no longer use some of this job's records" in cause
