"""The state of a round without DP, saved as it trains, so that a stopped round goes on where it was."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save, save_file
from torch import Tensor

from reticent.digests import file_digest
from reticent.errors import RunError, UnavailableError
from reticent.storage.documents import VersionedJson
from reticent.storage.files import full_disk_errors, private_folder, sync
from reticent.training.distributed.process_group import ProcessGroup

log = logging.getLogger(__name__)

LEAST_SECONDS = 10.0  # between checkpoints
_TIME_SHARE = 0.01  # the most that saving them may take
_INDEX = "checkpoint.json"


class _Index(VersionedJson):
    """checkpoint.json. It is written after the files that it names."""

    round: str  # a digest of all that fixes the round
    files: dict[str, str]  # in order of rank, each with its digest


class RoundCheckpoints:
    """Every process of the group makes the same calls. Only rank 0 touches the folder."""

    def __init__(self, folder: Path, round_digest: bytes, group: ProcessGroup) -> None:
        self._folder, self._round, self._group = folder, round_digest.hex(), group
        self._ranks = range(group.size if group.shards_trained else 1)  # whose states differ
        self._due = time.monotonic() + LEAST_SECONDS

    def is_due(self) -> bool:
        return self._group.as_rank_0_says(time.monotonic() >= self._due)

    def save(self, step: int, state: dict[str, Tensor]) -> None:
        started, files, failure = time.monotonic(), {}, None
        for rank in self._ranks:
            sends = self._group.rank == rank > 0
            data = save(_on_cpu(state)) if sends else b""
            data = self._group.send(data, source=rank, target=0)
            if self._group.rank == 0:
                files[name := f"{step}-{rank}.safetensors"] = ""
                try:
                    files[name] = self._write(name, data or state)
                except (UnavailableError, SafetensorError) as error:
                    failure = UnavailableError(str(error))
        if self._group.rank == 0:
            self._commit(files, failure)
        self._due = time.monotonic() + max(LEAST_SECONDS, (time.monotonic() - started) / _TIME_SHARE)

    def latest(self) -> dict[str, Tensor] | None:
        """None if there is none of this round, or it is damaged: the round then starts again."""
        files = self._files() if self._group.rank == 0 else []
        if not self._group.as_rank_0_says(bool(files)):
            return None
        state = b""
        for rank in range(self._group.size):
            data = files[rank % len(files)].read_bytes() if files else b""
            data = self._group.send(data, source=0, target=rank)
            state = data if self._group.rank == rank else state
        return load(state)

    def _write(self, name: str, state: bytes | dict[str, Tensor]) -> str:
        """Returns the file's digest. Tensors go straight to the disk: as bytes they would be two copies."""
        path = private_folder(self._folder) / name
        with full_disk_errors(path):
            if isinstance(state, bytes):
                path.write_bytes(state)
            else:
                save_file(_on_cpu(state), path)
            sync(path)
        return file_digest(path).hex()

    def _commit(self, files: dict[str, str], failure: UnavailableError | None) -> None:
        try:
            if failure is not None:
                raise failure
            _Index(round=self._round, files=files).write(self._folder / _INDEX)
        except UnavailableError as error:
            log.warning("no checkpoint was saved: %s", error)
            unwanted = [self._folder / name for name in files]
        else:
            unwanted = [path for path in self._folder.iterdir() if path.name not in (_INDEX, *files)]
        for path in unwanted:
            path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        with suppress(RunError, OSError):
            index = _Index.read(self._folder / _INDEX)
            if index is not None and index.round == self._round and len(index.files) == len(self._ranks):
                found = {self._folder / name: expected for name, expected in index.files.items()}
                if all(file_digest(path).hex() == expected for path, expected in found.items()):
                    return list(found)
        return []


def _on_cpu(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: values.detach().cpu() for name, values in state.items()}
