"""A client of running services: a consortium's aggregator, a retriever and an expert service."""

import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reticent.errors import InputError
from reticent.federation.analyst import Analyst
from reticent.federation.phases import phase_name, stage_name
from reticent.identity import Credential, Role
from reticent.progress import JobProgress, silent_job
from reticent.release.decision import verdict_label
from reticent.release.run_folder import own_pki
from reticent.settings.job import Job
from reticent.settings.service import AnalystConfig
from reticent.site.local_policy import settings_from
from reticent.v1.aggregator_pb2 import JobStatus
from reticent.v1.statement_pb2 import Statement

if TYPE_CHECKING:
    from reticent.experts.answers import ExpertAnswer, Provenance
    from reticent.experts.remote import ExpertClient
    from reticent.retrieval.documents import AddedCounts, Answer, Document, Filter, Hit
    from reticent.retrieval.receipts import Receipt
    from reticent.retrieval.remote import RemoteIndex


@dataclass(frozen=True)
class JobSummary:
    """Where a served job is. The attributes are the keys of `reticent job status --json`.

    for job in Client("analyst.yaml").jobs():
        print(job.id, job.stage, job.cause)
    """

    id: str
    name: str
    stage: str
    cause: str
    silos: list[str]
    phase: str | None
    waiting_for: list[str]
    rounds: list[dict[str, Any]]
    declined: dict[str, str]
    verdicts: dict[str, str]
    attempt: int | None = None  # of the round
    reasons: dict[str, str] = field(default_factory=dict)  # why it waits for each of `waiting_for`


class Client:
    """Speaks to running services under the institution's own certificates, so each applies its own policy.

    Name only what you use: `config` is the analyst's config, and `retriever` and `expert` are HOST:PORT.
    Those two take `pki`, `credential` and `institution` as the commands take their flags.

        client = Client("analyst.yaml", retriever="localhost:10450", expert="localhost:7441")
        print(client.wait(client.submit("job.yaml").id).stage)
    """

    def __init__(
        self,
        config: Path | str | Mapping[str, Any] | None = None,
        *,
        retriever: str | None = None,
        expert: str | None = None,
        pki: Path | str | None = None,
        credential: Path | str | None = None,
        institution: str | None = None,
    ) -> None:
        self._config = None if config is None else settings_from(config, AnalystConfig)
        self._retriever, self._expert, self._institution = retriever, expert, institution
        self._pki = Path(pki) if pki else self._config.pki if self._config else None
        self._certificate = Path(credential) if credential else None

    def submit(self, job: Path | str | Mapping[str, Any] | Job) -> JobSummary:
        """Queues a job: `client.submit("job.yaml").id`."""
        job = settings_from(job, Job)
        return _summary(self._analyst.submit(job, secrets.token_hex(16)))

    def jobs(self) -> list[JobSummary]:
        """The latest jobs that this member has a part in: `[job.name for job in client.jobs()]`."""
        return list(map(_summary, self._analyst.jobs()))

    def status(self, job_id: str) -> JobSummary:
        """Where a job is now: `client.status(job.id).waiting_for`."""
        return _summary(self._analyst.status(job_id))

    def wait(self, job_id: str, *, progress: JobProgress = silent_job) -> JobSummary:
        """Follows a job to its end, whichever that is: `client.wait(job.id).stage == "released"`."""
        self._analyst.status(job_id)  # an aggregator that is out of reach from the start is no mere outage
        return _summary(self._analyst.watch(job_id, progress))

    def cancel(self, job_id: str) -> JobSummary:
        """Ends a queued or running job, and releases nothing: `client.cancel(job.id)`."""
        return _summary(self._analyst.cancel(job_id))

    def search(
        self, query: str, k: int = 5, *, subject: str | None = None, where: Mapping[str, str] | None = None
    ) -> "list[Hit]":
        """The best passages that this reader may read: `client.search("warfarin dose")[0].text`."""
        return self._as_reader.search([query], k, only=_filter(subject, where))[0]

    def ask(
        self,
        question: str,
        k: int | None = None,
        *,
        subject: str | None = None,
        where: Mapping[str, str] | None = None,
    ) -> "Answer":
        """The retriever's answer, with its sources: `client.ask("What dose?", subject="P0042").citations`."""
        return self._as_reader.ask([question], k, only=_filter(subject, where))[0]

    def add(self, documents: "Iterable[Document]") -> "AddedCounts":
        """As the curator: `client.add([Document("d1", "Check the INR.", {"pharmacy"})])`."""
        return self._index(Role.CURATOR).add(documents)

    def erase(self, *, id: str | None = None, subject: str | None = None, forever: bool = False) -> "Receipt":
        """As the curator, one document or all of a person's: `client.erase(subject="P0042")`."""
        if (id is None) == (subject is None):
            raise InputError("give either `id` or `subject`")
        return self._index(Role.CURATOR).erase(
            "subject" if id is None else "id", id or subject or "", forever=forever
        )

    def experts(self) -> "list[Provenance]":
        """The experts that the service answers with: `[one.name for one in client.experts()]`."""
        return self._experts.experts()

    def ask_expert(
        self,
        question: str,
        *,
        expert: str | None = None,
        max_new_tokens: int = 64,
        history: Iterable[str] = (),
        threshold: float | None = None,
        positive: str | None = None,
    ) -> "ExpertAnswer":
        """In plain language, of the expert that fits: `client.ask_expert("She earns 4400. A loan?").text`."""
        from reticent.tables.prediction import Threshold

        return self._experts.ask(
            question,
            expert=expert,
            max_new_tokens=max_new_tokens,
            history=[history] if isinstance(history, str) else list(history),
            threshold=Threshold.given(threshold, positive),
        )

    @cached_property
    def _analyst(self) -> Analyst:
        if self._config is None:
            raise InputError("this client has no consortium; give it the analyst's `config`")
        return Analyst(self._config)

    @cached_property
    def _as_reader(self) -> "RemoteIndex":
        return self._index(Role.READER)

    def _index(self, role: Role) -> "RemoteIndex":
        from reticent.retrieval.remote import RemoteIndex

        if self._retriever is None:
            raise InputError("this client has no retriever; give its address as `retriever`")
        return RemoteIndex(self._retriever, own_credential(role, self._pki, self._certificate))

    @cached_property
    def _experts(self) -> "ExpertClient":
        from reticent.experts.remote import ExpertClient

        if self._expert is None:
            raise InputError("this client has no expert service; give its address as `expert`")
        reader = own_credential(Role.READER, self._pki, self._certificate)
        return ExpertClient(self._expert, self._institution or reader.principal.institution, reader)


def own_credential(role: Role, pki: Path | None, certificate: Path | None) -> Credential:
    """`certificate` is one that is kept outside the pki folder."""
    if (folder := own_pki(pki)) is None:
        raise InputError(f"the service needs your {role}'s certificate; name the pki folder with --pki")
    return Credential(folder, role, certificate)


def _filter(subject: str | None, where: Mapping[str, str] | None) -> "Filter":
    from reticent.retrieval.documents import Filter

    return Filter(subject, where or {})


def _summary(status: JobStatus) -> JobSummary:
    return JobSummary(
        id=status.id,
        name=json.loads(status.spec)["name"],
        stage=stage_name(status.stage),
        cause=status.cause,
        silos=list(status.invited),
        phase=phase_name(status.phase) if status.phase else None,
        waiting_for=list(status.waiting_for),
        rounds=[
            {"round": one.round, "silos": list(one.silos), "seconds": one.seconds, "bytes_sent": one.bytes_up}
            for one in status.rounds
        ],
        declined=dict(sorted(status.left.items())),
        verdicts={
            silo: verdict_label(Statement.FromString(signed.body).verdict)
            for silo, signed in sorted(status.verdicts.items())
        },
        attempt=status.attempt if status.phase else None,
        reasons=dict(sorted(status.reasons.items())),
    )
