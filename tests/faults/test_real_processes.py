"""One job on the real services, under kills, full disks and a cut link, against a run with no services."""

import json
import os
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from benchmarks.proxy import PoorLink, proxy
from safetensors.numpy import load_file

from members import write_notes
from reticent.errors import UnavailableError
from reticent.federation.journal import MIGRATIONS, Journal
from reticent.identity import Credential, Role
from reticent.inference.remote import METHODS
from reticent.progress import silent
from reticent.report import read_report
from reticent.runtime import cores
from reticent.secagg import POLY_BYTES, Encoding, add_ciphertexts, secure_mean
from reticent.settings.job import Job
from reticent.settings.policy import SitePolicy
from reticent.simulation.consortium import Consortium
from reticent.site.job import SiteJob
from reticent.site.job_folder import JobFolder
from reticent.site.state import SiteState
from reticent.storage.database import Database
from reticent.v1.aggregator_pb2 import PostRequest, PutChunkRequest
from reticent.v1.statement_pb2 import ChunkKind, Statement

JOB = "0" * 32
STEPS = [
    "accept",
    "join",
    "commit",
    "reveal",
    "ciphertext",
    "tags",
    "uploaded",
    "manifest",
    "shared",
    "decoded",
]
SILO_STEPS = ["prepared", "training", "trained", "disclosed", "decoding", "stored", "probed", "releasing"]
EVERY_KILL = os.environ.get("RETICENT_FAULTS") == "all"
FAULTS = {
    "aggregator": [f"kill-{step}" for step in (*STEPS, "verdict")],
    "a.silo": [f"kill-{step}" for step in ((*STEPS, "verdict", *SILO_STEPS) if EVERY_KILL else ("shared",))],
    "a.auditor": ["kill-probing", "kill-signed"],
    "b.silo": ["full-trained", "full-disclosed", "full-stored", "full-releasing"],
}
FAULTS["aggregator"] += ["full-accept", "full-ciphertext", "full-decoded", "alter-sum"]


@dataclass
class Reference:
    folder: Path
    weights: np.ndarray
    updates: list  # each with its weight in the mean


@dataclass
class Run:
    folder: Path
    link: PoorLink
    restarts: int = 0

    def report(self, silo="a"):
        return read_report(self.folder / silo / "silo/runs" / JOB)

    def model(self, silo):
        return self.folder / silo / "silo/runs" / JOB / "model/adapter_model.safetensors"

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text()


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
            options = [
                ("grpc.ssl_target_name_override", f"{server}.reticent.internal"),
                ("grpc.enable_http_proxy", 0),
            ]
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(root, pem, pem), options)
            with channel, pytest.raises(grpc.RpcError) as raised:
                list(channel.unary_stream(f"/{method}")(b"", timeout=20))
            answers[method.split("/")[1], name, role] = raised.value.code()
    return answers


@pytest.fixture(scope="module")
def job(tiny_folder):
    return Job(task="text", model=str(tiny_folder), rounds=5 if EVERY_KILL else 3)


@pytest.fixture(scope="module")
def policies(tmp_path_factory, tiny_folder):
    folder, policies = tmp_path_factory.mktemp("notes"), {}
    for seed, name in enumerate("abc"):
        notes = write_notes(folder / f"{name}.csv", 40 + 10 * seed, seed)
        policies[name] = SitePolicy(
            models=[str(tiny_folder)],
            peers=[*"abc"],
            datasets={"default": {"path": notes, "text": "note", "subject": "patient_id"}},
            audit={"enforce": False, "canaries": 4, "holdout": 0.2},
        )
    return policies


@pytest.fixture(scope="module")
def reference(tmp_path_factory, job, policies):
    """The job's rounds as a plain loop in this process: no aggregator, no network and no fault."""
    root, site_jobs, journals = tmp_path_factory.mktemp("reference"), {}, []
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, cores() // 3))  # as each silo has, since rounding depends on it
    for name, policy in policies.items():
        folder = JobFolder(root / name, JOB)
        journals.append(Journal(Database(root / name / "journal.sqlite", MIGRATIONS), JOB, folder.weights))
        site_jobs[name] = SiteJob(job, policy, SiteState(root / name, name), folder, journals[-1], 3)
    sizes = [one.plan.declared_size for one in site_jobs.values()]
    weights, updates = site_jobs["a"].initial, []
    for number in range(1, job.rounds + 1):
        trained = [one.train(journals[0].checkpoint(), silent) for one in site_jobs.values()]
        mean = secure_mean([one.astype(float) for one in trained], sizes, job.aggregation.value_range)
        weights = (weights + mean).astype(np.float32)
        updates += [(one, size / sum(sizes)) for one, size in zip(trained, sizes, strict=True)]
        for journal in journals:
            journal.advance(weights, number)
    torch.set_num_threads(threads)
    return Reference(root, weights, updates)


@pytest.fixture(scope="module")
def run(tmp_path_factory, job, policies, reference):
    speed = {"megabits": 4, "delay": 0.1} if EVERY_KILL else {}
    run = Run(folder := tmp_path_factory.mktemp("run"), PoorLink(reset_after=150_000, resets_left=4, **speed))
    with (
        pytest.MonkeyPatch.context() as patch,
        Consortium(folder, "abc", folder / "logs") as consortium,
        proxy(run.link) as url,
    ):
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setenv("PYTHONUNBUFFERED", "1")  # a buffer would keep logging's own report of a full disk
        for name, policy in policies.items():
            consortium.add_institution(name, policy, folder / name / "site")
            # Canaries and the held-out split are random, so each silo starts from the reference's.
            source, copy = JobFolder(reference.folder / name, JOB), JobFolder(folder / name / "silo", JOB)
            shutil.copytree(source.records, copy.records)
            shutil.copy(source.plan, copy.plan)
        for name, faults in FAULTS.items():
            home, _, role = name.rpartition(".")
            (marks := folder / "marks" / name).mkdir(parents=True)
            for fault in faults:
                (marks / fault).touch()
            config = folder / (home or "host") / f"{role}.json"
            consortium.add_process(
                name, ["fragile", str(marks), "serve", role, "--config", str(config), "--exit-with-stdin"]
            )
        config = folder / "c/silo.json"
        config.write_text(config.read_text().replace('"proxy":null', f'"proxy":"{url}"'))
        patch.setenv("https_proxy", "http://127.0.0.1:1")  # which no call on loopback may use
        consortium.start()
        finish(consortium, job, run)
        run.refusals = refusals(folder)
    return run


def test_a_crash_a_full_disk_and_a_cut_link_lose_nothing(run, reference, job):
    assert not [path.name for path in (run.folder / "marks").glob("*/*-*")], "faults that never happened"
    assert run.restarts == sum(fault.startswith("kill") for faults in FAULTS.values() for fault in faults)
    assert run.link.resets == 4
    print(f"{run.restarts} kills")
    for name in "abc":
        assert run.report(name).model_digest == run.report().model_digest
        assert [one.round for one in run.report(name).rounds] == [*range(1, job.rounds + 1)]
        released = np.concatenate([one.ravel() for one in load_file(run.model(name)).values()])
        # Sorted, since the file orders its tensors by name.
        np.testing.assert_array_equal(np.sort(released), np.sort(reference.weights))


def test_a_silo_that_has_trained_a_round_does_not_train_it_again(run, job):
    lost_in_training = "kill-training" in FAULTS["a.silo"]
    assert run.log("a.silo").count("trained round") == job.rounds + lost_in_training
    assert run.log("b.silo").count("trained round") == job.rounds


def secrets_of(reference, job):
    """Marks of the records and canaries, and 16-byte pieces of the model and of each update.

    An update's pieces are both its floats and the fixed-point integers that they are encrypted as.
    """
    plan = json.loads(JobFolder(reference.folder / "a", JOB).plan.read_text())
    canaries = [canary["secret"].strip().encode() for canary in plan["probes"]["canaries"]]
    step, arrays = Encoding(job.aggregation.value_range, 3).step, [reference.weights]
    for update, weight in reference.updates:
        arrays += [update, np.rint(update.astype(float) * (weight / step)).astype(np.int32)]
    pieces = [piece for array in arrays for piece in array.reshape(-1, 4)[:: array.size // 32] if piece.all()]
    return [b"Zqxnote", b"PATIENT0x", *canaries], [piece.tobytes() for piece in pieces]


def test_the_aggregator_receives_stores_and_logs_no_record_update_or_model(run, reference, job):
    texts, numbers = secrets_of(reference, job)
    received = (run.folder / "marks/aggregator/received").read_bytes()
    stored = b"".join(path.read_bytes() for path in (run.folder / "host/state").iterdir())
    assert len(received) > 1_500_000 and len(numbers) > 100 and JOB.encode() in stored
    for held in (received, stored, run.log("aggregator").encode()):
        assert not [secret for secret in (*texts, *numbers) if secret in held]
    released = run.model("b").read_bytes()
    assert any(piece in released for piece in numbers), "the search cannot find what is there"


def sent(run, kind):
    return [
        kind.FromString(path.read_bytes()) for path in run.folder.glob(f"marks/*/requests/*.{kind.__name__}")
    ]


def test_an_altered_sum_is_caught_before_any_key_share_is_sent(run):
    altered = tuple(map(int, (run.folder / "marks/aggregator/altered").read_text().split()))
    said = defaultdict(dict)
    for request in sent(run, PostRequest):
        statement = Statement.FromString(request.statement.body)
        if (statement.round, statement.attempt) == altered:
            said[statement.WhichOneof("kind")][statement.author] = statement
    assert "shared" not in said and "b" not in said["manifest"]
    assert "chunk 0 of the sum is not the sum" in said["abandon"]["b"].abandon.reason
    assert '"refused a sum"' in (run.folder / "b/silo/actions.jsonl").read_text()


def in_the_clear(block):
    """With no key in it, a coefficient is a small noise plus a multiple of 2^19, modulo each prime.

    The last coefficient of a tiny model's block holds no value, so it would be the noise alone.
    """
    last = int.from_bytes(block[POLY_BYTES // 4 - 8 : POLY_BYTES // 4], "little") >> 11
    return min(last, 2**53 - last) < 2**21


def test_the_aggregator_can_decode_neither_an_update_nor_the_sum(run, reference):
    ciphertexts = defaultdict(dict)
    for request in sent(run, PutChunkRequest):
        header = Statement.FromString(request.header.body)
        if header.chunk.kind == ChunkKind.CHUNK_KIND_CIPHERTEXT:
            ciphertexts[header.round, header.attempt][header.author] = request.parts[0]
    updates = [one for by_silo in ciphertexts.values() for one in by_silo.values()]
    sums = [add_ciphertexts([*by_silo.values()]) for by_silo in ciphertexts.values() if len(by_silo) == 3]
    assert sums and reference.weights.size < 8191 * 6 and in_the_clear(bytes(POLY_BYTES))
    assert not any(map(in_the_clear, (*updates, *sums)))


def test_records_stay_out_of_logs_and_reports(run):
    for path in (*(run.folder / "logs").iterdir(), *run.folder.glob("*/silo/runs/*/report.*")):
        assert "Zqxnote" not in path.read_text() and "PATIENT" not in path.read_text()
    for path in (run.folder / "logs").iterdir():
        assert all(json.loads(line)["message"] for line in path.read_text().splitlines())


def test_a_site_learns_only_the_verdicts_of_its_peers(run):
    silos = run.report("a").silos
    assert silos["a"].audit.membership_auc and silos["a"].data
    assert (silos["b"].audit.membership_auc, silos["b"].data, silos["b"].utility) == (None, None, None)
    # All that reaches a peer passes through the aggregator.
    assert b"canary_auc" not in (run.folder / "marks/aggregator/received").read_bytes()
    fields = {"candidate", "finding", "waived", "limits", "hold"}
    assert set(Statement().verdict.DESCRIPTOR.fields_by_name) == fields
    assert silos["b"].audit.limits == silos["a"].audit.limits.model_dump(exclude_none=True)  # one policy


def test_a_candidate_is_shown_to_the_sites_own_auditor_alone(run):
    probing = ("Generate", "Stream", "Score", "Tokenize")
    let_in = {call for call, code in run.refusals.items() if code != grpc.StatusCode.PERMISSION_DENIED}
    assert let_in == {("Audit", "a", "silo"), *((method, "a", "auditor") for method in probing)}
