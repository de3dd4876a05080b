"""One attempt's running sum. Chunks are added as they arrive, each at most once, from any thread."""

import threading
from collections import Counter
from collections.abc import Sequence

from reticent.digests import digest
from reticent.errors import ProtocolError, StaleError
from reticent.federation.chunks import Chunks
from reticent.secagg import Sum
from reticent.v1.statement_pb2 import ChunkHeader, ChunkKind

_PARTS = {ChunkKind.CHUNK_KIND_CIPHERTEXT: 2, ChunkKind.CHUNK_KIND_SHARE: 1}


class _Slot:
    def __init__(self, blocks: int) -> None:
        self.lock = threading.Lock()
        self.sum = Sum(blocks)
        self.seen: dict[tuple[int, str], list[bytes]] = {}
        self.c1_digest = b""


class CiphertextAccumulator:
    def __init__(self, chunks: Chunks, parties: int) -> None:
        self._chunks = chunks
        self._parties = parties
        self._slots: dict[int, _Slot] = {}
        self._counts: Counter[tuple[int, str]] = Counter()
        self._lock = threading.Lock()

    def add(self, author: str, header: ChunkHeader, parts: Sequence[bytes]) -> None:
        if len(parts) != _PARTS[header.kind]:
            raise ProtocolError("truncated or oversized chunk: it has the wrong number of parts")
        slot, key = self._slot(header.index), (header.kind, author)
        with slot.lock:
            if key in slot.seen:
                if slot.seen[key] != list(header.part_digests):
                    raise StaleError(f"replayed chunk: {author} already sent other bytes in its place")
                return
            if header.kind == ChunkKind.CHUNK_KIND_SHARE:
                slot.sum.add_share(parts[0])
            else:
                slot.sum.add(parts[0], parts[1])
            slot.seen[key] = list(header.part_digests)
            if len(slot.seen) == self._parties:
                slot.c1_digest = digest(slot.sum.c1())
            with self._lock:
                self._counts[key] += 1

    def has_all(self, author: str, kind: ChunkKind.ValueType) -> bool:
        with self._lock:
            return self._counts[kind, author] == len(self._chunks)

    def digests(self) -> list[bytes]:
        return [self._slots[index].c1_digest for index in range(len(self._chunks))]

    def read(self, kind: ChunkKind.ValueType, index: int) -> bytes:
        total = self._slot(index).sum
        return total.c0() if kind == ChunkKind.CHUNK_KIND_SHARE else total.c1()

    def _slot(self, index: int) -> _Slot:
        with self._lock:
            if index not in self._slots:
                self._slots[index] = _Slot(self._chunks.blocks(index))
            return self._slots[index]
