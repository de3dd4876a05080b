"""What runs a release: a model in this process, or the site's own inference server."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from reticent.inference import Decoding, Piece
from reticent.release.evidence import Release
from reticent.release.loading import load_model
from reticent.serving.model_cache import ModelCache
from reticent.settings.service import ModelServing

if TYPE_CHECKING:
    from reticent.models import OpenModel
    from reticent.models.batching.generation import BatchedGeneration


class Generation(Protocol):
    """A language model that answers many callers at once."""

    def room(self, prompt: str) -> int:
        """How many tokens an answer to it may have."""

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding) -> Generator[Piece, None, None]:
        """Empty pieces come while it waits, so that its caller can give up. Closing it cancels it."""


@dataclass(frozen=True)
class _Loaded:
    model: "OpenModel"
    batched: "BatchedGeneration | None"  # a classifier has none

    def close(self) -> None:
        if self.batched:
            self.batched.close()


class Runners:
    """Keeps a few releases loaded, and knows which ones the inference server holds. No verdict is checked."""

    def __init__(self, settings: ModelServing, base: Path | None) -> None:
        self._batch, self._base = settings.batch, base
        self._cache = ModelCache(settings.loaded_models, _Loaded.close)
        self._extra_places = threading.Semaphore(settings.batch.requests // 4)
        self._server = None
        if settings.server:
            from reticent.serving.external.server import CheckedServer

            self._server = CheckedServer(settings.server, partial(load_model, base=base))

    @contextmanager
    def loaded(self, release: Release, spare: bool) -> Iterator["OpenModel"]:
        with self._using(release, spare) as loaded:
            yield loaded.model

    @contextmanager
    def generating(self, release: Release, spare: bool, means: Callable[[str], bool]) -> Iterator[Generation]:
        """`means` says whether a label in the config stands for this release."""
        if self._server and self._server.holds(release, means):
            yield self._server.checked(release)
            return
        with self._using(release, spare) as loaded:
            assert loaded.batched is not None
            yield loaded.batched

    @contextmanager
    def places(self, wanted: int) -> Iterator[int]:
        """How many of one call's prompts may be queued together.

        Beyond one each, such calls share a quarter of the batch, so that no caller fills it.
        """
        extra = 0
        while extra < wanted - 1 and self._extra_places.acquire(blocking=False):
            extra += 1
        try:
            yield 1 + extra
        finally:
            if extra:
                self._extra_places.release(extra)

    @contextmanager
    def running(self, in_service: Callable[[], Sequence[Release]]) -> Iterator[None]:
        try:
            with self._server.watching(in_service) if self._server else nullcontext():
                yield
        finally:
            self._cache.drop_idle()

    def _using(self, release: Release, spare: bool) -> AbstractContextManager[_Loaded]:
        return self._cache.using(release.candidate.SerializeToString(), partial(self._load, release), spare)

    def _load(self, release: Release) -> _Loaded:
        from reticent.models.batching.generation import BatchedGeneration
        from reticent.models.opening import language_model

        model = load_model(release, self._base)
        parts = language_model(model)
        return _Loaded(model, BatchedGeneration(parts, self._batch) if parts else None)
