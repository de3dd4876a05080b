"""The expert service's config."""

from pydantic import Field

from reticent.settings.base import ModelName, Name
from reticent.settings.service import ServiceConfig, Serving

DEFAULT_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class ExpertConfig(ServiceConfig):
    """The expert service: its frozen LLM, and whose experts it serves."""

    model: ModelName = DEFAULT_LLM
    encoder: ModelName = DEFAULT_ENCODER
    layer: int | None = Field(None, ge=0)  # that new attachments enter; unset, the last but one
    writer: ModelName | None = None  # an LLM that rewrites some of the synthetic questions
    steps: int | None = Field(None, ge=1, le=100_000)  # of a new encoder's training; unset, by its features
    publishers: tuple[Name, ...] | None = None  # the institutions whose experts are served; unset, any member
    max_experts: int = Field(16, ge=1)
    allow_unenforced: bool = False
    serving: Serving = Serving()
