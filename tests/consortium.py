"""A host and two institutions, whose real services run on threads, and what their people type."""

import json
import secrets
import socket
from contextlib import ExitStack, contextmanager

import pytest
from typer.testing import CliRunner

from members import WORDS, Members
from reticent.federation import withdrawals
from reticent.federation.analyst import Analyst
from reticent.federation.phases import UNFINISHED, stage_name
from reticent.identity import Role
from reticent.identity.keys import ApiKeys
from reticent.recovery import witness
from reticent.settings.job import Job
from reticent.settings.service import AnalystConfig, Host
from reticent.simulation.ports import free_addresses
from reticent_cli.main import app
from reticent_silo.job_store import JobStore
from sites import Site, eventually

AUDIT = {
    "canaries": 3,
    "holdout": 0.3,
    "limits": {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1},
}
OFFICER = "Privacy Officer One"


def cli(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def mark(site, number):
    """A word that only this patient's note has."""
    return f"Qz{site}{number:03}wv"


def patient(site, number):
    return f"PATIENT-{site}-{number:03}"


def write_marked_notes(path, site, numbers):
    rows = [
        f"note-{patient(site, n)},{patient(site, n)},"
        f"{mark(site, n)} {' '.join(WORDS[n % 3 :])} MRN: 77{n:05}."
        for n in numbers
    ]
    path.write_text("\n".join(["id,patient_id,note", *rows]))
    return path


def files_holding(folder, *texts):
    """In any case of letters."""
    wanted = [text.lower().encode() for text in texts]
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        str(path.relative_to(folder))
        for path in files
        if any(map(path.read_bytes().lower().__contains__, wanted))
    )


def listens(address):
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class Institution(Site):
    def __init__(self, members, name, aggregator, model):
        super().__init__(members, name, aggregator)
        self.state, self.pki, self.https, self.console = (
            self.folder / "silo",
            members.pki(name),
            *free_addresses(2),
        )
        self.configure("silo", serving={"https": self.https}, console={"https": self.console})
        members.authorities[name].issue(Role.OFFICER, holder=OFFICER)
        self.notes = write_marked_notes(self.folder / "notes.csv", name, range(20))
        dataset = {"path": str(self.notes), "subject": "patient_id"}
        self.policy = {}
        self.allow(
            models=[str(model)], peers=[*"ab"], min_contributors=2, datasets={"default": dataset}, audit=AUDIT
        )
        self._running = {}

    def allow(self, **keys):
        self.policy |= keys
        (self.folder / "new.json").write_text(json.dumps(self.policy))
        (self.folder / "new.json").replace(self.folder / "site.json")

    def start(self, *services):
        for service in services:
            self._running[service] = stack = ExitStack()
            stack.enter_context(self.serving(service))
        if "silo" in services:
            eventually(lambda: listens(self.console))

    def stop(self, *services):
        for service in services or list(self._running)[::-1]:
            self._running.pop(service).close()

    def do(self, *arguments):
        return cli(*arguments, "--config", self.config("silo"))

    def show(self, job):
        return self.do("job", "show", job, "--json")

    def waiting(self, job, what):
        eventually(lambda: (stored := self.jobs.find(job)) and (stored.finished or stored.awaits == what))
        shown = self.show(job)
        assert shown["awaits"] == what, shown["cause"]
        return shown

    @property
    def jobs(self):
        return JobStore(self.state)

    def folder_of(self, job):
        return self.state / "runs" / job

    def key(self, role=Role.OFFICER):
        return ApiKeys(self.pki).issue(role, holder=OFFICER * (role == Role.OFFICER))[0]

    def logged(self):
        return [json.loads(line) for line in (self.state / "actions.jsonl").read_text().splitlines()]


class Consortium:
    def __init__(self, folder, model):
        self.members, (address,), self.model = Members(folder, ["host", *"ab"]), free_addresses(1), model
        self.host, self.a, self.b = (
            Institution(self.members, name, address, model) for name in ("host", *"ab")
        )
        self.sites, self.address = (self.a, self.b), Host(name="host", address=address)
        self.analyst = Analyst(AnalystConfig(pki=self.members.pki("host"), host=self.address))

    def submit(self, **settings):
        usual = {"task": "text", "model": str(self.model), "rounds": 1, "training": {"learning_rate": 5e-3}}
        return self.analyst.submit(Job.model_validate(usual | settings), secrets.token_hex(16)).id

    def ended(self, job):
        """The job's stage and cause, once every site has finished with it."""
        status = eventually(lambda: (status := self.analyst.status(job)).stage not in UNFINISHED and status)
        eventually(lambda: all((stored := site.jobs.find(job)) and stored.finished for site in self.sites))
        return stage_name(status.stage), status.cause

    def release(self, **settings):
        job = self.submit(**settings)
        assert self.ended(job) == ("released", "")
        return job


@contextmanager
def running_consortium(folder, model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(witness, "RETRY_SECONDS", 0.05)
        patch.setattr(withdrawals, "POLL_SECONDS", 0.2)
        patch.setattr("reticent_aggregator.service.POLL_SECONDS", 0.2)
        patch.setattr("reticent_silo.worker.HEARTBEAT_SECONDS", 0.2)
        consortium = Consortium(folder, model)
        try:
            consortium.host.start("aggregator")
            for site in consortium.sites:
                site.start("auditor", "silo")
            yield consortium
        finally:
            for site in (*consortium.sites, consortium.host):
                site.stop()
