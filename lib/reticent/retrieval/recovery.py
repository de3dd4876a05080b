"""What a retriever's auditor keeps a copy of: the erasures, which name things only by keyed hashes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reticent.errors import ProtocolError
from reticent.identity import Credential
from reticent.recovery.witness import Witness
from reticent.retrieval.index import Index
from reticent.retrieval.store.database import is_index
from reticent.retrieval.store.logs import INDEX_ID, Erasure, ErasureLog, forgotten_in, logged_indexes
from reticent.settings.retrieval import RetrieverConfig
from reticent.storage.database import Fact


def open_witness(config: RetrieverConfig, credential: Credential) -> Witness:
    assert config.auditor is not None
    stores = WitnessedErasures(config.state, config.index.resolve()), forgotten_in(config.state)
    automatic = config.reconcile == "automatic"
    return Witness(config.auditor, credential, stores, [config.state], automatic=automatic)


def reconcile_index(config: RetrieverConfig, credential: Credential, who: str, *, accept_loss: bool) -> int:
    count = open_witness(config, credential).reconcile(who, accept_loss=accept_loss)
    if is_index(config.index):
        Index(config.index, state=config.state, every_copy=True).close()  # which erases from the disk now
    return count


class WitnessedErasures:
    """The erasures of every index that logs in a state folder, as facts for the auditor to keep.

    Adopting one only logs it, since an index applies its log before each query.
    """

    def __init__(self, state: Path, index_folder: Path) -> None:
        self._state, self._index_folder = state, index_folder
        self._logs: dict[str, ErasureLog] = {}
        self._last_read: dict[str, int] = {}
        self._facts: list[Fact] = []

    def facts(self) -> Iterator[Fact]:
        for index in logged_indexes(self._state):
            for number, one, _ in self._log(index).since(self._last_read.get(index, 0)):
                self._facts.append(
                    ("erasure", index, one.id, one.time.isoformat(), one.subject, *one.documents)
                )
                self._last_read[index] = number
        return iter(self._facts)

    def adopt(self, facts: Sequence[Fact]) -> None:
        lost: dict[str, list[Erasure]] = {}
        for _, index, name, time, subject, *documents in (fact for fact in facts if fact[0] == "erasure"):
            if not INDEX_ID.fullmatch(index):
                raise ProtocolError("the auditor's copy names a malformed index")
            erasure = Erasure(id=name, time=time, documents=tuple(documents), subject=subject)
            lost.setdefault(index, []).append(erasure)
        for index, erasures in lost.items():
            self._log(index).record(erasures)

    def _log(self, index: str) -> ErasureLog:
        if index not in self._logs:
            self._logs[index] = ErasureLog(self._state, index, self._index_folder)
        return self._logs[index]
