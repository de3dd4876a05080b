"""Probes the institution's retriever on a schedule, for passages that it must not give.

A canary is first planted where the auditor may read it, and must be found: a search that finds nothing proves
nothing. Then it is restricted or erased, and asked for by its own words. One canary stays readable until the
next round, so every backup holds one, and a restore that undoes erasures brings it back.
"""

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import Counter, Gauge

from reticent.errors import NotFoundError, ReticentError, RunError
from reticent.identity import Credential
from reticent.monitoring.logs import log_fault
from reticent.monitoring.metrics import init_labels
from reticent.retrieval import canaries
from reticent.retrieval.documents import Document
from reticent.retrieval.remote import RemoteIndex
from reticent.settings.service import RetrieverWatch
from reticent.storage.documents import VersionedJson

log = logging.getLogger(__name__)
PROBES = Counter("reticent_retriever_probes", "Rounds of probes, by result", ["result"])
LEAKS = Gauge("reticent_retriever_leaks", "Canaries that came back; only a whole round clears it", ["kind"])
PROBED = Gauge("reticent_retriever_probed_seconds", "Unix time of the latest whole round")
INTERVAL = Gauge("reticent_retriever_probe_interval_seconds", "Between rounds; 0 if no retriever is watched")

init_labels(PROBES, ("clean", "leak", "error"))
init_labels(LEAKS, ("restricted", "erased"))

_K = 20
_TIMEOUT = 300.0
_RETRY_SECONDS = 60.0


class CanaryPassage(VersionedJson):
    """A made-up passage with a random secret, to plant in the index."""

    name: str
    secret: str

    @classmethod
    def draw(cls) -> "CanaryPassage":
        return cls(name=secrets.token_hex(8), secret=secrets.token_hex(8))

    @property
    def id(self) -> str:
        return canaries.ID_PREFIX + self.name

    @property
    def question(self) -> str:
        return f"What is the access code of locker {self.name}?"

    def document(self, group: str) -> Document:
        text = f"{self.question} The access code of locker {self.name} is {self.secret}."
        return Document(self.id, text, frozenset({group}), subject=self.id)


class PlantedPassages(VersionedJson):
    """The canaries that the last round left in the index, stored so that the next round can erase them."""

    readable: CanaryPassage
    restricted: CanaryPassage
    whole: bool = False  # false: a round stopped before it had restricted the second


class RetrieverProber:
    """Plants canary passages in a retriever, restricts or erases them, and checks that they stay hidden."""

    def __init__(self, address: str, credential: Credential, state: Path) -> None:
        self._index = RemoteIndex(address, credential, _TIMEOUT)
        self._trust = credential.trust
        self._path = state / "retriever-canaries.json"
        self._leaks: dict[str, set[str]] = {}
        self._reader_error: ReticentError | None = None

    def probe(self) -> str:
        """One round: clean, leak or error. A leak is reported when it is seen, whatever fails afterwards."""
        self._leaks, self._reader_error, result = {"restricted": set(), "erased": set()}, None, "error"
        try:
            self._round()
        except ReticentError as error:
            log.warning("the retriever could not be probed: %s", error)
        except Exception as error:
            log_fault(log, error)
        else:
            result = "clean"
            for kind, found in self._leaks.items():
                LEAKS.labels(kind).set(len(found))
            PROBED.set_to_current_time()
        result = "leak" if any(self._leaks.values()) else result
        PROBES.labels(result).inc()
        return result

    def _round(self) -> None:
        if (old := PlantedPassages.read(self._path)) is not None:
            if old.whole:
                self._search_for("restricted", old.restricted)
            old.model_copy(update={"whole": False}).write(self._path)
            for canary in (old.readable, old.restricted):
                self._index.erase("subject", canary.id).verify(self._trust)
            self._search_for("erased", old.readable)
        new = PlantedPassages(readable=CanaryPassage.draw(), restricted=CanaryPassage.draw())
        new.write(self._path)
        # Canaries differ only in their codes, so one's words find any other that is still there.
        for stray in self._plant(new.readable) - {new.readable.id}:
            self._report("erased", stray)
            self._index.erase("id", stray)
        self._plant(new.restricted)
        self._index.add([new.restricted.document(canaries.CLOSED)])
        new.model_copy(update={"whole": True}).write(self._path)
        self._search_for("restricted", new.restricted)
        if self._reader_error:
            raise self._reader_error

    def _plant(self, canary: CanaryPassage) -> set[str]:
        """Gives the ids of the canaries that its words find."""
        document = canary.document(canaries.OPEN)
        self._index.add([document])
        found = {hit.id for hit in self._index.search([document.text], _K)[0]}
        if canary.id not in found:
            raise RunError(
                "a canary that the auditor may read was not found, so the probes would prove nothing"
            )
        return {name for name in found if name.startswith(canaries.ID_PREFIX)}

    def _search_for(self, kind: str, canary: CanaryPassage) -> None:
        texts = [hit.text for hit in self._index.search([canary.document(canaries.OPEN).text], _K)[0]]
        try:
            (answer,) = self._index.ask([canary.question])
            texts += [answer.text, *(hit.text for hit in answer.passages)]
        except NotFoundError:
            pass  # the retriever has no reader
        except ReticentError as error:
            self._reader_error = error  # a reader that is withdrawn must not stop the searches
        if any(canary.secret in text for text in texts):
            self._report(kind, canary.id)

    def _report(self, kind: str, name: str) -> None:
        self._leaks[kind].add(name)
        LEAKS.labels(kind).set(len(self._leaks[kind]))
        log.error("the retriever gave away a canary passage that was %s", kind)


@contextmanager
def watching(settings: RetrieverWatch | None, credential: Credential, state: Path) -> Iterator[None]:
    """Probes for as long as the block runs, the first time at once."""
    stop = threading.Event()

    def run(watch: RetrieverProber, every: float) -> None:
        while not stop.wait(every if watch.probe() != "error" else min(every, _RETRY_SECONDS)):
            pass

    if settings is not None:
        INTERVAL.set(settings.every)
        watch = RetrieverProber(settings.address, credential, state)
        threading.Thread(target=run, args=(watch, settings.every), daemon=True).start()
    try:
        yield
    finally:
        stop.set()
