"""A language model that answers many callers: in one batch where its architecture allows, else in turns."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing
from functools import partial

import numpy as np

from reticent.errors import LimitError, MemoryShortError
from reticent.inference.decoding import UNBATCHED_TOKENS, Decoding, Piece, pieces_of
from reticent.models.batching.engine import PAGE, BatchEngine
from reticent.models.causal import CausalModel
from reticent.models.devices import free_bytes
from reticent.models.runtime.generation import progress_of, require_one_beam
from reticent.models.runtime.local import LocalInference
from reticent.models.runtime.scoring import score_uncached
from reticent.settings.service import Batch

log = logging.getLogger(__name__)

_USUAL_CACHE, _LEAST_CACHE = 16_384, 2048  # tokens
_MEMORY_SHARE = 0.25  # of what is free, that the cache may take
_TOLERANCE = 1e-3  # nats
# These take their frequencies from the batch's longest text, so one caller would change another's answer.
_ROPES_BY_LENGTH = ("dynamic", "longrope")


class BatchedGeneration:
    """Streams from a `BatchEngine`, which starts at the first request, and again after a failure."""

    def __init__(self, inference: LocalInference, batch: Batch) -> None:
        self._inference, self._batch = inference, batch
        self._lock = threading.Lock()
        self._engine: BatchEngine | None = None
        self._can_batch: bool | None = None
        self._cache_tokens = 0

    def room(self, prompt: str) -> int:
        """How many tokens an answer to it may have."""
        positions = self._inference.positions + 1  # the last token is never read
        length = len(self._inference.tokenizer.start(prompt))
        if self.engine() is None:
            return positions - length
        return min(positions - length, max(self._cache_tokens - length, UNBATCHED_TOKENS))

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding) -> Generator[Piece, None, None]:
        """Empty pieces come while the request waits. The first says that it is queued."""
        require_one_beam(decoding)
        row, engine = self._inference.start(prompt, max_new_tokens), self.engine()
        if engine and len(row) + max_new_tokens <= self._cache_tokens:
            with closing(engine.tokens(row, max_new_tokens, decoding)) as tokens:
                steps = progress_of(tokens, self._inference.tokenizer, row)
                yield from pieces_of(steps, len(row), max_new_tokens, decoding.stop)
        elif engine and max_new_tokens > UNBATCHED_TOKENS:
            raise LimitError(
                f"a prompt with its answer may have {self._cache_tokens} tokens here; lower `max_tokens`, or "
                "have the site raise `serving.batch.tokens`"
            )
        else:
            yield Piece("")
            yield from self._inference.stream(prompt, max_new_tokens, decoding=decoding)

    def engine(self) -> BatchEngine | None:
        """None if the model cannot be batched."""
        with self._lock:
            if self._can_batch is not False and not (self._engine and self._engine.is_running):
                self.close()
                self._start()
            return self._engine

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    def _start(self) -> None:
        model, engine = self._inference.model, None
        try:
            if self._can_batch or _may_batch(model):
                self._cache_tokens = _cache_tokens(model, self._inference.positions, self._batch)
                context = partial(self._inference.context, False)
                end = self._inference.tokenizer.end
                engine = BatchEngine(model, end, context, self._batch.requests, self._cache_tokens)
                if self._can_batch or self._agrees(engine):
                    log.info("the batch has room for %d tokens", self._cache_tokens)
                    self._can_batch, self._engine = True, engine
        except MemoryShortError:
            raise  # it says nothing of the architecture
        except Exception:  # one that the engine does not know may raise anything
            if self._can_batch:
                raise
        finally:
            if engine and engine is not self._engine:
                engine.close()
        if self._engine:
            return
        self._can_batch = False
        log.warning("%s cannot be batched, so its callers take turns", model.network.config.model_type)

    def _agrees(self, engine: BatchEngine) -> bool:
        """Whether two requests together get the scores that each gets alone, with no cache."""
        model = self._inference.model
        sample = model.sample_tokens(10)
        rows = [sample[:7], sample[7:]]
        streams = [engine.tokens(row, 3, Decoding(logprobs=0)) for row in rows]
        with self._inference.context(False):  # no step runs until both are queued
            for stream in streams:
                next(stream)
        for row, stream in zip(rows, streams, strict=True):
            if tokens := [token for token in stream if token]:
                with self._inference.context(False):
                    (plain,) = score_uncached(model, [row + [one.number for one in tokens]], [len(row)])
                if not np.allclose(
                    np.array([one.logprob for one in tokens]), plain.logprobs, _TOLERANCE, _TOLERANCE
                ):
                    return False
        return True


def _may_batch(model: CausalModel) -> bool:
    config = model.network.config.get_text_config()
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in _ROPES_BY_LENGTH):
        return False
    # The engine would apply a window that the architecture itself does not know.
    stray_window = getattr(config, "sliding_window", None) and not hasattr(type(config), "sliding_window")
    return model.network.is_backend_compatible() and not stray_window


def _cache_tokens(model: CausalModel, positions: int, batch: Batch) -> int:
    config = model.network.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token_bytes = 2 * config.num_hidden_layers * heads * width * 4  # a key and a value, in fp32
    affordable = int(_MEMORY_SHARE * free_bytes(model.device)) // token_bytes
    tokens = batch.tokens or max(min(max(_USUAL_CACHE, positions + PAGE), affordable), _LEAST_CACHE)
    return tokens // PAGE * PAGE
