"""How an update is cut for the wire. Each chunk is one signed, repeatable call."""

from collections.abc import Sequence
from dataclasses import dataclass

from reticent.digests import digest
from reticent.errors import ProtocolError
from reticent.identity import Credential
from reticent.identity.statements import sign
from reticent.secagg import BLOCK_VALUES
from reticent.secagg.sizes import blocks_for
from reticent.v1.statement_pb2 import Signed, Statement

CHUNK_VALUES = 8 * BLOCK_VALUES


@dataclass(frozen=True)
class Chunks:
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
    header: Signed
    parts: Sequence[bytes]


def signed_chunk(credential: Credential, header: Statement, parts: Sequence[bytes]) -> Chunk:
    header.chunk.part_digests.extend(map(digest, parts))
    return Chunk(sign(credential, header), parts)
