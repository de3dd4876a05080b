"""Which encoder an index's vectors came from. Vectors of two encoders cannot be compared."""

import hashlib
from collections.abc import Sequence
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Pooling = Literal["mean", "cls"]
Vectors = NDArray[np.float32]  # [texts, dimensions]


class Tower(BaseModel):
    """The model on one side of a dual encoder: that of passages, or that of queries."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str  # the hub's commit; empty for a folder
    digest: str  # of its weights and its tokenizer
    prefix: str  # goes before every text


class Binding(BaseModel):
    """All that decides a text's vector. An index stores it, and refuses an encoder with another."""

    model_config = ConfigDict(frozen=True)

    passage: Tower
    query: Tower
    pooling: Pooling
    normalised: bool
    dimensions: int

    @property
    def digest(self) -> str:
        """Equal for encoders that compute the same, whatever they are called and wherever they lie."""
        location = {"name", "revision"}
        computation = self.model_dump_json(exclude={"passage": location, "query": location})
        return f"sha256:{hashlib.sha256(computation.encode()).hexdigest()}"


class Embedder(Protocol):
    """Turns texts into vectors for an index.

    A text's vector must not depend on the other texts of the call, even in its last bit, since those may be
    passages that its reader may not see.
    """

    @property
    def binding(self) -> Binding: ...

    def passages(self, texts: Sequence[str]) -> Vectors: ...

    def queries(self, texts: Sequence[str]) -> Vectors: ...


@runtime_checkable
class Tokenizing(Protocol):
    """An `Embedder` that tells how much it reads, so that passages are split by its tokens."""

    passage_limit: int  # tokens, beside its prefix and its special ones

    def token_ends(self, text: str) -> Sequence[int]:
        """For each token of the whole text, the number of characters up to its end."""
