"""A consortium set up and driven as docs/guide/operating.md describes."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack

import pytest
import yaml

from members import command, reticent, the_error, write_notes
from reticent.simulation.ports import free_addresses

NAMES = ("st-marys", "northside")


def edit(path, **changes):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


def serve(stack, folder, role):
    log = stack.enter_context((folder / f"{role}.log").open("w"))
    process = stack.enter_context(
        subprocess.Popen(command("serve", role, "--config", f"{role}.yaml"), cwd=folder, stderr=log)
    )
    stack.callback(process.kill)
    return process


@pytest.mark.slow
def test_two_institutions_and_a_host_run_jobs(tmp_path, tiny_folder):
    address, *spare = free_addresses(10)
    reticent("init", "host", "host", "--aggregator", address, cwd=tmp_path)
    edit(tmp_path / "host/aggregator.yaml", metrics=spare.pop())
    for seed, name in enumerate(NAMES):
        reticent("init", "institution", name, "--aggregator", address, cwd=tmp_path)
        silo, auditor = spare.pop(), spare.pop()
        edit(tmp_path / name / "silo.yaml", listen=silo, auditor=auditor, metrics=spare.pop())
        edit(tmp_path / name / "auditor.yaml", listen=auditor, silo=silo, metrics=(metrics := spare.pop()))
        write_notes(tmp_path / name / "notes.csv", 30, seed)
        edit(
            tmp_path / name / "site.yaml",
            models=[str(tiny_folder)],
            peers=list(NAMES),
            min_contributors=2,
            datasets={"notes": {"path": "notes.csv"}, "lost": {"path": "secret-ward.csv"}},
            audit={"enforce": False, "canaries": 2},
        )
    roots = list(tmp_path.glob("*/pki/root.crt"))
    for name in ("host", *NAMES):
        assert reticent("pki", "trust", *roots, "--dir", name, cwd=tmp_path).stdout.count("sha256:") == 3
    home = tmp_path / NAMES[0]

    def submit(dataset, *flags, code=0):
        (home / "job.yaml").write_text(f"task: text\nmodel: {tiny_folder}\ndataset: {dataset}\nrounds: 2\n")
        return reticent("job", "submit", "job.yaml", *flags, cwd=home, code=code)

    assert "is unavailable" in the_error(submit("notes", code=1))
    with ExitStack() as stack:
        processes = [serve(stack, tmp_path / "host", "aggregator")]
        processes += [serve(stack, tmp_path / name, role) for name in NAMES for role in ("silo", "auditor")]
        while "listening" not in (tmp_path / "host/aggregator.log").read_text():
            assert processes[0].poll() is None
            time.sleep(0.1)
        assert "`datasets` has no entry for other" in the_error(submit("other", "--watch", code=2))
        assert "secret-ward" not in the_error(submit("lost", "--watch", code=2))
        assert "secret-ward" in "".join((tmp_path / name / "silo.log").read_text() for name in NAMES)

        job = submit("notes").stdout.strip()
        for name in ("host", *NAMES):
            reticent("pki", "renew", "--dir", name, cwd=tmp_path)
        ended = json.loads(reticent("job", "watch", job, "--json", cwd=home).stdout)
        assert (ended["stage"], len(ended["rounds"]), set(ended["verdicts"])) == ("unenforced", 2, set(NAMES))
        listed = json.loads(reticent("job", "list", "--json", cwd=home).stdout)["jobs"]
        assert [one["stage"] for one in listed] == ["declined", "declined", "unenforced"]
        with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
            assert b'reticent_leakage{bound="high",figure="exposure_bits"}' in page.read()
        while not (home / "state/silo/runs" / job / "report.json").exists():
            time.sleep(0.1)
        assert (home / "state/silo/runs" / job / "model").is_dir()
        for process in processes:
            process.terminate()
        assert [process.wait() for process in processes] == [0] * 5


@pytest.mark.parametrize("key", ["listen", "metrics"])
def test_a_port_in_use_is_one_clear_error(tmp_path, key):
    reticent("init", "host", "host", cwd=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        edit(
            tmp_path / "host/aggregator.yaml",
            **dict(zip(("listen", "metrics"), free_addresses(2), strict=True)),
        )
        edit(tmp_path / "host/aggregator.yaml", **{key: address})
        done = reticent("serve", "aggregator", "--config", "host/aggregator.yaml", cwd=tmp_path, code=2)
    assert address in the_error(done) and "in use" in done.stderr and len(done.stderr.splitlines()) == 1


def test_init_overwrites_nothing_and_a_revocation_travels_as_a_file(tmp_path):
    for name in NAMES:
        reticent("init", "institution", name, cwd=tmp_path)
    assert "nothing is overwritten" in the_error(reticent("init", "host", NAMES[0], cwd=tmp_path, code=2))
    own, peer = (tmp_path / name for name in NAMES)
    reticent("pki", "issue", "analyst", "--out", "laptop.pem", cwd=own)
    revocations = own / reticent("pki", "revoke", "laptop.pem", cwd=own).stdout.strip()
    assert "no root is pinned" in the_error(reticent("pki", "trust", revocations, cwd=peer, code=2))
    reticent("pki", "trust", own / "pki/root.crt", revocations, cwd=peer)
    assert (peer / "pki/trusted/st-marys.crl").read_bytes() == revocations.read_bytes()
    reticent("pki", "trust", "--remove", NAMES[0], "mistyped.crt", cwd=peer, code=2)
    assert (peer / "pki/trusted/st-marys.crt").exists()
