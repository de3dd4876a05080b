"""`reticent demo` as its own process, on the real services. A tiny model has the name of the real one."""

import csv
import hashlib
import json
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import yaml
from typer.testing import CliRunner

from manual.user import SMALL_AUDIT, SMALL_SITE, sha256sum, tiny_world
from members import command, refused, reticent, the_error
from reticent_cli.main import app
from tiny_models import make_tiny_model

MODEL = "distilbert/distilgpt2"
SILOS = ["lakeview", "northside", "st-marys"]
# Under the default limits, chance withholds a tiny model about once in twenty runs.
DEMO = ("demo", "--site", "site.yaml")
RUN = Path("runs/demo")


def interrupt(how, when):
    """Signals the demo once its aggregator has logged `when`. Gives its exit code and what outlived it."""
    # A shell's background job ignores Ctrl-C, and so would its children, unless it is handled here.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command(*DEMO), stderr=subprocess.PIPE, text=True) as process:
        log = RUN / "logs/aggregator.log"
        while not (log.exists() and when in log.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) == 7
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    psutil.wait_procs(children, timeout=20, callback=children.remove) if how == signal.SIGKILL else None
    return process.returncode, [one for one in children if one.is_running() and one.status() != "zombie"]


@pytest.mark.slow
def test_the_demo_leaves_no_process_however_it_ends_and_resumes_to_a_release(tmp_path, monkeypatch):
    tiny_world(tmp_path, monkeypatch, {MODEL: make_tiny_model}, shorten=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed demo leaves its generated notes there
    Path("site.yaml").write_text(SMALL_SITE)
    assert interrupt(signal.SIGKILL, "listening") == (-9, [])
    assert interrupt(signal.SIGINT, "round 2") == (130, [])
    probes = {silo: planned_probes(silo) for silo in SILOS}
    printed = reticent(*DEMO).stdout
    assert not [
        one
        for one in psutil.process_iter(["cmdline"])
        if str(tmp_path) in " ".join(one.info["cmdline"] or ())
    ]

    report = json.loads((RUN / "report.json").read_text())
    assert (report["verdict"], report["model_digest"]) == ("released", sha256sum(RUN / "model"))
    assert "Report: runs/demo/report.html" in printed and "Released" in (RUN / "report.html").read_text()
    assert report["utility"]["tuned"] < report["utility"]["base"]
    assert [one["silos"] for one in report["rounds"]] == [SILOS] * 2
    assert (RUN / "logs/lakeview.silo.log").read_text().count("trained round 1") == 1
    assert not (tmp_path / "state").exists()  # made-up patients stay out of the user's own ledger

    assert yaml.safe_load((RUN / "inputs/job.yaml").read_text())["model"] == MODEL
    notes = {
        silo: list(csv.DictReader((RUN / f"inputs/{silo}.csv").read_text().splitlines())) for silo in SILOS
    }
    check_that_each_silo_probed_its_own(report["silos"], notes, probes)
    rows = [row for own in notes.values() for row in own]
    for path in set(RUN.rglob("*")) - set(RUN.glob("inputs/*")):
        content = path.read_bytes() if path.is_file() else b""
        assert not [row for row in rows if row["note"].encode() in content], path
        assert not [row for row in rows if row["patient_id"].encode() in content], path

    assert json.loads(CliRunner().invoke(app, [*DEMO, "--json"]).stdout) == report
    another = refused(*DEMO, "--leaky", "--out", RUN, cwd=Path.cwd(), code=2)
    assert "holds a run of another job" in the_error(another)
    assert sha256sum(RUN / "model") == report["model_digest"]


def planned_probes(silo):
    """A silo keeps them only until the run ends."""
    (plan,) = (RUN / ".reticent/consortium" / silo).rglob("plan.json")
    return json.loads(plan.read_text())["probes"]


def check_that_each_silo_probed_its_own(silos, notes, probes):
    for name, rows in notes.items():
        audit, own = silos[name]["audit"], "\n".join(row["note"] for row in rows)
        members, held_out = probes[name]["members"], probes[name]["held_out"]
        assert all(probe["text"] in own for probe in members + held_out)
        # The file is small enough for every patient to be probed, on one side or the other.
        assert (audit["counts"]["members"], audit["counts"]["held_out"]) == (len(rows) - 100, 100)
        assert len(audit["ranks"]["exposures"]) == audit["counts"]["controls"] == SMALL_AUDIT.canaries
        prompts = json.dumps([canary["prompt"] for canary in probes[name]["canaries"]])
        assert audit["canaries_digest"] == hashlib.sha256(prompts.encode()).hexdigest()[:32]
    # All three audit the same model, so only their own probes can make their figures differ.
    for key in ("canaries_digest", "ranks", "record_membership"):
        assert len({json.dumps(silo["audit"][key]) for silo in silos.values()}) == len(SILOS), key
