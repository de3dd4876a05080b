"""The real services as local processes on loopback, each institution under its own root."""

import json
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from reticent.errors import RunError, UnavailableError
from reticent.federation.analyst import Analyst
from reticent.identity import CertificateAuthority, Role, TrustStore
from reticent.progress import STEPS_LOGGER
from reticent.runtime import cores
from reticent.settings.policy import SitePolicy
from reticent.settings.service import AggregatorConfig, AnalystConfig, AuditorConfig, Host, SiloConfig
from reticent.simulation.ports import free_addresses
from reticent.site.job_folder import JobFolder
from reticent.storage.files import private_folder, write_atomic
from reticent.storage.state_folder import refuse_unreconciled

log, steps = logging.getLogger(__name__), logging.getLogger(STEPS_LOGGER)

T = TypeVar("T")

_START_SECONDS = 300.0
_ABOUT_RECORDS = (
    "reticent.records",
    "reticent.identifiers",
    "reticent.training",
    "reticent.models",
)  # loggers


class Consortium:
    """Laid out in `folder`, which a later run may take up again. No process outlives the `with` block,
    nor this process, however it ends."""

    def __init__(self, folder: Path, silos: Sequence[str], logs: Path) -> None:
        self.folder = folder.absolute()
        self.silos = tuple(silos)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._logs = private_folder(logs)
        self._commands: dict[str, list[str]] = {}
        self._relayed: dict[str, int] = {}  # how far each process's log has been read
        taken = {silo.lower() for silo in silos}
        name = next(name for name in ("host", *(f"host-{n}" for n in range(len(silos)))) if name not in taken)
        self._make_roots(name)
        address, *self._addresses = free_addresses(1 + 2 * len(silos))
        self.host = Host(name=name, address=address)
        home = self.folder / name
        self.configure(
            name, Role.AGGREGATOR, AggregatorConfig(pki=home / "pki", state=home / "state", listen=address)
        )
        self.analyst = Analyst(AnalystConfig(pki=home / "pki", host=self.host))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A service may be killed at any moment, and loses nothing by it.
        for process in self.processes.values():
            process.kill()
        for name in list(self.processes):
            self.kill(name)

    def add_institution(
        self, name: str, policy: SitePolicy, site_state: Path, parent: str | None = None, **settings: Any
    ) -> None:
        """`parent` is the folder of the job's `from`, and `settings` are more keys of the silo's config."""
        refuse_unreconciled(site_state)
        home = self.folder / name
        silo, auditor = self._addresses.pop(), self._addresses.pop()
        pki, site = home / "pki", home / "site.json"
        write_atomic(site, policy.model_dump_json().encode())
        silo_config = SiloConfig(
            pki=pki,
            site=site,
            state=home / "silo",
            site_state=site_state.absolute(),
            host=self.host,
            listen=silo,
            auditor=auditor,
            reconcile="automatic",
            share_progress=True,
            simulated_parent=Path(parent) if parent else None,
            **settings,
        )
        self.configure(name, Role.SILO, silo_config)
        auditor_config = AuditorConfig(pki=pki, site=site, state=home / "auditor", listen=auditor, silo=silo)
        self.configure(name, Role.AUDITOR, auditor_config)

    def configure(self, institution: str, role: Role, config: BaseModel) -> None:
        path = self.folder / institution / f"{role}.json"
        write_atomic(path, config.model_dump_json().encode())
        arguments = ["reticent_cli", "serve", role, "--config", str(path), "--exit-with-stdin"]
        self.add_process(role if role == Role.AGGREGATOR else f"{institution}.{role}", arguments)

    def add_process(self, name: str, module_and_arguments: list[str]) -> None:
        self._commands[name] = [sys.executable, "-P", "-m", *module_and_arguments]

    def start(self, *names: str) -> None:
        """Starts these processes, or all. Silos share the cores: asking for more would halve their speed."""
        threads = str(max(1, cores() // len(self.silos)))
        environment = {
            **os.environ,
            "OMP_NUM_THREADS": threads,
            "MKL_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": "1",
            "RETICENT_MACHINES": "1",
        }
        devices = os.environ.get("RETICENT_DEVICES", "1")
        for name in names or self._commands:
            if (silo := name.partition(".")[0]) in self.silos and devices.isdecimal():  # the GPUs in turn
                environment["RETICENT_FIRST_DEVICE"] = str(self.silos.index(silo) * int(devices))
            with self.log(name).open("ab") as output:
                self._relayed[name] = output.tell()
                self.processes[name] = subprocess.Popen(
                    self._commands[name],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,
                )

    def kill(self, name: str) -> None:
        with self.processes.pop(name) as process:
            process.kill()

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def run_folder(self, silo: str, job: str) -> Path:
        return self.folder / silo / "silo" / "runs" / job

    def plan(self, silo: str, job: str) -> Path:
        return JobFolder(self.folder / silo / "silo", job).plan

    def check(self) -> None:
        for name, process in self.processes.items():
            self._relay_warnings(name)
            if (code := process.poll()) is not None:
                lines = self.log(name).read_text(errors="replace").splitlines() or [""]
                said = lines[-1].removeprefix("error: ") if code > 0 else f"killed by signal {-code}"
                raise RunError(f"{name} stopped ({said}); see {self.log(name)}, and run again to resume")

    def until(self, ready: Callable[[], T | None], what: str, seconds: float = _START_SECONDS) -> T:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            try:
                if (result := ready()) is not None:
                    return result
            except UnavailableError:
                pass
            time.sleep(0.05)
        raise RunError(f"{what} took over {seconds:.0f} seconds; see the logs in {self._logs}")

    def _relay_warnings(self, name: str) -> None:
        """One user runs every site here, and would not think of looking in their logs."""
        with self.log(name).open("rb") as file:
            file.seek(self._relayed[name])
            whole, end, _ = file.read().rpartition(b"\n")
        self._relayed[name] += len(whole + end)
        for line in whole.splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a library may write lines of its own
                entry = json.loads(line)
                if entry["level"] == "warning" and entry["logger"].startswith(_ABOUT_RECORDS):
                    log.warning("%s: %s", name.partition(".")[0], entry["message"])
                elif entry["logger"] == STEPS_LOGGER:
                    steps.info("%s", entry["message"], extra={"worker": name.partition(".")[0]})

    def _make_roots(self, host: str) -> None:
        done = private_folder(self.folder) / "roots.done"
        if done.exists():
            return
        roles = {host: (Role.AGGREGATOR, Role.ANALYST)} | dict.fromkeys(self.silos, (Role.SILO, Role.AUDITOR))
        for name in roles:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        authorities = [CertificateAuthority.create(self.folder / name / "pki", name) for name in roles]
        for authority in authorities:
            for role in roles[authority.institution]:
                authority.issue(role)
            for peer in authorities:
                TrustStore(authority.folder).pin(peer.root)
        write_atomic(done, b"")
