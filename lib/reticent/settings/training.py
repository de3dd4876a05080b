"""How a job trains: its method, its loop and its defences."""

from typing import Literal

from pydantic import Field

from reticent.settings.base import Settings


class Method(Settings):
    kind: Literal["lora"] = "lora"
    rank: int = Field(16, ge=1, le=1024)
    alpha: float = Field(8, gt=0)
    dropout: float = Field(0, ge=0, lt=1)


class Training(Settings):
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(8, ge=1, le=65536)
    learning_rate: float = Field(5e-4, gt=0)
    max_length: int = Field(128, ge=8, le=131072)
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class NearDuplicates(Settings):
    threshold: float = Field(0.8, ge=0.3, le=1)  # Jaccard similarity of five-word shingles


class EarlyStopping(Settings):
    patience: int = Field(1, ge=1)  # evaluations without a gain


class Defences(Settings):
    """They lessen memorization, and guarantee nothing."""

    early_stopping: EarlyStopping | None = None
    near_duplicates: NearDuplicates | None = None
