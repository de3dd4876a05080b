"""Servers on loopback for a benchmark, and a model for them whose adapter is random."""

import json
import os
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil

from reticent.errors import RunError
from reticent.identity import CertificateAuthority, Credential, Role
from reticent.identity.keys import ApiKeys
from reticent.identity.pem import PEM
from reticent.identity.statements import FINDINGS, sign
from reticent.release.evidence import Evidence, model_digest
from reticent.settings.job import Job
from reticent.simulation.ports import free_addresses
from reticent.site.trainers import open_trainer
from reticent.v1.statement_pb2 import Candidate, Statement, Verdict

NAME = "bench"  # of the institution, and of its model
_SPREAD = 0.03  # of the adapter's values: enough to change the answers
_START_SECONDS = 600.0


@dataclass(frozen=True)
class Server:
    """An OpenAI-compatible endpoint, and the processes behind it."""

    url: str
    processes: tuple[psutil.Process, ...]
    pki: Path | None = None  # of a server that asks for a key

    def cpu_seconds(self) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in self.processes)

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.pki and self.pki / "root.crt")

    def new_caller(self) -> dict[str, str]:
        """Headers with a key of its own."""
        return {"Authorization": f"Bearer {ApiKeys(self.pki).issue(Role.READER)[0]}"} if self.pki else {}


def write_run(model: str, folder: Path) -> None:
    """Makes `folder`/run and `folder`/pki. No audit has run, so the run is unenforced."""
    trainer, run = open_trainer(Job(task="text", model=model)), folder / "run"
    trainer.load(np.random.default_rng(0).normal(0, _SPREAD, trainer.weights().size).astype(np.float32))
    trainer.save(run / "model")
    authority = CertificateAuthority.create(folder / "pki", NAME)
    for role in (Role.SILO, Role.AUDITOR):
        authority.issue(role)
    base = trainer.identity
    candidate = Candidate(
        model_digest=model_digest(run / "model"),
        base_model=base.name,
        base_revision=base.revision,
        base_digest=base.weights_digest,
        tokenizer_digest=base.tokenizer_digest,
        contributors=[NAME],
    )
    verdict = Verdict(candidate=candidate, finding=FINDINGS["inconclusive"], waived=True)
    signed = sign(Credential(folder / "pki", Role.AUDITOR), Statement(job=NAME, verdict=verdict))
    roots = {NAME: authority.root.public_bytes(PEM).decode()}
    Evidence(job=NAME, verdicts=[signed.SerializeToString()], roots=roots).write(run / "verdicts.json")


@contextmanager
def reticent_server(folder: Path, settings: Mapping[str, object]) -> Iterator[Server]:
    """`reticent model serve`, for what `write_run` made."""
    https, listen = free_addresses(2)
    (config := folder / "serving.yaml").write_text(json.dumps({**settings, "allow_unenforced": True}))
    command = [
        sys.executable,
        "-m",
        "reticent_cli",
        "model",
        "serve",
        folder / "run",
        "--pki",
        folder / "pki",
    ]
    command += ["--config", config, "--https", https, "--listen", listen]
    state = {"RETICENT_STATE": str(folder / "state")}
    with running(command, f"https://{https}/v1", folder / "reticent.log", folder / "pki", state) as server:
        yield server


@contextmanager
def running(
    command: Sequence[object], url: str, log: Path, pki: Path | None = None, env: Mapping[str, str] = {}
) -> Iterator[Server]:
    """Waits until it lists its models."""
    with log.open("wb") as output:
        process = psutil.Popen(
            [*map(str, command)], stdout=output, stderr=subprocess.STDOUT, env={**os.environ, **env}
        )
    try:
        server, deadline = Server(url, (process,), pki), time.monotonic() + _START_SECONDS
        with httpx.Client(verify=server.tls(), headers=server.new_caller(), trust_env=False) as client:
            while not _answers(client, url):
                if process.poll() is not None or time.monotonic() > deadline:
                    last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise RunError(f"a server for the benchmark did not start: {last}")
                time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(f"{url}/models").is_success
    except httpx.TransportError:
        return False
