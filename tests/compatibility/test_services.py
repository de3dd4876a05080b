"""Today's services start on the state that each release's services left."""

import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from compatibility.released import assert_keeps
from consortium import files_holding
from reticent.experts.remote import ExpertClient
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.identity import Role
from reticent.identity.keys import ApiKeys
from reticent.progress import silent
from reticent.report import read_report
from reticent.retrieval.remote import RemoteIndex
from reticent.settings.job import Job
from reticent.settings.loader import load_settings, parse_settings
from reticent.settings.policy import SitePolicy
from reticent.site.job import SiteJob
from reticent.site.job_folder import JobFolder
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent_aggregator.store import JobStore
from reticent_auditor.retriever_watch import RetrieverProber
from reticent_silo import reaudit
from sites import eventually


def stored_spec(job):
    store = JobStore(Path("host/aggregator"))
    try:
        return store.get(job).status.spec
    finally:
        store.close()


def test_stored_job_specs_keep_their_meaning(stores):
    tasks = set()
    for name, job in stores.jobs.items():
        parsed = parse_settings(spec := stored_spec(job), Job, origin=name)
        assert_keeps(parsed.model_dump(mode="json"), json.loads(spec), name)
        tasks.add(parsed.task)
    assert tasks == {"text", "instruction", "classification", "retrieval_qa", "table"}


@pytest.mark.parametrize("restored", [False, True])
def test_the_aggregator_knows_its_jobs(stores, restored):
    host, _ = stores.site("host"), stores.site("a")
    if restored:
        shutil.rmtree("host/aggregator")
        host.run("restore", "aggregator", "backups/aggregator")
    with host.serving("aggregator"):
        jobs = {job["name"]: job for job in stores.json("job list --config a/analyst.yaml")["jobs"]}
        released = stores.json(f"job status {stores.jobs['released']} --config a/analyst.yaml")
    assert {name: job["id"] for name, job in jobs.items()} == stores.jobs
    stages = [jobs[name]["stage"] for name in ("released", "declined", "stopped", "table")]
    assert stages == ["released", "declined", "training", "cancelled"]
    assert released["verdicts"] == {"a": "pass", "b": "pass"}


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_silo_takes_up_a_job_that_stopped_in_its_second_round(stores, name):
    """`a` had trained that round, and under DP must give the same update. `b` had not begun it."""
    state, job = Path(name, "silo"), stores.jobs["stopped"]
    site, folder = SiteState(state, name), JobFolder(state, job)
    plan = json.loads(folder.plan.read_text())
    journal = Journal(Database(state / "journal.sqlite", MIGRATIONS), job, folder.weights)
    assert site.ledger.entry(job, name).charged == {"a": 2, "b": 1}[name]
    policy = load_settings(Path(name, "site.yaml"), SitePolicy)
    work = SiteJob(parse_settings(stored_spec(job), Job, origin="the job"), policy, site, folder, journal)
    assert_keeps(json.loads(work.plan.model_dump_json())["probes"], plan["probes"], "probes")
    held = journal.checkpoint()
    assert (held.round, held.contributors) == (1, ("a", "b"))
    update = work.train(held, silent)
    assert update.any() and site.ledger.entry(job, name).charged == 2
    if name == "a":
        assert np.array_equal(update, journal.update())


@pytest.mark.skipif(os.environ.get("RETICENT_FAULTS") != "all", reason="slow; `make test-faults` runs it")
def test_a_consortium_that_is_upgraded_in_the_middle_of_a_job_finishes_it(stores):
    host, *sites = map(stores.site, ("host", "a", "b"))
    runs = [site.folder / "silo/runs" / stores.jobs["stopped"] for site in sites]
    with ExitStack() as stack:
        stack.enter_context(host.serving("aggregator"))
        for site in sites:
            stack.enter_context(site.serving("auditor"))
            stack.enter_context(site.serving("silo"))
        stores.run(f"job watch {stores.jobs['stopped']} --config a/analyst.yaml")
        eventually(lambda: all((run / "report.json").exists() for run in runs))
    for site, report in zip(sites, map(read_report, runs), strict=True):
        assert (report.verdict, [one.silos for one in report.rounds]) == ("released", [["a", "b"]] * 2)
        assert 3.9 < report.silos[site.name].privacy.epsilon <= 4


def test_an_old_model_is_audited_again_with_its_old_probes(stores, monkeypatch):
    monkeypatch.setattr(reaudit, "REQUEST_SECONDS", 0.1)
    site, run = stores.site("a"), Path("a/silo/runs", stores.jobs["released"])
    assert reaudit.latest_audit(run).verdict == "pass"
    with site.serving("auditor"), site.serving("silo"):
        audit = stores.json(f"model probe {run}")
    first = read_report(run).silos["a"].audit
    assert audit["verdict"] == "pass" and (run / "audits/000002.json").exists()
    # The AUC moves in steps, and rounding may swap a few pairs of near-equal scores.
    assert audit["membership_auc"]["value"] == pytest.approx(first.membership_auc.value, abs=0.02)
    assert stores.json(f"model verify {run}")["verdict"] == "released"


def test_a_person_is_forgotten_in_a_state_that_kept_no_list_of_its_people(stores):
    site, job = stores.site("a"), stores.jobs["released"]
    kept = json.loads(Path("a/silo/jobs", job, "plan.json").read_text())["probes"]
    person = kept["members"][0]["subject"]
    withheld = json.loads(Path("a/silo/runs", job, "report.json").read_text())  # such a job kept no probes
    withheld["silos"]["a"]["audit"]["leaked_records"] = [person]
    (other := Path("a/silo/runs", "0" * 32)).mkdir()
    (other / "report.json").write_text(json.dumps(withheld))
    with site.serving("auditor"):
        receipt = stores.json(f"subject forget {person} --config a/silo.json")
    assert (receipt["train_again"], receipt["jobs_ended"]) == ([job], [stores.jobs["stopped"]])
    assert job in {one["job"] for one in receipt["unknown"]}
    assert files_holding(Path("a/silo"), f'"{person}"') == [] and not list(Path("a/silo").rglob("records.*"))
    assert SiteState(Path("a/silo"), "a").subjects.holds_forgotten(job, trained=True)
    assert stores.json(f"model verify a/silo/runs/{job}")["verdict"] == "released"


def test_an_old_policy_asks_nobody_and_limits_nothing_new(stores):
    policy = load_settings(Path("a/site.yaml"), SitePolicy)
    assert (policy.approval.jobs, policy.approval.releases) == ("automatic", "automatic")
    assert (policy.submitters, policy.max_rounds, policy.max_epochs) == (None, None, None)
    assert not policy.floor.model_dump(exclude_defaults=True)


def test_a_silos_backup_is_restored_and_gets_later_charges_from_the_auditor(stores):
    def charges():
        populations = stores.json("budget show --config a/silo.json")["populations"]
        return {job["name"]: job["charged"] for one in populations.values() for job in one["jobs"]}

    site = stores.site("a")
    shutil.rmtree("a/silo")
    site.run("restore", "silo", "backups/silo")
    assert charges() == {"released": 1}
    with site.serving("auditor"):
        site.run("reconcile", "silo")
    assert charges() == {"released": 1, "stopped": 2}
    assert stores.json(f"model verify a/silo/runs/{stores.jobs['released']}")["verdict"] == "released"


@pytest.mark.parametrize("restored", [False, True])
def test_the_retriever_keeps_its_passages_and_its_erasure(stores, restored):
    site = stores.site("a")
    reader = RemoteIndex(site.addresses["retriever"], stores.credential("a", Role.READER))
    with site.serving("auditor"):
        if restored:
            for folder in ("a/retriever", "a/index"):
                shutil.rmtree(folder)
            site.run("restore", "retriever", "backups/retriever")
            assert b"cough fever" in Path("a/index/passages.bin").read_bytes()
            site.run("reconcile", "retriever")
        with site.serving("retriever"):
            (hits,) = eventually(lambda: reader.search(["cough"], 5))
            watch = RetrieverProber(
                site.addresses["retriever"], stores.credential("a", Role.AUDITOR), Path("a/auditor")
            )
            assert watch.probe() == "clean"
    assert [(hit.id, hit.text) for hit in hits] == [("y", "cough rash")]
    assert b"cough fever" not in Path("a/index/passages.bin").read_bytes()


def test_the_expert_service_answers_without_attaching_again(stores):
    host = stores.site("host")
    (weights,) = Path("host/expert").rglob("attachment.safetensors")
    before = weights.read_bytes()
    reader = ExpertClient(host.addresses["expert"], "host", stores.credential("b", Role.READER))
    with host.serving("expert"):
        answers = [reader.ask(f"Income: {income}, Region: north. Was it repaid?") for income in (4400, 300)]
    assert [answer.text for answer in answers] == ["yes", "no"]
    assert (answers[0].expert.name, answers[0].expert.contributors) == ("loans", ("a",))
    assert weights.read_bytes() == before


def test_an_api_key_still_names_its_groups(stores):
    caller = ApiKeys(stores.pki("a")).identify(stores.facts["api_key"], "a")
    assert (caller.role, caller.groups) == (Role.READER, {"staff"})
