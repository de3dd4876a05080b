"""`reticent doctor`, on a site whose host and auditor are the real services, on threads."""

import json
import logging
import shutil
import socket
import sqlite3
import struct
import threading
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from benchmarks.proxy import PoorLink, proxy
from huggingface_hub import constants
from typer.testing import CliRunner

from members import Members, write_notes
from reticent.identity import CertificateAuthority, Role, TrustStore, authority
from reticent.identity.keys import ApiKeys
from reticent.identity.pem import read_certificate
from reticent.rpc import server
from reticent.runtime import memory_limit
from reticent.simulation.ports import free_addresses
from reticent.site.doctor import reaching
from reticent.site.doctor.examination import Examination
from reticent.site.doctor.finding import ORDER
from reticent_cli.commands.doctor import app
from sites import Site

NOTES = {"path": "notes.csv", "text": "note", "subject": "patient_id"}
SECRETS = ("Zqxnote", "PATIENT", "hunter2", "proxyuser")


def write_model(folder, size=64):
    """The weights are a hole in the file, so any size is free."""
    folder.mkdir(parents=True, exist_ok=True)
    header = json.dumps({"w": {"dtype": "F16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_text("{}")


class HealthySite:
    """A healthy site, and the means to harm it."""

    def __init__(self, folder, stack, patch):
        self.stack, self.patch, self.members = stack, patch, Members(folder, ["host", "a", "b", "c"])
        (self.address,) = free_addresses(1)
        self.own, self.host = (Site(self.members, name, self.address) for name in ("a", "host"))
        self.folder, self.pki = self.own.folder, self.members.pki("a")
        self.authorities, self.model = self.members.authorities, self.folder / "model"
        write_notes(self.folder / "notes.csv", 20, 0)
        write_model(self.model)
        self.policy(models=["model"], peers=["b", "c"], datasets={"notes": NOTES}, approval="manual")
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        for variable in ("grpc_proxy", "https_proxy", "http_proxy", "no_proxy", "no_grpc_proxy"):
            patch.delenv(variable, raising=False)

    def serve(self):
        self.stack.enter_context(self.host.serving("aggregator"))
        self.stack.enter_context(self.own.serving("auditor"))

    def policy(self, **changes):
        path = self.folder / "site.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def notes(self, **changes):
        self.policy(datasets={"notes": NOTES | changes})

    def silo(self, **changes):
        self.own.configure("silo", **changes)

    def route(self, **changes):
        self.silo(host={"name": "host", "address": self.address} | changes)

    def port(self, *, listening):
        """One that refuses connections, or that takes them and says nothing."""
        held = self.stack.enter_context(socket.socket())
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        return f"127.0.0.1:{held.getsockname()[1]}"

    def http(self, status, body=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                data = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            do_CONNECT = do_GET

            def log_message(self, *_):
                pass

        listener = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        self.stack.callback(listener.shutdown)
        return f"127.0.0.1:{listener.server_port}"

    def proxy(self, address):
        self.route(proxy=f"http://proxyuser:hunter2@{address}")

    def hub(self, *files, status=200, size=1000):
        listing = {"id": "acme/model", "siblings": [{"rfilename": name, "size": size} for name in files]}
        self.patch.setattr(constants, "ENDPOINT", f"http://{self.http(status, listing)}")
        self.patch.setattr(constants, "HF_HUB_OFFLINE", False)
        self.policy(models=["acme/model"])

    def revoke(self, owner, role, known_to):
        listed = self.authorities[owner].revoke(read_certificate(self.members.pki(owner) / f"{role}.pem"))
        (self.members.pki(known_to) / f"trusted/{owner}.crl").write_bytes(listed.read_bytes())
        if owner != known_to:
            listed.unlink()

    def pin_false_root(self, name, at):
        trust = TrustStore(self.members.pki(at))
        trust.drop(name)
        trust.pin(CertificateAuthority.create(self.folder.parent / "false", name).root)

    def skew_servers(self, seconds):
        self.patch.setattr(server, "time", SimpleNamespace(time=lambda: time.time() + seconds))

    def issue_tomorrow(self):
        self.patch.setattr(authority, "CLOCK_SKEW", timedelta(days=-1))
        self.authorities["a"].issue(Role.SILO)

    def mark(self, name):
        (self.folder / "silo").mkdir()
        (self.folder / "silo" / name).touch()

    def split_policies(self):
        shutil.copy(self.folder / "site.json", self.folder / "other.json")
        self.silo(site="other.json")
        self.policy(audit={"limits": {"membership_auc": 0.99}})

    def doctor(self):
        done = CliRunner().invoke(app, ["--config", str(self.own.config("silo")), "--json"])
        report = json.loads(done.stdout)
        checks = [SimpleNamespace(**one) for one in report["checks"]]
        assert {one.check for one in checks} == {check.name for check in ORDER}
        assert all((one.fix is None) == (one.status == "ok") for one in checks)
        assert report["ok"] == all(one.status != "failed" for one in checks)
        assert done.exit_code == (0 if report["ok"] else 2)
        assert not [secret for secret in SECRETS if secret in done.output]
        return checks


@pytest.fixture
def site(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING)
    with ExitStack() as stack:
        (site := HealthySite(tmp_path, stack, monkeypatch)).serve()
        yield site
    assert not [one for one in caplog.get_records("call") if any(map(one.getMessage().count, SECRETS))]


def having(checks, status):
    return [one for one in checks if one.status == status]


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_healthy_site_passes_and_nothing_changes_here_or_at_the_host(site, tmp_path):
    before = files_in(tmp_path)
    checks = site.doctor()
    assert having(checks, "ok") == checks
    assert files_in(tmp_path) == before


def cut(path):
    path.write_bytes(path.read_bytes()[:-8])


def full_disk(site):
    site.patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))


# How it is planted; the check that must fail, and no other; words of its cause; words of its fix.
FAULTS = {
    "mistyped key": (lambda p: p.policy(modles=[]), "policy", "unknown key", "`models`"),
    "too few peers": (lambda p: p.policy(peers=["b"]), "policy", "3 silos", "`min_contributors`"),
    "no data file": (lambda p: p.notes(path="gone.csv"), "data", "gone.csv", "path"),
    "no such column": (lambda p: p.notes(text="body"), "data", "no column `body`", "`text:`"),
    "no row meets where": (lambda p: p.notes(where="patient_id = x"), "data", "no row meets", "data show"),
    "no database URL": (
        lambda p: p.notes(path=None, sql={"url_env": "UNSET_URL", "query": "select 1"}),
        "data",
        "UNSET_URL is not set",
        "the database's URL",
    ),
    "no model": (lambda p: shutil.rmtree(p.model), "model", "out of reach", "name a folder"),
    "cut weights": (lambda p: cut(p.model / "model.safetensors"), "model", "cut off", "get the model again"),
    "pickled weights": (
        lambda p: (p.model / "model.safetensors").rename(p.model / "pytorch_model.bin"),
        "model",
        "pickled",
        "convert",
    ),
    "huge model": (lambda p: write_model(p.model, 8 * memory_limit()), "model", "too large", "smaller one"),
    "not on the hub": (lambda p: p.hub(status=404), "model", "does not offer it", "check the name"),
    "pickled on the hub": (
        lambda p: p.hub("config.json", "pytorch_model.bin"),
        "model",
        "pickled",
        "convert",
    ),
    "no NER model": (lambda p: p.policy(data={"deidentify": True}), "model", "`data.ner_model`", "a folder"),
    "devices that are not there": (
        lambda p: p.patch.setenv("RETICENT_DEVICES", "99"),
        "device",
        "RETICENT_DEVICES",
        "unset it",
    ),
    "full disk": (full_disk, "disk", "only 1 MiB", "free some space"),
    "state under a file": (
        lambda p: p.silo(state="notes.csv/silo"),
        "disk",
        "not a folder",
        "another folder",
    ),
    "restored state": (lambda p: p.mark("restored"), "state", "restored", "reticent reconcile silo"),
    "port in use": (lambda p: p.silo(metrics=p.port(listening=True)), "ports", "in use", "`metrics`"),
    "expired certificate": (
        lambda p: p.authorities["a"].issue(Role.SILO, days=-0.01),
        "certificates",
        "expired",
        "pki renew silo",
    ),
    "revoked certificate": (
        lambda p: p.revoke("a", "silo", "a"),
        "certificates",
        "revoked",
        "pki renew silo",
    ),
    "peer with no root": (lambda p: TrustStore(p.pki).drop("b"), "certificates", "lists b", "join accept"),
    "no officer": (lambda p: (p.pki / "officer.pem").unlink(), "certificates", "manual", "issue officer"),
    "wrong clock": (lambda p: p.skew_servers(7200), "clock", "120 minutes behind", "set the clock"),
    "clock before the certificate": (HealthySite.issue_tomorrow, "clock", "not valid until", "set the clock"),
    "auditor down": (
        lambda p: p.silo(auditor=p.port(listening=False)),
        "auditor",
        "refused",
        "reticent start",
    ),
    "auditor with another policy": (HealthySite.split_policies, "auditor", "another policy", "`site`"),
    "host down": (
        lambda p: p.route(address=p.port(listening=False)),
        "host",
        "unreachable",
        "`host.address`",
    ),
    "another service": (lambda p: p.route(address=p.own.addresses["auditor"]), "host", "auditor", "address"),
    "wrong root here": (lambda p: p.pin_false_root("host", "a"), "host", "did not sign", "--remove host"),
    "not pinned at the host": (
        lambda p: TrustStore(p.members.pki("host")).drop("a"),
        "host",
        "has not pinned",
        "join admit",
    ),
    "revoked at the host": (lambda p: p.revoke("a", "silo", "host"), "host", "revoked", "pki renew silo"),
    "host revoked": (lambda p: p.revoke("host", "aggregator", "a"), "host", "revoked", "renew aggregator"),
    "host expired": (
        lambda p: p.authorities["host"].issue(Role.AGGREGATOR, days=-0.01),
        "host",
        "expired",
        "renew aggregator",
    ),
    "unknown TLS name": (lambda p: p.route(tls_name="x.example.org"), "host", "lacks", "--tls-name"),
    "host beyond the proxy": (lambda p: p.proxy(p.http(502)), "host", "cannot connect", "`host.address`"),
    "proxy down": (lambda p: p.proxy(p.port(listening=False)), "proxy", "out of reach", "running"),
    "proxy refuses": (lambda p: p.proxy(p.http(403)), "proxy", "refuses CONNECT", "allow CONNECT"),
    "proxy password": (lambda p: p.proxy(p.http(407)), "proxy", "another user and password", "USER:PASSWORD"),
    "proxy misspelt": (lambda p: p.proxy("127.0.0.1:port"), "proxy", "cannot be used", "http://HOST:PORT"),
    "not joined": (lambda p: p.silo(host={}), "config", "no host yet", "join accept"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_doctor_names_each_planted_fault(site, fault):
    plant, check, cause, fix = FAULTS[fault]
    plant(site)
    failed = having(site.doctor(), "failed")
    # The auditor reads the same policy, and is right to refuse it too.
    assert {one.check for one in failed} == {check, *["auditor"] * (fault == "mistyped key")}, failed
    assert cause in failed[0].cause and fix in failed[0].fix, failed


def test_all_faults_are_reported_together(site):
    planted = ("too few peers", "no such column", "cut weights", "full disk", "no officer", "proxy down")
    for fault in planted:
        FAULTS[fault][0](site)
    assert {one.check for one in having(site.doctor(), "failed")} == {FAULTS[one][1] for one in planted}


def test_what_will_go_wrong_later_is_a_warning(site):
    site.authorities["a"].issue(Role.SILO, days=5)
    site.authorities["host"].issue(Role.AGGREGATOR, days=5)
    site.skew_servers(-600)
    site.hub("config.json", "model.safetensors", "tokenizer.json")
    checks = site.doctor()
    assert not having(checks, "failed") and not (site.folder.parent / "cache").exists()
    assert {one.check for one in having(checks, "warning")} == {"certificates", "host", "clock", "model"}


def test_a_proxy_a_cached_model_a_database_chats_and_an_api_key_are_healthy(site, tmp_path):
    url = site.stack.enter_context(proxy(link := PoorLink()))
    site.proxy(url.removeprefix("http://"))
    write_model((cached := tmp_path / "cache/models--acme--model") / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    with closing(sqlite3.connect(site.folder / "charts.db")) as database:
        database.execute("create table t (x)")
    endless = (
        "with recursive n(i) as (select 1 union all select i + 1 from n) "
        "select 'PATIENT' || i as patient_id, 'Zqxnote' as note, i from n; "
    )
    chat = [{"role": "user", "content": "Zqxnote?"}, {"role": "assistant", "content": "Zqxnote."}]
    (site.folder / "chats.jsonl").write_text(json.dumps({"subject": "PATIENT1", "messages": chat}))
    charts = NOTES | {"path": "charts.db", "sql": {"query": endless}, "where": "i > 5"}
    site.policy(models=["acme/model"], datasets={"charts": charts, "chats": {"path": "chats.jsonl"}})
    (site.pki / "officer.pem").unlink()
    ApiKeys(site.pki).issue(Role.OFFICER)
    checks = site.doctor()
    assert having(checks, "ok") == checks and set(link.targets) == {site.address}


def test_a_host_and_an_auditor_that_hang_are_named(site, monkeypatch):
    monkeypatch.setattr(reaching, "CALL_SECONDS", 0.2)
    site.route(address=site.port(listening=True))
    site.silo(auditor=site.port(listening=True))
    failed = having(site.doctor(), "failed")
    assert [one.check for one in failed if "says nothing" in one.cause] == ["auditor", "host"]


def test_a_check_that_outlasts_the_deadline_is_reported_with_the_rest(site):
    with closing(sqlite3.connect(site.folder / "charts.db", isolation_level=None)) as writer:
        writer.executescript("create table t (note); begin exclusive")
        site.notes(path="charts.db")
        findings = Examination(site.own.config("silo"), seconds=0.3).findings()
    (data,) = [one for one in findings if one.check == "data"]
    assert data.status == "warning" and "did not end" in data.cause
    assert any(one.check == "policy" and one.status == "ok" for one in findings)


def test_with_no_config_only_the_machine_is_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, [])
    assert done.exit_code == 0 and "Only this machine" in done.stdout
    assert {line.split()[1] for line in done.stdout.splitlines()[:3]} == {"software", "device", "disk"}
