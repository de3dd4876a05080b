"""The chain of who did what: what it shows, and what it cannot show."""

import hashlib
import json
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from reticent.errors import InputError, RunError, UnavailableError
from reticent.monitoring.actions import ActionLog, read_actions, verify_actions
from reticent.monitoring.calls import MAX_REFUSALS_PER_MINUTE, CallLog
from reticent_cli.main import app


@pytest.fixture
def log(tmp_path):
    log = ActionLog(tmp_path)
    for number in range(5):
        log.record("someone", "acted", number=number, padding="x" * 2000 * number)
    return log


def lines(log):
    return log.path.read_bytes().splitlines(keepends=True)


def test_an_entry_that_is_changed_removed_moved_or_added_breaks_the_chain(log):
    whole = lines(log)
    for number in range(len(whole) - 1):
        before, this, after = whole[:number], whole[number], whole[number + 1 :]
        for altered in (
            [*before, this.replace(b"someone", b"another"), *after],
            [*before, *after],
            [*before, after[0], this, *after[1:]],
            [*before, this, this, *after],
            [*before, b"\0\0\n", this, *after],
        ):
            log.path.write_bytes(b"".join(altered))
            with pytest.raises(RunError, match="altered"):
                verify_actions(log.path)


def test_only_a_hash_kept_elsewhere_shows_a_log_that_was_cut_or_rewritten(log):
    whole, kept = lines(log), log.latest_hash()
    assert kept == hashlib.sha256(whole[-1]).hexdigest() == verify_actions(log.path, [kept]).hash
    log.path.write_bytes(b"".join(whole[:2]))
    for _ in range(3):
        assert verify_actions(log.path)
        with pytest.raises(RunError, match="cut short, rewritten"):
            verify_actions(log.path, [kept])
        log.record("someone", "did nothing")


def test_half_a_line_and_a_full_disk_leave_the_chain_whole(log):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.path.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="action log"):
            log.record("someone", "lost")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not lines(log)[-1].endswith(b"\n") and verify_actions(log.path).entries == 5
    log.record("someone", "went on")
    assert verify_actions(log.path).entries == 6


def test_writers_may_share_a_log(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ActionLog(tmp_path).record(n, "acted", durably=False), range(200)))
    assert sorted(int(one.who) for one, _ in read_actions(ActionLog(tmp_path).path)) == [*range(200)]


def test_refusals_cannot_fill_the_disk(tmp_path):
    now = 0
    calls = CallLog(ActionLog(tmp_path), lambda: now)
    for number in range(1000):
        calls.refused(f"certificate:{number // 2}", "Search")
    now = 60
    calls.refused(None, "Search")
    assert verify_actions(calls.actions.path).entries == MAX_REFUSALS_PER_MINUTE + 1


def test_the_commands(log, tmp_path, caplog):
    def run(*arguments):
        return CliRunner().invoke(app, ["log", *map(str, arguments)], catch_exceptions=False).stdout

    head = json.loads(run("verify", tmp_path, "--json", "--known", log.latest_hash()))
    assert head == {"entries": 5, "hash": log.latest_hash()}
    assert run("show", log.path).count("someone: acted") == 5
    with caplog.at_level("INFO"), CallLog(log).running("a service"):
        pass
    (collected := tmp_path / "stderr").write_text(caplog.text)
    assert "7 entries" in run("verify", tmp_path, "--known-from", collected)
    log.path.write_bytes(b"".join(lines(log)[:-1]))
    with pytest.raises(RunError, match="cut short"):
        run("verify", tmp_path, "--known-from", collected)
    with pytest.raises(InputError, match="no action log"):
        run("verify", tmp_path / "elsewhere")
    log.path.write_bytes(log.path.read_bytes().replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(InputError, match="upgrade"):
        run("verify", tmp_path)
