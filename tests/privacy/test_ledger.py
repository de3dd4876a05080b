"""The budget is real."""

import gc
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from reticent.errors import InputError, PolicyError
from reticent.federation.journal import Checkpoint
from reticent.privacy.accountant import epsilon
from reticent.privacy.budget import UNASSIGNED, LedgerEntry, default_population, held, spent
from reticent.privacy.ledger import FILE, Ledger
from reticent.privacy.mechanism import Mechanism
from reticent.settings.policy import Population
from reticent.site.account import LedgerAccount
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent_cli.main import app

# Four rounds of it cost 1.7; two such jobs 3.1, and three 3.8.
ROUND = Mechanism("subject", 2.0, 0.05, 60, 1.0, 50)
PATIENTS = Population(unit="subject", epsilon=3.5)
START = Checkpoint(0, b"start")


def entry(job, site="a", mechanism=ROUND, rounds=4, population="patients"):
    return LedgerEntry(job, site, "notes", population, mechanism, rounds)


def noise():
    return np.random.default_rng().normal(size=4).astype(np.float32)


def test_cost_adds_up_across_rounds_and_jobs_and_stops_at_the_cap(tmp_path):
    ledger, costs = Ledger(tmp_path), [0.0]
    for job in "12":
        ledger.reserve(entry(job), PATIENTS)
        for number in (1, 2, 3, 4):
            ledger.charge(job, "a", number, b"start")
            costs.append(spent(Ledger(tmp_path).entries(), 1e-5))
        ledger.close(job)
    assert costs == sorted(set(costs)) and costs[4] == epsilon(ROUND, 4, 1e-5) and costs[-1] <= 3.5
    with pytest.raises(PolicyError, match=r"past the site policy's cap of 3\.5"):
        ledger.reserve(entry("3"), PATIENTS)
    ledger.reserve(entry("3", population="staff"), PATIENTS)
    assert [one.population for one in ledger.entries()] == ["patients", "patients", "staff"]


def test_a_job_that_names_no_population_must_fit_every_known_cap(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.reserve(entry("1"), PATIENTS)
    ledger.reserve(entry("2", population=default_population("subject")), Population(unit="subject"))
    with pytest.raises(PolicyError, match=r"would take patients .* cap of 3\.5"):
        ledger.reserve(entry("3", population=default_population("subject")), Population(unit="subject"))


def test_require_dp_holds_once_it_is_recorded_though_the_policy_is_left_out(tmp_path):
    Ledger(tmp_path).reserve(entry("1"), Population(unit="subject", require_dp=True))
    by_record = replace(ROUND, unit="record")
    for mechanism, population in ((None, UNASSIGNED), (by_record, default_population("record"))):
        with pytest.raises(PolicyError, match="`require_dp` for patients"):
            Ledger(tmp_path).reserve(entry("2", mechanism=mechanism, population=population), Population())
    Ledger(tmp_path).reserve(entry("3", population=default_population("subject")), Population(unit="subject"))
    assert [one.job for one in Ledger(tmp_path).entries()] == ["1", "3"]


def test_a_guarantee_for_anybodys_records_is_none_for_a_population_of_subjects(tmp_path):
    ledger, by_record = Ledger(tmp_path), replace(ROUND, unit="record")
    ledger.reserve(
        entry("1", mechanism=by_record, population=default_population("record")), Population(unit="record")
    )
    ledger.charge("1", "a", 1, b"start")
    found = ledger.statuses({"patients": PATIENTS})
    assert (found["patients"].jobs_without_dp, found[default_population("record")].jobs_without_dp) == (1, 0)


def test_only_rounds_that_never_began_are_given_back(tmp_path):
    ledger = Ledger(tmp_path)
    for job in "12":
        ledger.reserve(entry(job), PATIENTS)
    ledger.charge("1", "a", 1, b"start")
    ledger.close("1")
    ledger.close("2")
    assert held(ledger.entries(), 1e-5) == epsilon(ROUND, 1, 1e-5)
    for job, number in (("1", 2), ("unknown", 1)):
        with pytest.raises(PolicyError, match="no reservation"):
            ledger.charge(job, "a", number, b"start")
    ledger.reserve(entry("3"), PATIENTS)
    ledger.reserve(entry("1"), PATIENTS)
    with pytest.raises(PolicyError, match="cap"):
        ledger.reserve(entry("2"), PATIENTS)
    with pytest.raises(PolicyError, match="no reservation"):
        ledger.charge("1", "a", 5, b"start")


def test_nothing_follows_a_job_that_only_its_tight_price_let_in(tmp_path):
    ledger, tight = Ledger(tmp_path), Population(unit="subject", epsilon=epsilon(ROUND, 4, 1e-5))
    slight = entry("0", mechanism=replace(ROUND, noise_multiplier=50.0))
    ledger.reserve(slight, tight)
    ledger.close("0")
    for site in "abc":
        ledger.reserve(entry("1", site), tight)
    ledger.charge("1", "b", 1, b"start")
    ledger.close("1")
    for job in "02":
        with pytest.raises(PolicyError, match="cap"):
            ledger.reserve(replace(slight, job=job), tight)


def test_naming_a_population_later_forgets_nothing(tmp_path):
    ledger = Ledger(tmp_path)
    for job in "12":
        ledger.reserve(entry(job, population=default_population("subject")), Population(unit="subject"))
    with pytest.raises(PolicyError, match="cap"):
        ledger.reserve(entry("3"), PATIENTS)


def test_units_do_not_add_and_terms_do_not_change(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.reserve(entry("1"), PATIENTS)
    with pytest.raises(PolicyError, match="another unit"):
        ledger.reserve(entry("2", mechanism=replace(ROUND, unit="record")), Population(unit="record"))
    with pytest.raises(PolicyError, match="other terms"):
        ledger.reserve(entry("1", rounds=40), PATIENTS)


def test_one_charge_pays_for_one_update(tmp_path):
    def account():
        return LedgerAccount(SiteState(tmp_path, "a"), entry("1"), PATIENTS, tmp_path / "updates")

    update = account().charge_and_train(START, noise)
    np.testing.assert_array_equal(account().charge_and_train(START, noise), update)
    with pytest.raises(PolicyError, match="from another model"):
        account().charge_and_train(Checkpoint(0, b"other"), noise)
    shutil.rmtree(tmp_path / "updates")
    with pytest.raises(PolicyError, match="its update is lost"):
        account().charge_and_train(START, noise)
    assert account().guarantee(1e-5).steps == ROUND.steps


def test_a_round_is_charged_before_it_is_trained(tmp_path):
    charged = []

    def train():
        charged.append(Ledger(tmp_path).entry("1", "a").charged)
        return noise()

    account = LedgerAccount(SiteState(tmp_path, "a"), entry("1"), PATIENTS, tmp_path / "updates")
    account.charge_and_train(START, train)
    assert charged == [1]


def train_for_ever(folder):
    account = LedgerAccount(
        SiteState(folder, "a"), entry("1", rounds=10**4), Population(unit="subject"), folder / "u"
    )
    sent = os.open(folder / "sent", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    # Like a silo that was killed in a round, it begins with that round again.
    for number in range(max(0, Ledger(folder).entry("1", "a").charged - 1), 10**4):
        update = account.charge_and_train(Checkpoint(number, b"start"), noise)
        os.write(sent, f"{number} {update.tobytes().hex()}\n".encode())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kill_9_never_lowers_the_ledger_nor_lets_out_an_update_that_it_lacks(tmp_path):
    draw, charged = random.Random(0), 0
    for _ in range(15):
        process = multiprocessing.get_context("fork").Process(target=train_for_ever, args=(tmp_path,))
        before = (tmp_path / "sent").stat().st_size if charged else 0
        process.start()
        while process.is_alive() and not (
            (tmp_path / "sent").exists() and (tmp_path / "sent").stat().st_size > before
        ):
            time.sleep(0.002)
        time.sleep(draw.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        sent = set((tmp_path / "sent").read_text().splitlines())
        (now,) = Ledger(tmp_path).entries()
        gc.collect()  # no open database may cross a fork
        assert now.charged >= max(charged, len(sent))
        assert len(sent) == len({line.split()[0] for line in sent}), "a round gave two updates"
        charged = now.charged


def try_to_reserve(folder, job, barrier):
    barrier.wait()
    try:
        Ledger(folder).reserve(entry(job), PATIENTS)
    except PolicyError:
        os._exit(2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_jobs_at_once_cannot_overspend(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(6)
    processes = [context.Process(target=try_to_reserve, args=(tmp_path, job, barrier)) for job in "123456"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert sorted(process.exitcode for process in processes) == [0, 0, 2, 2, 2, 2]
    assert held(Ledger(tmp_path).entries(), 1e-5) <= 3.5


def test_a_newer_ledger_is_refused(tmp_path):
    Database(tmp_path / FILE, [()] * 99)
    with pytest.raises(InputError, match="upgrade Reticent"):
        Ledger(tmp_path)


def test_budget_show_tells_of_reservations_and_of_training_without_dp(tmp_path):
    def budget(*arguments):
        return (
            CliRunner()
            .invoke(app, ["budget", *arguments, "--state", str(tmp_path)], catch_exceptions=False)
            .stdout
        )

    assert "Nothing is charged" in budget("show") and not list(tmp_path.iterdir())
    ledger = Ledger(tmp_path)
    ledger.reserve(entry("1"), PATIENTS)
    ledger.reserve(entry("2", mechanism=None), PATIENTS)
    for job in "12":
        ledger.charge(job, "a", 1, b"start")
    shown = json.loads(budget("show", "--json"))["populations"]["patients"]
    assert (shown["epsilon"], shown["epsilon_with_reserved"]) == tuple(
        epsilon(ROUND, n, 1e-5) for n in (1, 4)
    )
    assert (shown["cap"], shown["jobs_without_dp"]) == (3.5, 1)
    assert "No ε bounds" in budget("show")
    budget("release", "1")
    after = json.loads(budget("show", "--json"))["populations"]["patients"]
    assert after["epsilon_with_reserved"] == after["epsilon"] == shown["epsilon"]


@pytest.mark.parametrize("jobs", ["1", "12"])
def test_budget_show_imports_no_torch(tmp_path, jobs):
    """One job is priced by its privacy loss distribution, and several by the Rényi filter."""
    ledger = Ledger(tmp_path)
    for job in jobs:
        ledger.reserve(entry(job), PATIENTS)
        ledger.charge(job, "a", 1, b"start")
    command = [sys.executable, "-X", "importtime", "-m", "reticent_cli", "budget", "show", "--json"]
    done = subprocess.run([*command, "--state", tmp_path], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["populations"]["patients"]["epsilon"] == spent(ledger.entries(), 1e-5) > 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "reticent.privacy.accountant" in imported and "torch" not in imported
