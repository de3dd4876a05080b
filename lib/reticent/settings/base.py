"""What every settings model shares."""

import enum
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

# Names of institutions, jobs and data sets reach certificates, file names and metric labels.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]


HUB_PREFIX = "hf:"
LOCAL = "local"  # the one contributor to a run that was trained alone


class Place(enum.Enum):
    """Marks a field that the loader treats in a way of its own. Most may name something elsewhere."""

    MODEL = enum.auto()  # on the hub, or in a folder
    DATA = enum.auto()  # on the hub, or in a file
    FILTER = enum.auto()  # of rows: left empty by mistake, it would keep them all
    SETTINGS = enum.auto()  # a section, or the file that holds it


# A hub name, or a folder: one that exists beside the settings file is loaded as its absolute path.
ModelName = Annotated[str, StringConstraints(min_length=1, max_length=1024), Place.MODEL]
# A file, a folder, or `hf:owner/name`. Without the prefix, a mistyped path would be sent to the hub.
DataPath = Annotated[Path, Place.DATA]


class Settings(BaseModel):
    """A section of a settings file. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)
