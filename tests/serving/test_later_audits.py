"""A served model is probed again, and a fail takes it out of service. The real services, on threads."""

import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import openai
import pytest
import yaml
from typer.testing import CliRunner

from loans import LOANS, schema_of, write_loans
from members import write_notes
from reticent.errors import NotFoundError, PolicyError, RunError, UnavailableError, WithheldError
from reticent.identity import TrustStore
from reticent.identity.pem import read_certificate
from reticent.release.evidence import UNSAVED, Evidence
from reticent.settings.loader import load_settings
from reticent.simulation.ports import free_addresses
from reticent_aggregator import service as aggregator
from reticent_auditor import service as auditor
from reticent_cli.main import app
from reticent_silo import reaudit
from reticent_silo import service as silo
from serving_clients import openai_client

LOOSE = {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1}


def cli(*arguments, code=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def edit(path, **changes):
    uncommented = re.sub(r"^#(serving:|  \w+: )", r"\1", path.read_text(), flags=re.MULTILINE)
    settings = yaml.safe_load(uncommented if "serving" in changes else path.read_text())
    if "serving" in changes:
        changes["serving"] = settings["serving"] | changes["serving"]
    path.write_text(yaml.safe_dump(settings | changes))


@contextmanager
def running(service, config):
    stop = threading.Event()
    thread = threading.Thread(target=service.run, args=(load_settings(config, service.CONFIG), stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def no_space(*_, **__):
    raise UnavailableError("no space is left")


def eventually(ready):
    for _ in range(1500):
        # A silo that has just started answers 503, until its auditor has confirmed its state.
        with suppress(UnavailableError, openai.APIConnectionError, openai.InternalServerError):
            if result := ready():
                return result
        time.sleep(0.1)
    raise AssertionError("it did not happen")


def test_a_served_model_is_probed_again_and_a_fail_takes_it_out_for_good(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reaudit, "REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(reaudit, "STANDARD_SECONDS", 0.5)
    address, https, listen_a, auditor_a, listen_b, auditor_b = free_addresses(6)
    home = tmp_path / "a"

    def set_limits(name, **limits):
        edit(tmp_path / name / "site.yaml", audit={"canaries": 12, "holdout": 0.3, "limits": LOOSE | limits})

    cli("init", "host", "host", "--aggregator", address)
    edit(tmp_path / "host/aggregator.yaml", metrics=None)
    for seed, (name, listen, audit) in enumerate((("a", listen_a, auditor_a), ("b", listen_b, auditor_b))):
        cli("init", "institution", name, "--aggregator", address)
        serving = {"serving": {"https": https}} if name == "a" else {}
        edit(tmp_path / name / "silo.yaml", listen=listen, auditor=audit, metrics=None, **serving)
        edit(tmp_path / name / "auditor.yaml", listen=audit, silo=listen, metrics=None)
        notes = {"default": {"path": str(write_notes(tmp_path / name / "notes.csv", 40, seed))}}
        notes["loans"] = {"path": str(write_loans(tmp_path / name / "loans.csv", 100)), "size": 100}
        notes["loans"]["schema"] = schema_of(LOANS).model_dump(mode="json")
        edit(
            tmp_path / name / "site.yaml",
            models=[str(tiny_folder)],
            peers=["a", "b"],
            min_contributors=2,
            datasets=notes,
        )
        set_limits(name)
    for root in tmp_path.glob("*/pki/root.crt"):
        for pki in tmp_path.glob("*/pki"):
            TrustStore(pki).pin(read_certificate(root))
    (home / "job.yaml").write_text(f"name: notes\ntask: text\nmodel: {tiny_folder}\nrounds: 1\n")
    key = cli("pki", "issue", "reader", "--api-key", "--dir", home).strip()

    with ExitStack() as stack:
        client = stack.enter_context(openai_client(https, home / "pki", key=key))
        stack.enter_context(running(aggregator, tmp_path / "host/aggregator.yaml"))
        for service, config in ((auditor, "a/auditor"), (auditor, "b/auditor"), (silo, "b/silo")):
            stack.enter_context(running(service, tmp_path / f"{config}.yaml"))
        with running(silo, home / "silo.yaml"):
            job = eventually(
                lambda: cli("job", "submit", home / "job.yaml", "--config", home / "analyst.yaml")
            )
            run = home / "state/silo/runs" / job.strip()
            assert [model.id for model in eventually(lambda: client.models.list().data)] == ["notes"]
            text = client.completions.create(model="notes", prompt="Zqxnote", max_tokens=4).choices[0].text
            ask = ["Zqxnote", "--max-tokens", 4, "--json", "--pki"]
            assert json.loads(cli("generate", listen_a, *ask, home / "pki"))["text"] == text
            with pytest.raises(PolicyError, match="may not call"):
                cli("generate", listen_b, *ask, tmp_path / "b/pki")

            assert json.loads(cli("model", "probe", run, "--json"))["verdict"] == "pass"
            plan = home / "state/silo/jobs" / job.strip() / "plan.json"
            moved = plan.rename(tmp_path / "plan.json")
            with pytest.raises(RunError, match="probes"):
                cli("model", "probe", run)
            moved.rename(plan)
            assert len(list(run.glob("audits/*"))) == 1 and client.models.list().data

            with monkeypatch.context() as patch:
                patch.setattr(Evidence, "write", no_space)
                set_limits("a", exposure_bits=0.001)
                eventually((run / UNSAVED).exists)
                assert client.models.list().data == []
                with pytest.raises(WithheldError, match="yet to save"):
                    cli("model", "export", run, "--out", tmp_path / "out")
            eventually(lambda: len(list(run.glob("audits/*.json"))) == 2)
            assert reaudit.latest_audit(run).verdict == "fail" and not (run / UNSAVED).exists()
            with pytest.raises(openai.NotFoundError):
                client.completions.create(model="notes", prompt="Zqxnote")
            with pytest.raises(NotFoundError):
                cli("generate", listen_a, *ask, home / "pki")

        set_limits("a")
        with pytest.raises(UnavailableError, match="not running"):
            cli("model", "probe", run)
        with running(silo, home / "silo.yaml"):
            eventually(lambda: not list(run.glob("audits/*.request")))
            assert eventually(lambda: [client.models.list().data]) == [[]]

            table = {
                "task": "table",
                "schema": schema_of(LOANS).model_dump(mode="json"),
                "dataset": "loans",
                "rounds": 1,
            }
            (home / "table.yaml").write_text(yaml.safe_dump(table))
            job = cli("job", "submit", home / "table.yaml", "--config", home / "analyst.yaml").strip()
            eventually((run.parent / job / "report.json").exists)
            silos = json.loads((run.parent / job / "report.json").read_text())["silos"]
            own = silos["a"]["utility"]
            assert 0.5 < own["auc"] <= 1 and 0 < own["balanced_accuracy"] <= 1
            assert silos["b"]["utility"] is None  # a peer's figures stay with the peer
            assert json.loads(cli("model", "probe", run.parent / job, "--json"))["verdict"] == "pass"
            cli("model", "export", run.parent / job, "--out", tmp_path / "expert")
            assert cli("model", "verify", tmp_path / "expert", "--pki", home / "pki").startswith("released")
    with pytest.raises(WithheldError, match="withdrawn"):
        cli("model", "export", run, "--out", tmp_path / "out")
    listed = json.loads(cli("model", "list", home / "state/silo", "--json"))["models"]
    found = {(one["name"], one["status"], one["roots"]) for one in listed}
    assert found == {("notes", "withheld", "pinned"), ("job", "released", "pinned")}
