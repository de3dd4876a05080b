"""Two quarters: train, go on with `from`, promote, roll back and withdraw, while an application asks."""

import shutil
import threading
from contextlib import contextmanager

import openai
import pytest

from consortium import AUDIT, cli, write_marked_notes
from reticent.errors import WithheldError
from reticent.federation.withdrawals import WithdrawalFeed
from reticent.identity import Role
from reticent.release.withdrawal import withdrawals_of
from reticent.report import read_report
from reticent.site.plan import Plan
from reticent.v1.statement_pb2 import Statement, Withdrawal
from serving_clients import openai_client
from sites import eventually


def ask(client, model):
    return client.completions.create(model=model, prompt="The patient", max_tokens=12).choices[0].text


@contextmanager
def asking(client, model):
    """Gives every answer, and every error, that two callers get for as long as the block lasts."""
    answers, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.25):
            try:
                answers.append(ask(client, model))
            except openai.OpenAIError as error:
                answers.append(error)

    threads = [threading.Thread(target=keep_asking) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def listed(site):
    return {one["run"][-32:]: one for one in cli("model", "list", site.state, "--json")["models"]}


def test_two_quarters(consortium, tmp_path):
    a, b = consortium.sites
    first = consortium.release(name="notes")
    cli("model", "alias", "production", a.folder_of(first))
    with (
        openai_client(a.https, a.pki, key=a.key(Role.READER)) as client,
        asking(client, "production") as answers,
    ):
        for site in consortium.sites:
            write_marked_notes(site.notes, site.name, range(10, 40))
            site.allow(audit=AUDIT | {"holdout": 0.05 if site is a else 0.6})
        second = consortium.release(
            name="notes",
            privacy={"epsilon": 8},
            training={"learning_rate": 0.05, "batch_size": 8},
            **{"from": first},
        )
        old, new = ask(client, first), ask(client, second)
        assert old != new and ask(client, "notes") == old  # a name stays with the first that had it
        for job, answer in ((second, new), (first, old)):
            a.do("model", "alias", "production", job)
            assert ask(client, "production") == answer
            count = len(answers)
            eventually(lambda count=count, answer=answer: answers[count:][-2:] == [answer] * 2)

        parent, report = (read_report(a.folder_of(job)) for job in (first, second))
        (ancestor,) = report.lineage
        assert report.parent == ancestor.model_digest == parent.model_digest
        assert (ancestor.job, ancestor.audits, ancestor.privacy) == (first, {"a": "pass", "b": "pass"}, None)
        assert report.utility.tuned < report.utility.base
        assert [(one.job, one.verdict) for one in report.silos["a"].audit.earlier] == [(first, "pass")]
        cli("model", "export", a.folder_of(second), "--no-merged", "--out", tmp_path / "export")
        for page in (tmp_path / "export/README.md", a.folder_of(second) / "report.html"):
            assert "trained without differential privacy, so no ε covers" in page.read_text()
        for site in consortium.sites:  # whichever way the hold-out moved, no control was ever trained on
            before, after = (
                Plan.read(site.state / "jobs" / job / "plan.json").probes for job in (first, second)
            )
            members = {one.subject for one in (*before.members, *after.members)}
            assert members.isdisjoint(one.subject for one in (*before.held_out, *after.held_out))
            assert after.earlier[first].canaries == before.canaries

        a.do("model", "alias", "production", second)
        b.run("backup", "silo", "--out", tmp_path / "backup")
        gone = b.do("model", "withdraw", first, "--reason", "Wrong doses", "--json")
        assert gone["descendants"] == [str(b.folder_of(second))]
        eventually(lambda: withdrawals_of(a.folder_of(first)))
        for name in (first, "notes"):  # nobody promoted the second under that name
            with pytest.raises(openai.NotFoundError):
                ask(client, name)
        assert ask(client, "production") == new
    assert set(answers) == {old, new}

    assert listed(a)[first]["cause"] == "withdrawn by b: Wrong doses"
    assert (listed(a)[second]["status"], listed(a)[second]["withdrawn_ancestors"]) == ("released", [first])
    eventually(lambda: "b withdrew this model" in (a.folder_of(first) / "report.html").read_text())
    with pytest.raises(WithheldError, match="withdrawn by b"):
        a.do("model", "alias", "production", first)
    for job in (first, second):
        stage, cause = consortium.ended(consortium.submit(**{"from": job}))
        assert stage == "declined" and f"no release of job {job}" in cause and str(a.state) not in cause

    assert b'"withdrawal"' in (b.folder / "auditor/witness.sqlite").read_bytes()
    b.stop("silo")
    shutil.rmtree(b.state)
    b.run("restore", "silo", tmp_path / "backup")
    b.run("reconcile", "silo")
    assert listed(b)[first]["status"] == "withdrawn"
    b.start("silo")

    # A member that did not contribute cannot withdraw a model. One that did can, while the host is away.
    stranger = WithdrawalFeed(consortium.address, consortium.members.credential("host"))
    stranger.send(Statement(job=second, withdrawal=Withdrawal(reason="no", recipients=["a", "b"])))
    consortium.host.stop("aggregator")
    b.do("model", "withdraw", second, "--reason", "While the host was away")
    assert listed(a)[second]["status"] == "released"
    consortium.host.start("aggregator")
    eventually(lambda: withdrawals_of(a.folder_of(second)))
    assert [(one.institution, one.reason) for one in withdrawals_of(a.folder_of(second))] == [
        ("b", "While the host was away")
    ]
