"""Files named by the digest of their content."""

from collections.abc import Collection
from pathlib import Path

from reticent import digests
from reticent.errors import RunError
from reticent.storage.files import private_folder, write_atomic


class BlobStore:
    """A content-addressed store. Each blob is checked against its digest when it is read."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)

    def put(self, data: bytes | memoryview) -> bytes:
        digest = digests.digest(data)
        write_atomic(self._folder / digest.hex(), data)
        return digest

    def get(self, digest: bytes) -> bytes:
        path = self._folder / digest.hex()
        data = path.read_bytes() if path.is_file() else None
        if data is None or digests.digest(data) != digest:
            raise RunError(f"{path} is missing or damaged; restore it from a backup")
        return data

    def keep_only(self, kept: Collection[bytes]) -> None:
        """Also clears what a crash left half written."""
        wanted = {digest.hex() for digest in kept}
        for path in self._folder.glob("*"):
            if path.name not in wanted:
                path.unlink(missing_ok=True)
