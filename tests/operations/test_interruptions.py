"""Commands that run at once, are stopped, or meet a full disk."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from members import Members, command, refused, the_error
from reticent.errors import DiskFullError, NotFoundError, UnavailableError
from reticent.identity import CertificateAuthority, Role, TrustStore
from reticent.identity.pem import read_certificate
from reticent.retrieval import Index, adding
from reticent.retrieval.store.database import PassageStore
from reticent.storage import state_folder
from reticent_cli.main import app
from retrieval.parts import bytes_in


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@contextmanager
def full_disk(room=0):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RETICENT_STATE", str(tmp_path / "state"))
    rows = [f"{number},heart note,Patient{number % 2}" for number in range(6)]
    (tmp_path / "notes.csv").write_text("\n".join(["id,text,patient_id", *rows]))
    run("index", "add", "ix", "notes.csv", "--method", "bm25", "--readers", "public")
    return tmp_path


def held():
    return len(json.loads(run("index", "search", "ix", "heart", "-k", 9, "--json"))["results"][0]["passages"])


def test_eight_revocations_at_once_all_hold(tmp_path):
    authority, together = CertificateAuthority.create(tmp_path, "a"), threading.Barrier(8)
    issued = [read_certificate(authority.issue(Role.READER)) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: (together.wait(), CertificateAuthority(tmp_path).revoke(one)), issued))
    assert TrustStore(tmp_path).revoked("a") == {one.serial_number for one in issued}


def test_a_search_gives_up_on_a_stopped_holder_of_the_index_and_names_it(home, monkeypatch):
    monkeypatch.setattr(state_folder, "LOCK_SECONDS", 0.2)
    index = Index(home / "ix")
    hold = "import fcntl, os; fcntl.flock(os.open('ix', 0), fcntl.LOCK_EX); os.kill(os.getpid(), 19)"
    with subprocess.Popen([sys.executable, "-c", hold, "Patient1"]) as holder:
        try:
            os.waitpid(holder.pid, os.WUNTRACED)
            with pytest.raises(UnavailableError, match=rf"process {holder.pid} \(\S+, stopped") as raised:
                index.search(["heart"])
        finally:
            holder.kill()
    assert "Patient1" not in str(raised.value) and index.search(["heart"])[0]


def test_on_a_full_disk_erase_and_revoke_say_that_nothing_was_done(home):
    reader = Members(home, ["a"]).pki("a") / "reader.pem"
    with full_disk():
        erasing = refused("index", "erase", "ix", "--subject", "Patient1", cwd=home, code=1)
        revoking = refused("pki", "revoke", reader, "--dir", "a", cwd=home, code=1)
    assert the_error(erasing).endswith("Nothing was erased; run it again") and held() == 6
    assert the_error(revoking).endswith("Nothing was revoked; run it again")


def test_an_erasure_that_the_disk_cuts_short_says_that_it_is_logged_and_is_finished_later(home):
    def refuse(*_):
        raise DiskFullError("no space")

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(DiskFullError, match="logged, and not finished"),
    ):
        patch.setattr(PassageStore, "erase", refuse)
        Index(home / "ix").erase("subject", "Patient1")
    assert held() == 3
    assert [Index(home / "ix").erase("subject", "Patient1").documents for _ in range(2)] == [3, 0]


@pytest.mark.parametrize("room", [0, 800])
def test_init_can_be_run_again_after_a_full_disk(tmp_path, room):
    with full_disk(room):
        assert "Nothing was made" in the_error(refused("init", "institution", "a", cwd=tmp_path, code=1))
    assert "Made" in run("init", "institution", "a", "--out", tmp_path / "a")


def test_a_receipt_that_could_not_be_written_can_be_had_again_and_its_name_is_not_kept(home):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        erase = command("index", "erase", "ix", "--subject", "Patient1")
        done = subprocess.run(erase, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (
        done.returncode == 1 and "`reticent index receipt`" in done.stderr and "Exception" not in done.stderr
    )
    run("index", "erase", "ix", "--subject", "Patient1")
    (home / "receipt.json").write_text(run("index", "receipt", "ix", "--subject", "Patient1"))
    assert "3 document(s) erased" in run("index", "verify", "receipt.json")
    signature = json.loads((home / "receipt.json").read_text())["signature"].encode()
    assert b"Patient1" not in bytes_in(home / "state") and signature not in bytes_in(home / "state")
    with pytest.raises(NotFoundError):
        run("index", "receipt", "ix", "--subject", "Patient0")


def test_an_interrupted_add_says_how_many_documents_it_added(home, monkeypatch):
    put, calls = PassageStore.put, []

    def interrupted(store, documents):
        calls.append(documents)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return put(store, documents)

    monkeypatch.setattr(adding, "_DOCUMENTS_PER_COMMIT", 2)
    monkeypatch.setattr(PassageStore, "put", interrupted)
    done = refused("index", "add", "ix", "notes.csv", "--readers", "staff", cwd=home, code=130)
    assert "The first 4 of 6 document(s) were added" in done.stderr


@pytest.mark.parametrize("then", ["raise", "raise ImportError('interrupted')"])
def test_ctrl_c_during_imports_exits_130_with_no_traceback(tmp_path, then):
    slow = (
        f"import time\ntry:\n    print(flush=True); time.sleep(60)\nexcept KeyboardInterrupt:\n    {then}\n"
    )
    (tmp_path / "typer.py").write_text(slow)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    listening = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command("--version"), cwd=tmp_path, preexec_fn=listening, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)
