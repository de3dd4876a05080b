"""One job on the real services, twice: undisturbed, then with kills, full disks and a link that is cut."""

import json
import os
import select
import shutil
import signal
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

from members import write_notes
from reticent.errors import UnavailableError
from reticent.identity import Credential, Role
from reticent.inference.remote import METHODS
from reticent.report import read_report
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.simulation.consortium import Consortium

JOB = "0" * 32
STEPS = [
    "accept",
    "join",
    "commit",
    "reveal",
    "ciphertext",
    "uploaded",
    "manifest",
    "share",
    "shared",
    "decoded",
]
SILO_STEPS = ["prepared", "training", "trained", "disclosed", "decoding", "stored", "probed", "releasing"]
EVERY_KILL = os.environ.get("RETICENT_FAULTS") == "all"
FAULTS = {
    "aggregator": [f"kill-{step}" for step in (*STEPS, "verdict")],
    "a.silo": [
        f"kill-{step}"
        for step in ((*STEPS, "verdict", *SILO_STEPS) if EVERY_KILL else ("ciphertext", "share", "stored"))
    ],
    "a.auditor": ["kill-probing", "kill-signed"],
    "b.silo": ["full-trained", "full-disclosed", "full-stored", "full-releasing"],
}
FAULTS["aggregator"] += ["full-accept", "full-decoded"]


@dataclass
class Run:
    folder: Path
    restarts: int = 0
    cuts: int = 0

    def report(self, silo="a"):
        return read_report(self.folder / silo / "silo/runs" / JOB)

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text()


@contextmanager
def failing_link(target, run):
    """A loopback relay that drops its connection in mid-stream, a few times."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            host, port = target.split(":")
            with suppress(OSError), socket.create_connection((host, port)) as onward:
                ends, carried = {self.request: onward, onward: self.request}, 0
                while carried < 500_000 or run.cuts >= 4:
                    (source, *_), _, _ = select.select(list(ends), [], [])
                    if not (data := source.recv(65536)):
                        return
                    ends[source].sendall(data)
                    carried += len(data)
                run.cuts += 1

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@contextmanager
def started(folder, model, faults):
    with pytest.MonkeyPatch.context() as patch, Consortium(folder, "abc", folder / "logs") as consortium:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        for seed, name in enumerate("abc"):
            notes = write_notes(folder / f"{name}.csv", 40 + 10 * seed, seed)
            policy = SitePolicy(
                models=[str(model)],
                peers=[*"abc"],
                datasets={"default": {"path": notes, "text": "note", "subject": "patient_id"}},
                audit={"enforce": False, "canaries": 4, "holdout": 0.2},
            )
            consortium.add_institution(name, policy, folder / name / "site")
        for name in FAULTS:
            home, _, role = name.rpartition(".")
            (marks := folder / "marks" / name).mkdir(parents=True)
            for fault in faults.get(name, ()):
                (marks / fault).touch()
            config = folder / (home or "host") / f"{role}.json"
            consortium.add_process(
                name, ["fragile", str(marks), "serve", role, "--config", str(config), "--exit-with-stdin"]
            )
        yield consortium


def finish(consortium, job, run):
    """Restarts whatever dies, until every silo has written its report."""
    deadline, submitted = time.monotonic() + 1500, False
    while not all((consortium.run_folder(name, JOB) / "report.json").exists() for name in "abc"):
        assert time.monotonic() < deadline
        for name, process in list(consortium.processes.items()):
            if process.poll() is not None:
                assert process.returncode == -9, run.log(name)
                consortium.kill(name)
                consortium.start(name)
                run.restarts += 1
        with suppress(UnavailableError):
            status = consortium.analyst.status(JOB) if submitted else consortium.analyst.submit(job, JOB)
            assert not status.left, dict(status.left)
            submitted = True
        time.sleep(0.1)


def refusals(folder):
    """What a's silo and auditor say to each caller of their private methods."""
    answers = {}
    root = (folder / "a/pki/root.crt").read_bytes()
    for server, method in (
        *(("silo", method) for method in METHODS),
        ("auditor", "reticent.v1.AuditorService/Audit"),
    ):
        address = json.loads((folder / f"a/{server}.json").read_text())["listen"]
        for name, role in (
            ("a", "silo"),
            ("a", "auditor"),
            ("b", "silo"),
            ("b", "auditor"),
            ("host", "aggregator"),
        ):
            pem = Credential(folder / name / "pki", Role(role)).pem()
            options = [("grpc.ssl_target_name_override", f"{server}.reticent.internal")]
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(root, pem, pem), options)
            with channel, pytest.raises(grpc.RpcError) as raised:
                list(channel.unary_stream(f"/{method}")(b"", timeout=20))
            answers[method.split("/")[1], name, role] = raised.value.code()
    return answers


@pytest.fixture(scope="module")
def job(tiny_folder):
    return Job(task="text", model=str(tiny_folder), rounds=5 if EVERY_KILL else 3)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, tiny_folder, job):
    run = Run(tmp_path_factory.mktemp("undisturbed"))
    with started(run.folder, tiny_folder, {}) as consortium:
        consortium.start()
        consortium.until(lambda: consortium.analyst.submit(job, JOB), "submitting")
        consortium.until(lambda: consortium.analyst.status(JOB).round or None, "preparing")
        consortium.processes["aggregator"].send_signal(signal.SIGSTOP)  # while the prepared state is copied
        for name in "abc":
            source, copy = (
                run.folder / name / "silo/jobs" / JOB,
                run.folder / "prepared" / name / "silo/jobs" / JOB,
            )
            shutil.copytree(source / "records", copy / "records")
            shutil.copy(source / "plan.json", copy)
        consortium.processes["aggregator"].send_signal(signal.SIGCONT)
        finish(consortium, job, run)
        run.refusals = refusals(run.folder)
    return run


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, tiny_folder, job, undisturbed):
    run = Run(tmp_path_factory.mktemp("faulty"))
    with (
        started(run.folder, tiny_folder, FAULTS) as consortium,
        failing_link(consortium.host.address, run) as relay,
    ):
        shutil.copytree(undisturbed.folder / "prepared", run.folder, dirs_exist_ok=True)
        config = run.folder / "c/silo.json"
        config.write_text(config.read_text().replace(consortium.host.address, relay))
        consortium.start()
        finish(consortium, job, run)
    return run


def test_a_crash_a_full_disk_and_a_cut_link_lose_nothing(undisturbed, faulty, job):
    assert not [path.name for path in (faulty.folder / "marks").glob("*/*-*")], "faults that never happened"
    assert faulty.restarts == sum(fault.startswith("kill") for faults in FAULTS.values() for fault in faults)
    assert faulty.cuts >= 4
    print(f"{faulty.restarts} kills")
    for name in "abc":
        assert faulty.report(name).model_digest == undisturbed.report().model_digest
        assert [one.round for one in faulty.report(name).rounds] == [*range(1, job.rounds + 1)]
        assert (faulty.folder / name / "silo/runs" / JOB / "model/adapter_model.safetensors").exists()


def test_a_silo_that_has_trained_a_round_does_not_train_it_again(faulty, job):
    lost_in_training = "kill-training" in FAULTS["a.silo"]
    assert faulty.log("a.silo").count("trained round") == job.rounds + lost_in_training
    assert faulty.log("b.silo").count("trained round") == job.rounds


def secrets_of(run, undisturbed):
    """Marks of the records and canaries, and 16-byte pieces of each update and of the model."""
    plan = json.loads((undisturbed.folder / "prepared/a/silo/jobs" / JOB / "plan.json").read_text())
    texts = [
        b"Zqxnote",
        b"PATIENT0x",
        *(canary["secret"].strip().encode() for canary in plan["probes"]["canaries"]),
    ]
    model = load_file(run.folder / "a/silo/runs" / JOB / "model/adapter_model.safetensors")
    arrays = [np.fromfile(run.folder / "marks/a.silo/updates", np.float32), *model.values()]
    pieces = [piece for array in arrays for piece in array.reshape(-1, 4)[:: array.size // 64] if piece.all()]
    return texts, [piece.tobytes() for piece in pieces]


@pytest.mark.parametrize("which", ["undisturbed", "faulty"])
def test_the_aggregator_receives_stores_and_logs_no_record_update_or_model(which, undisturbed, request):
    run = request.getfixturevalue(which)
    texts, numbers = secrets_of(run, undisturbed)
    received = (run.folder / "marks/aggregator/received").read_bytes()
    stored = b"".join(path.read_bytes() for path in (run.folder / "host/state").iterdir())
    assert len(received) > 5_000_000 and len(numbers) > 100 and JOB.encode() in stored
    for held in (received, stored, run.log("aggregator").encode()):
        assert not [secret for secret in (*texts, *numbers) if secret in held]
    released = (run.folder / "b/silo/runs" / JOB / "model/adapter_model.safetensors").read_bytes()
    assert any(piece in released for piece in numbers), "the search cannot find what is there"


def test_records_stay_out_of_logs_and_reports(undisturbed):
    for path in (
        *(undisturbed.folder / "logs").iterdir(),
        *undisturbed.folder.glob("*/silo/runs/*/report.*"),
    ):
        assert "Zqxnote" not in path.read_text() and "PATIENT" not in path.read_text()
    for path in (undisturbed.folder / "logs").iterdir():
        assert all(json.loads(line)["message"] for line in path.read_text().splitlines())


def test_a_site_learns_only_the_verdicts_of_its_peers(undisturbed):
    silos = undisturbed.report("a").silos
    assert silos["a"].audit.membership_auc and silos["a"].data
    assert (silos["b"].audit.membership_auc, silos["b"].data, silos["b"].utility) == (None, None, None)


def test_a_candidate_is_shown_to_the_sites_own_auditor_alone(undisturbed):
    probing = ("Generate", "Stream", "Score", "Tokenize")
    let_in = {
        call for call, code in undisturbed.refusals.items() if code != grpc.StatusCode.PERMISSION_DENIED
    }
    assert let_in == {("Audit", "a", "silo"), *((method, "a", "auditor") for method in probing)}
