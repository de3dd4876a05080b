"""JSON files with a format version."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from reticent.errors import InputError, RunError
from reticent.storage.files import write_atomic


class VersionedJson(BaseModel):
    """A model stored as one JSON file, which is written atomically. A newer format is refused."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file was never written."""
        if not path.exists():
            return None
        data, known = path.read_bytes(), cls.model_fields["format"].default
        try:
            version = json.loads(data)["format"]
            if version > known:
                raise InputError(
                    f"{path} has format {version}, and this version reads {known}; upgrade Reticent"
                )
            return cls.model_validate_json(data)
        except (ValueError, KeyError, TypeError):
            raise RunError(f"{path} is damaged; restore it from a backup") from None

    def write(self, path: Path, *, mode: int = 0o600) -> None:
        write_atomic(path, self.model_dump_json(indent=1).encode(), mode=mode)
