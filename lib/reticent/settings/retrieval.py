"""What a `retrieval_qa` job retrieves with, and the retriever's config."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from reticent.settings.base import ModelName, Settings
from reticent.settings.service import Address, ServiceConfig, Serving, SiteServer

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_READER = "google/flan-t5-base"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_CHECKER = "cross-encoder/qnli-electra-base"
NO_MODEL = "none"  # in place of a reranker or a checker
DEFAULT_LANGUAGE = "english"
PASSAGE_TOKENS = 200
DEFAULT_READ = 3
MAX_READ = 100  # passages that a reader takes for one answer

SearchMethod = Literal["hybrid", "exact", "compressed", "bm25"]
DEFAULT_METHOD: SearchMethod = "hybrid"


class Retrieval(Settings):
    """How a `retrieval_qa` job retrieves passages while it trains."""

    encoder: ModelName = DEFAULT_ENCODER  # the one that each site's index was made with
    passages: int = Field(DEFAULT_READ, ge=0, le=MAX_READ)  # for each question; 0 is closed-book
    train_query_encoder: bool = True
    temperature: float = Field(0.01, ge=1e-4, le=100)  # of both softmaxes in perplexity distillation


class ReaderEndpoint(SiteServer):
    """The site's own OpenAI-compatible server, as the model that answers. It is sent the passages."""

    model: str = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)  # unset: the answer's own limit. A reasoning model needs more


class RetrieverConfig(ServiceConfig):
    """The retriever service: its index, its reader and how it serves.

    `state` holds the erasure and access logs. Keep it separate from `index`, and never roll it back.
    """

    index: Path
    method: SearchMethod | None = None  # unset: the index's own, and hybrid for a new one
    encoder: ModelName | None = None  # likewise
    reranker: ModelName | None = None  # likewise; or `none`
    language: str | None = None  # of a new index's stemmer
    reader: ModelName | ReaderEndpoint | None = DEFAULT_READER  # or a run's folder; null: search only
    abstain: bool = True  # an answer that no passage supports is held back
    margin: float = 0.0  # above 0, more are held back
    checker: ModelName | None = None  # unset: the default, where it can be had; or `none`
    passages: int = Field(DEFAULT_READ, ge=1, le=MAX_READ)
    allow_unenforced: bool = False
    serving: Serving = Serving()
    auditor: Address | None = None  # keeps a copy of the erasures, so that no restore can undo one
    reconcile: Literal["manual", "automatic"] = "manual"  # when this state is behind that copy
