"""The demo consortium, on a cluster that has the images. `make up` and `make test-cluster` both run this."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from deploy.up import members, models, prometheus
from deploy.up.images import Images
from deploy.up.kube import RELEASE, Kube, Manifest, manifest
from deploy.up.members import HOST, INSTITUTIONS, MEMBERS, MONITORING, namespace
from deploy.up.shell import RETICENT, run, say
from reticent.errors import RunError
from reticent.settings.job import Job
from reticent.settings.loader import load_settings
from reticent.settings.retrieval import DEFAULT_CHECKER, DEFAULT_RERANKER
from reticent.settings.service import DEFAULT_ENCODER, DEFAULT_LLM
from reticent.simulation.demo import write_demo

WITH_RETRIEVER = INSTITUTIONS[0]  # one is enough to show it, and spares the memory
SERVICES = (
    {HOST: ("aggregator", "expert")}
    | dict.fromkeys(INSTITUTIONS, ("silo", "auditor"))
    | {WITH_RETRIEVER: ("silo", "auditor", "retriever")}
)
_DECIDED = ("released", "withheld", "unenforced")
_UNDECIDED = ("declined", "failed", "cancelled")


@dataclass(frozen=True)
class Demo:
    kube: Kube
    folder: Path
    images: Images
    model: str = "distilbert/distilgpt2"
    encoder: str = DEFAULT_ENCODER
    reader: str = "google/flan-t5-small"
    cross_encoders: tuple[str, ...] = (
        DEFAULT_RERANKER,
        DEFAULT_CHECKER,
    )  # which the retriever finds by itself
    llm: str = DEFAULT_LLM
    audit: Mapping[str, object] = field(default_factory=dict)
    more_datasets: Mapping[str, object] = field(default_factory=dict)
    prometheus: str = prometheus.IMAGE

    @property
    def members(self) -> Path:
        return self.folder / "members"

    def up(self) -> str:
        """Returns the demo job's id. A second call changes only what is out of date."""
        self._install()
        job_id = self._run_job()
        self._keep_reports(job_id)
        print(self._where_to_look(job_id))
        return job_id

    def _install(self) -> None:
        members.make_members(self.members)
        members.claim_namespaces(self.kube, self.members)
        _, notes = write_demo(self.folder / "inputs", leaky=False)
        for member in MEMBERS:
            say(f"Installing {member}")
            members.give_identity(self.kube, self.members, member)
            if member != HOST:
                records = manifest("ConfigMap", "notes", data={"notes.csv": notes[member].read_text()})
                self.kube.apply(namespace(member), records)
            self.kube.install(namespace(member), *self.release(member))
        prometheus.install(self.kube, SERVICES, self.prometheus)
        say("Waiting for the pods")
        for name in members.NAMESPACES:
            self.kube.wait(name)

    def release(self, member: str) -> tuple[str, Manifest]:
        """A member's chart and values. The volumes of models that they name are filled on the way."""
        policy = {"prometheus": [_everything_in(MONITORING)]}
        image = {"repository": self.images.repository, "tag": self.images.tag}
        values: Manifest = {"name": member, "image": image, "networkPolicy": policy}
        # The whole consortium shares one small node, so each service asks for little, and runs one thread.
        for role in SERVICES[member]:
            values[role] = {
                "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": 1}}
            }
        if member == HOST:
            policy["members"] = [_everything_in(one) for one in INSTITUTIONS]
            values["expert"] |= self._running(member, "expert", model=self.llm, encoder=self.encoder)
            return "host", values
        policy["host"] = [_everything_in(HOST)]
        values["host"] = {"name": HOST, "address": members.AGGREGATOR, "expertPort": 7441}
        notes = {"path": "/data/notes.csv", "text": "note", "id": "note_id", "subject": "patient_id"}
        values["site"] = {
            "models": [self.model],
            "peers": INSTITUTIONS,
            "datasets": {"notes": notes, **self.more_datasets},
            "audit": self.audit,
        }
        values["silo"] |= {
            "https": True,
            "console": True,
            "data": {"configMap": {"name": "notes"}},
            "models": self._models(member, "silo", self.model),
        }
        if member == WITH_RETRIEVER:
            values["retriever"] |= self._running(
                member, "retriever", *self.cross_encoders, encoder=self.encoder, reader=self.reader
            )
        return "institution", values

    @contextmanager
    def analyst(self) -> Iterator[Path]:
        """The config of the host's analyst, good while the block runs."""
        with self.kube.forward(namespace(HOST), f"{RELEASE}-aggregator", 7440) as address:
            config = self.members / HOST / "forwarded.yaml"
            config.write_text(json.dumps({"pki": "pki", "host": {"name": HOST, "address": address}}))
            yield config

    def job(self, *arguments: str | Path) -> Manifest:
        """What `reticent job` prints."""
        with self.analyst() as config:
            return dict(json.loads(run(*RETICENT, "job", *arguments, "--json", "--config", config)))

    def _run_job(self) -> str:
        """Returns its id. The job of an earlier run is taken up, unless it ended without a decision."""
        job = load_settings(self.folder / "inputs/job.yaml", Job).model_copy(update={"model": self.model})
        (file := self.folder / "job.json").write_text(job.model_dump_json(exclude_unset=True))
        jobs = self.job("list")["jobs"]
        earlier = (one for one in jobs if one["name"] == job.name and one["stage"] not in _UNDECIDED)
        status = next(earlier, None) or self.job("submit", file)
        # A forwarded port can break, so the job's stage decides, and not how `watch` ended.
        while status["stage"] not in (*_DECIDED, *_UNDECIDED):
            with self.analyst() as config, suppress(RunError):
                run(*RETICENT, "job", "watch", status["id"], "--config", config, shown=True)
            status = self.job("status", status["id"])
        if status["stage"] in _UNDECIDED:
            raise RunError(f"the demo job ended as {status['stage']}: {status['cause']}")
        say(f"The demo's model is {status['stage']}.")
        return str(status["id"])

    def _keep_reports(self, job_id: str) -> None:
        for member in INSTITUTIONS:
            # A silo writes its report just after it hears the decision.
            wait = 'for _ in $(seq 300); do test -e "$0" && break; sleep 1; done; cat "$0"'
            command = ("exec", f"{RELEASE}-silo-0", "--", "sh", "-c", wait)
            page = self.kube.kubectl(namespace(member), *command, f"/state/silo/runs/{job_id}/report.html")
            (self.folder / f"{member}.html").write_text(page, encoding="utf-8")

    def _where_to_look(self, job_id: str) -> str:
        def kubectl(member: str = "") -> str:
            return " ".join(self.kube.command(member and namespace(member)))

        first = INSTITUTIONS[0]
        return (
            f"\nReports:     {self.folder}/{{{','.join(INSTITUTIONS)}}}.html\n"
            f"The run:     {kubectl(first)} cp {RELEASE}-silo-0:/state/silo/runs/{job_id} runs/{job_id}\n"
            f"Pods:        {kubectl()} get pods --all-namespaces\n"
            f"Prometheus:  {kubectl(MONITORING)} port-forward service/{prometheus.NAME} {prometheus.PORT}\n"
            f"More jobs:   {kubectl(HOST)} port-forward service/{RELEASE}-aggregator 7440\n"
            f"             reticent job submit JOB.yaml --config {self.members / HOST}/analyst.yaml"
        )

    def _running(self, member: str, role: str, *more: str, **names: str) -> Manifest:
        return {
            "enabled": True,
            "config": names,
            "models": self._models(member, role, *names.values(), *more),
        }

    def _models(self, member: str, role: str, *names: str) -> Manifest:
        snapshots = [models.fetch(name) for name in names]
        return models.fill(
            self.kube, namespace(member), f"{role}-models", snapshots, self.images.name("slim")
        )


def _everything_in(member: str) -> Manifest:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace(member)}}}
