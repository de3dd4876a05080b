"""What every settings model shares."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

# Names of institutions, jobs and data sets reach certificates, file names and metric labels.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
