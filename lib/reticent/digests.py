"""The hash of chunks, transcripts and stored weights. A round hashes gigabytes, hence BLAKE3."""

from blake3 import blake3


def digest(data: bytes | memoryview) -> bytes:
    return blake3(memoryview(data).cast("B")).digest()


def digest_of_all(*parts: bytes) -> bytes:
    """Hashing each part first keeps their boundaries."""
    return digest(b"".join(map(digest, parts)))
