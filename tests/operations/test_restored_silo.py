"""A restore never gives budget back: a silo's stores and its real auditor, with no training."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from reticent.errors import InputError, PolicyError, RunError, UnavailableError, WithheldError
from reticent.federation.journal import Disclosure
from reticent.identity import Role
from reticent.identity.statements import FINDINGS, sign
from reticent.privacy.budget import LedgerEntry
from reticent.privacy.ledger import Ledger
from reticent.privacy.mechanism import Mechanism
from reticent.recovery import backup, witness
from reticent.release.evidence import Evidence, check_release
from reticent.settings.loader import load_settings
from reticent.settings.policy import Population
from reticent.settings.service import SiloConfig
from reticent.site.job_folder import JobFolder
from reticent.storage.files import write_atomic
from reticent.storage.state_folder import exclusive_lock
from reticent.v1.statement_pb2 import Statement, Verdict
from reticent_auditor import witness as at_auditor
from reticent_silo.recovery import WitnessedJournal, open_journal, open_witness
from sites import eventually

JOBS = ["1" * 32, "2" * 32, "3" * 32]
ROUND = Mechanism("record", 1.0, 0.01, 100, 1.0, 8)


class Silo:
    """What a silo's process holds, from one start."""

    def __init__(self, site):
        self.config = load_settings(site.config("silo"), SiloConfig)
        self.witness = open_witness(self.config, site.members.credential("a"))
        self.ledger = Ledger(self.config.site_state or self.config.state)

    def journal(self, job):
        return WitnessedJournal(open_journal(self.config), job, self.config.state / job, self.witness)

    def train(self, job, number):
        self.witness.confirm()
        self.ledger.reserve(LedgerEntry(job, "a", "job", "patients", ROUND, 3), Population())
        self.ledger.charge(job, "a", number, b"start")
        self.ledger.bind(job, "a", number, b"start", b"update")
        self.journal(job).advance(np.zeros(1, np.float32), number - 1)
        self.journal(job).keep_update(np.ones(1, np.float32))

    def charged(self):
        return {entry.job: (entry.charged, entry.mechanism) for entry in self.ledger.entries()}


def restore(site, service, folder):
    for name in {"silo": ("silo", "ledger"), "auditor": ("auditor",)}[service]:
        shutil.rmtree(site.folder / name, ignore_errors=True)
    site.run("restore", service, folder)


@pytest.mark.parametrize("site_state", [None, "ledger", "silo/ledger"])
def test_charges_disclosures_and_withdrawals_outlast_a_restore(site, tmp_path, monkeypatch, site_state):
    monkeypatch.setattr(witness, "_BATCH_BYTES", 100)
    monkeypatch.setattr(at_auditor, "_PAGE_BYTES", 100)
    site.configure("silo", site_state=site_state)
    run, summed = (
        site.folder / "silo/runs" / JOBS[0],
        Disclosure(b"start", 1, {"a": 1, "b": 1, "c": 1}, b"ids"),
    )
    with site.serving("auditor"):
        (silo := Silo(site)).train(JOBS[0], 1)
        site.run("backup", "silo", "--out", tmp_path / "backup")
        silo.train(JOBS[0], 2)
        silo.train(JOBS[1], 1)
        (run / "audits").mkdir(parents=True)
        failed = Statement(job=JOBS[0], verdict=Verdict(finding=FINDINGS["fail"]))
        later = sign(site.members.credential("a", Role.AUDITOR), failed).SerializeToString()
        Evidence(job=JOBS[0], verdicts=[], roots={}, later=(later,)).write(run / "verdicts.json")
        silo.journal(JOBS[1]).disclose(summed)
        spent = silo.charged()

        restore(site, "silo", tmp_path / "backup")
        silo = Silo(site)
        assert silo.charged() == {JOBS[0]: (1, ROUND)}
        with pytest.raises(UnavailableError, match="reticent reconcile silo"):
            silo.train(JOBS[2], 1)
        with pytest.raises(PolicyError, match="restored"):  # as `reticent train --state` would
            silo.ledger.reserve(LedgerEntry(JOBS[2], "local", "job", "patients", None, 1), Population())
        with pytest.raises(WithheldError, match="restored"):  # as `reticent model export` would
            check_release(run, None)
        site.run("reconcile", "silo")
        assert silo.charged() == spent
        silo.ledger.reserve(silo.ledger.entry(JOBS[0], "a"), Population())
        assert silo.ledger.charge(JOBS[0], "a", 2, b"start") == b"update"
        with pytest.raises(PolicyError, match="would reveal the difference"):
            silo.journal(JOBS[2]).disclose(replace(summed, sizes={"a": 1, "b": 1}))
        with pytest.raises(WithheldError, match="withdrawn"):
            check_release(run, None)
        silo.train(JOBS[2], 1)
        assert "0 fact(s)" in site.run("reconcile", "silo")


def test_no_update_is_kept_and_no_sum_disclosed_that_the_auditor_has_not_heard_of(site):
    with site.serving("auditor"):
        (silo := Silo(site)).witness.confirm()
    with pytest.raises(UnavailableError, match="out of reach"):
        silo.train(JOBS[0], 1)
    assert silo.journal(JOBS[0]).update_id() is None
    with pytest.raises(UnavailableError, match="out of reach"):
        silo.journal(JOBS[0]).disclose(Disclosure(b"start", 1, {"a": 1}, b"ids"))


def test_a_silo_that_lost_everything_is_behind_too(site):
    with site.serving("auditor"):
        Silo(site).train(JOBS[0], 1)
        shutil.rmtree(site.folder / "silo")
        with pytest.raises(UnavailableError, match="behind"):
            Silo(site).train(JOBS[1], 1)
        site.run("reconcile", "silo")
        assert Silo(site).charged() == {JOBS[0]: (1, ROUND)}


def test_a_silo_marks_its_folders_before_it_says_that_it_is_behind(site, monkeypatch):
    said = []

    def mark(path, content):
        with pytest.raises(UnavailableError) as refused:
            silo.witness.require()
        said.append(str(refused.value))
        write_atomic(path, content)

    with site.serving("auditor"):
        Silo(site).train(JOBS[0], 1)
        shutil.rmtree(site.folder / "silo")
        silo = Silo(site)
        monkeypatch.setattr(witness, write_atomic.__name__, mark)
        with pytest.raises(UnavailableError, match="behind"):
            silo.witness.confirm()
    assert said and not any("behind" in words for words in said)


def test_a_working_silo_that_falls_behind_stops_even_if_it_cannot_mark_its_folders(site, monkeypatch):
    def disk_full(path, content):
        with pytest.raises(UnavailableError):
            silo.witness.require()
        raise OSError("no space left")

    with site.serving("auditor"):
        (silo := Silo(site)).train(JOBS[0], 1)
        shutil.copytree(site.folder / "silo", site.folder / "twin")
        site.configure("silo", state="twin")
        Silo(site).train(JOBS[1], 1)
        monkeypatch.setattr(witness, write_atomic.__name__, disk_full)
        with pytest.raises(OSError, match="no space left"):
            silo.train(JOBS[2], 1)
    with pytest.raises(UnavailableError, match="behind"):
        silo.witness.require()


@pytest.mark.parametrize("auditor", ["restored", "new", "filled by an empty silo"])
def test_restoring_both_needs_the_loss_to_be_accepted(site, tmp_path, auditor):
    site.configure("silo", reconcile="automatic")
    with site.serving("auditor"):
        (silo := Silo(site)).train(JOBS[0], 1)
        for service in ("silo", "auditor"):
            site.run("backup", service, "--out", tmp_path / service)
        silo.train(JOBS[0], 2)
    shutil.rmtree(site.folder / "auditor")
    shutil.rmtree(site.folder / "silo")
    if auditor == "restored":
        restore(site, "auditor", tmp_path / "auditor")
    with site.serving("auditor"):
        if auditor == "filled by an empty silo":
            Silo(site).witness.confirm()
        restore(site, "silo", tmp_path / "silo")
        with pytest.raises(UnavailableError, match="--accept-loss"):
            Silo(site).train(JOBS[1], 1)
        with pytest.raises(PolicyError, match="--accept-loss"):
            site.run("reconcile", "silo")
        site.run("reconcile", "silo", "--accept-loss")
        Silo(site).train(JOBS[1], 1)
    assert '"loss_accepted": 1' in (site.folder / "silo/actions.jsonl").read_text()


def test_a_running_silo_fills_a_restored_auditor_again(site, tmp_path):
    with site.serving("auditor"):
        (silo := Silo(site)).train(JOBS[0], 1)
        for service in ("silo", "auditor"):
            site.run("backup", service, "--out", tmp_path / service)
        silo.train(JOBS[0], 2)
    restore(site, "auditor", tmp_path / "auditor")
    with site.serving("auditor"):
        silo.ledger.charge(JOBS[0], "a", 3, b"start")
        eventually(lambda: silo.witness.confirm() is None)
        restore(site, "silo", tmp_path / "silo")
        site.run("reconcile", "silo")
    assert Silo(site).charged() == {JOBS[0]: (3, ROUND)}


def test_a_restore_overwrites_nothing_and_takes_only_a_whole_backup_of_its_own(site, tmp_path, monkeypatch):
    Silo(site)
    state, out = site.folder / "silo", tmp_path / "backup"
    with pytest.raises(InputError, match="inside"):
        site.run("backup", "silo", "--out", state / "backup")
    site.run("backup", "silo", "--out", out)
    assert not [path for path in (out, *out.rglob("*")) if path.stat().st_mode & 0o077]
    for words, command in (
        ("not empty", ("backup", "silo", "--out", out)),
        ("not empty", ("restore", "silo", out)),
        ("backup of the silo of a", ("restore", "auditor", out)),
        ("no backup.json", ("restore", "silo", state)),
        ("only a silo and a retriever", ("reconcile", "auditor")),
    ):
        with pytest.raises(InputError, match=words):
            site.run(*command)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(backup, "_sync_folders", lambda _: 1 / 0)
        restore(site, "silo", out)
    with pytest.raises(InputError, match="did not finish"), exclusive_lock(state):
        pass
    (out / "state/ledger.sqlite").write_bytes(b"")
    with pytest.raises(RunError, match=r"damaged at state/ledger\.sqlite"):
        restore(site, "silo", out)


def test_a_backup_leaves_out_a_rounds_checkpoints(site, tmp_path):
    Silo(site)
    job = JobFolder(site.folder / "silo" / "jobs", JOBS[0])
    for path in (job.checkpoints / "checkpoint.json", job.plan):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    site.run("backup", "silo", "--out", tmp_path / "backup")
    names = {path.name for path in (tmp_path / "backup").rglob("*")}
    assert job.plan.name in names and "checkpoint.json" not in names


def test_a_backup_is_of_one_moment_though_the_service_writes(site, tmp_path, monkeypatch):
    silo, real, rounds = Silo(site), backup._copy, iter(range(1, 4))
    journal = silo.journal(JOBS[0])
    journal.advance(np.zeros(1, np.float32), 0)

    def copy_while_training(*arguments, **keywords):
        real(*arguments, **keywords)
        if number := next(rounds, None):
            journal.advance(np.full(1, number, np.float32), number)

    monkeypatch.setattr(backup, "_copy", copy_while_training)
    site.run("backup", "silo", "--out", tmp_path / "backup")
    restore(site, "silo", tmp_path / "backup")
    journal = Silo(site).journal(JOBS[0])
    assert journal.weights(journal.checkpoint()) == [3]


def test_a_snapshot_is_marked_and_what_it_had_reserved_is_checked_against_the_cap_again(
    site, tmp_path, monkeypatch
):
    monkeypatch.setattr("reticent.privacy.ledger.needed", lambda entries, _: sum(one.held for one in entries))
    monkeypatch.setattr("reticent.privacy.ledger.held", lambda *_: 0)  # their prices need torch
    stalled, capped = LedgerEntry(JOBS[0], "a", "job", "patients", ROUND, 3), Population(epsilon=3.5)
    with site.serving("auditor"):
        (silo := Silo(site)).ledger.reserve(stalled, capped)
        shutil.copytree(site.folder / "silo", tmp_path / "snapshot")
        silo.ledger.close(JOBS[0])
        silo.train(JOBS[1], 1)
        shutil.rmtree(site.folder / "silo")
        shutil.copytree(tmp_path / "snapshot", site.folder / "silo")
        with pytest.raises(UnavailableError, match="behind"):
            (silo := Silo(site)).witness.confirm()
        with pytest.raises(PolicyError, match="reticent reconcile"):
            silo.ledger.reserve(stalled, capped)
        site.run("reconcile", "silo")
        with pytest.raises(PolicyError, match="past the site policy's cap"):
            silo.ledger.reserve(stalled, capped)
