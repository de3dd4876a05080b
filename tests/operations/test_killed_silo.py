"""A federated job under DP, in which one silo is a process that is killed, stopped and restored."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from loans import LOANS, schema_of, write_loans
from members import Members
from reticent.errors import PolicyError
from reticent.federation.analyst import Analyst
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.monitoring.actions import FILE, read_actions
from reticent.privacy.ledger import Ledger
from reticent.report import read_report
from reticent.settings.job import Job
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import AnalystConfig, Host
from reticent.simulation.ports import free_addresses
from reticent.storage.database import Database
from sites import Site, eventually

JOB, ROUNDS = "0" * 32, 2


def value(name, **labels):
    return REGISTRY.get_sample_value(f"reticent_{name}", labels)


def test_kill_9_never_lowers_the_ledger_and_each_round_is_charged_once(tmp_path, monkeypatch):
    from reticent.site.job import SiteJob
    from reticent.site.job_folder import JobFolder
    from reticent.site.state import SiteState

    monkeypatch.setattr("reticent_silo.service.BUDGET_SECONDS", 0.5)
    members, (address, metrics) = Members(tmp_path, ["host", "a", "b"]), free_addresses(2)
    host, a, b = (Site(members, name, address) for name in ("host", "a", "b"))
    schema = schema_of(LOANS).model_dump(mode="json")
    for site in (a, b):
        loans = {"path": str(write_loans(site.folder / "loans.csv", 100)), "size": 100, "schema": schema}
        policy = {
            "peers": ["a", "b"],
            "min_contributors": 2,
            "datasets": {"default": loans},
            "populations": {"customers": {"epsilon": 5}},
            "audit": {"enforce": False, "canaries": 0},
        }
        (site.folder / "site.json").write_text(json.dumps(policy))
    b.configure("silo", metrics=metrics)
    table = {"task": "table", "schema": schema, "rounds": ROUNDS}
    job = Job.model_validate({**table, "privacy": {"epsilon": 3}, "deadlines": {"absence": 600}})
    state, marks = a.folder / "silo", tmp_path / "marks"
    marks.mkdir()

    def start(stack):
        arguments = ["-m", "fragile", marks, "serve", "silo", "--config", a.config("silo")]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
        process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], env=environment))
        stack.callback(process.kill)
        return process

    def charges():
        return [fact for fact in Ledger(state).facts() if fact[0] != "job"]

    with ExitStack() as stack:
        for site, service in ((host, "aggregator"), (a, "auditor"), (b, "auditor"), (b, "silo")):
            stack.enter_context(site.serving(service))
        assert value("epsilon_left", population="customers") == 5
        analyst = Analyst(AnalystConfig(pki=members.pki("host"), host=Host(name="host", address=address)))
        eventually(lambda: analyst.submit(job, JOB))
        seen = []
        # The noise is drawn and lost; then it is drawn again, and bound to the same charge.
        for step, kinds in (("training", ["charge"]), ("bound", ["charge", "update"])):
            (marks / f"kill-{step}").touch()
            assert start(stack).wait() == -signal.SIGKILL
            assert charges()[: len(seen)] == seen and [fact[0] for fact in charges()] == kinds
            seen = charges()
        a.run("backup", "silo", "--out", tmp_path / "backup")
        process = start(stack)
        for site in (a, b):
            eventually((site.folder / "silo/runs" / JOB / "report.json").exists)
        process.terminate()
        assert process.wait() == 0
        assert [one.action for one, _ in read_actions(state / FILE)].count("trained") == ROUNDS
        spent, privacy = charges(), read_report(state / "runs" / JOB).silos["a"].privacy
        assert spent[:2] == seen and len(spent) == 2 * ROUNDS and 2.97 <= privacy.epsilon <= 3
        eventually(lambda: value("epsilon_spent", population="customers") == privacy.epsilon)

        shutil.rmtree(state)
        a.run("restore", "silo", tmp_path / "backup")
        assert charges() == seen
        a.run("reconcile", "silo")
        assert charges() == spent

    # A backup from before the job has none of the canaries that were trained on.
    shutil.rmtree(state / "jobs")
    policy = load_settings(a.folder / "site.json", SitePolicy)
    folder = JobFolder(state, JOB)
    journal = Journal(Database(state / "journal.sqlite", MIGRATIONS), JOB, folder.weights)
    with pytest.raises(PolicyError, match="lost its canaries"):
        SiteJob(job, policy, SiteState(state, "a"), folder, journal)
