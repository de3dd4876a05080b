"""How an update is cut into chunks and transferred. Each chunk is one signed call that may be repeated."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from reticent.digests import digest
from reticent.errors import ProtocolError
from reticent.identity import Credential
from reticent.identity.statements import sign
from reticent.secagg.native import BLOCK_VALUES, blocks_for
from reticent.v1.statement_pb2 import Signed, Statement

CHUNK_VALUES = 8 * BLOCK_VALUES


@dataclass(frozen=True)
class ChunkLayout:
    """Where each chunk lies in an update of `values` numbers."""

    values: int

    def __len__(self) -> int:
        return -(-self.values // CHUNK_VALUES)

    def span(self, index: int) -> slice:
        if not 0 <= index < len(self):
            raise ProtocolError(f"out-of-range chunk: number {index}, of {len(self)}")
        return slice(index * CHUNK_VALUES, min((index + 1) * CHUNK_VALUES, self.values))

    def size(self, index: int) -> int:
        span = self.span(index)
        return int(span.stop - span.start)

    def blocks(self, index: int) -> int:
        return blocks_for(self.size(index))


@dataclass(frozen=True)
class Chunk:
    """One chunk's bytes, with a signed header that holds their digests."""

    header: Signed
    parts: Sequence[bytes]


def signed_chunk(credential: Credential, header: Statement, parts: Sequence[bytes]) -> Chunk:
    header.chunk.part_digests.extend(map(digest, parts))
    return Chunk(sign(credential, header), parts)


class Transfer:
    """Moves chunks on several threads, so that computing and sending overlap. Resumes where it stopped."""

    def __init__(self, chunks: int, threads: int) -> None:
        self._remaining = set(range(chunks))
        self._threads = min(threads, chunks)
        self._unacknowledged: dict[int, Chunk] = {}

    def run(self, work: Callable[[int], None]) -> None:
        """Does `work` for each chunk that is not yet done. The first error stops it, and is raised."""
        failed = threading.Event()

        def run_one(index: int) -> None:
            if failed.is_set():
                return
            try:
                work(index)
            except BaseException:
                failed.set()
                raise
            self._remaining.remove(index)

        if self._threads == 1:
            for index in sorted(self._remaining):
                run_one(index)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            futures = [pool.submit(run_one, index) for index in sorted(self._remaining)]
        for future in futures:
            future.result()

    def send(self, make: Callable[[int], Chunk], put: Callable[[Chunk], None]) -> None:
        """Each chunk is made once. Until it is acknowledged, every retry sends the same bytes."""

        def work(index: int) -> None:
            if index not in self._unacknowledged:
                self._unacknowledged[index] = make(index)
            put(self._unacknowledged[index])
            del self._unacknowledged[index]

        self.run(work)
