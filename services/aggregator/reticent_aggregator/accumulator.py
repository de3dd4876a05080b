"""One attempt's running sum. Chunks are added as they arrive, each at most once, from any thread."""

import threading
from collections import Counter
from collections.abc import Sequence

from reticent.digests import digest
from reticent.errors import ProtocolError, StaleError
from reticent.federation.chunks import ChunkLayout
from reticent.secagg import Sum
from reticent.v1.statement_pb2 import ChunkHeader, ChunkKind

_PARTS = {ChunkKind.CHUNK_KIND_CIPHERTEXT: 2, ChunkKind.CHUNK_KIND_SHARE: 1}


class _ChunkSum:
    def __init__(self, blocks: int) -> None:
        self.lock = threading.Lock()
        self.sum = Sum(blocks)
        self.seen: dict[tuple[int, str], list[bytes]] = {}
        self.c1_digest = b""


class CiphertextAccumulator:
    """Adds the silos' ciphertexts, and then their key-switch shares, chunk by chunk."""

    def __init__(self, chunks: ChunkLayout, parties: int) -> None:
        self._chunks = chunks
        self._parties = parties
        self._sums: dict[int, _ChunkSum] = {}
        self._counts: Counter[tuple[int, str]] = Counter()
        self._lock = threading.Lock()

    def add(self, author: str, header: ChunkHeader, parts: Sequence[bytes]) -> None:
        if len(parts) != _PARTS[header.kind]:
            raise ProtocolError("truncated or oversized chunk: it has the wrong number of parts")
        chunk, key = self._chunk_sum(header.index), (header.kind, author)
        with chunk.lock:
            if key in chunk.seen:
                if chunk.seen[key] != list(header.part_digests):
                    raise StaleError(f"replayed chunk: {author} already sent other bytes in its place")
                return
            if header.kind == ChunkKind.CHUNK_KIND_SHARE:
                chunk.sum.add_share(parts[0])
            else:
                chunk.sum.add(parts[0], parts[1])
            chunk.seen[key] = list(header.part_digests)
            if len(chunk.seen) == self._parties:
                chunk.c1_digest = digest(chunk.sum.c1())
            with self._lock:
                self._counts[key] += 1

    def has_all(self, author: str, kind: ChunkKind.ValueType) -> bool:
        with self._lock:
            return self._counts[kind, author] == len(self._chunks)

    def digests(self) -> list[bytes]:
        return [self._sums[index].c1_digest for index in range(len(self._chunks))]

    def read(self, kind: ChunkKind.ValueType, index: int) -> bytes:
        total = self._chunk_sum(index).sum
        return total.c0() if kind == ChunkKind.CHUNK_KIND_SHARE else total.c1()

    def _chunk_sum(self, index: int) -> _ChunkSum:
        with self._lock:
            if index not in self._sums:
                self._sums[index] = _ChunkSum(self._chunks.blocks(index))
            return self._sums[index]
