"""The site's inference server: which releases it holds, and the schedule of their checks."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from reticent.errors import UnavailableError
from reticent.models import OpenModel
from reticent.models.peft.lora import PEFT_WEIGHTS
from reticent.monitoring.logs import log_fault
from reticent.release.evidence import Release
from reticent.serving.external.client import reading_answers
from reticent.serving.external.llama_cpp import LlamaCppClient
from reticent.serving.external.model import ServerModel
from reticent.serving.external.vllm import VllmClient
from reticent.settings.service import InferenceServer

log = logging.getLogger(__name__)

_TICK_SECONDS = 10.0


class CheckedServer:
    """The releases that the inference server is said to hold."""

    def __init__(self, settings: InferenceServer, load: Callable[[Release], OpenModel]) -> None:
        self._settings, self._load = settings, load
        self._client = (VllmClient if settings.kind == "vllm" else LlamaCppClient)(settings)
        self._models: dict[str, ServerModel] = {}  # by the release's job
        self._loading = threading.Lock()  # one model in memory at a time
        self._adapters = threading.Lock()

    def holds(self, release: Release, means: Callable[[str], bool]) -> bool:
        """False for a release that the silo runs itself."""
        if (labels := self._settings.models) is not None:
            return any(map(means, labels))
        return not self._settings.adapters or (release.folder / PEFT_WEIGHTS).exists()

    def checked(self, release: Release) -> ServerModel:
        if (model := self._models.get(release.job)) is None:
            with self._loading:
                if (model := self._models.get(release.job)) is None:
                    prepare = partial(self._give_adapter, release)
                    model = ServerModel(self._client, _digits(release), self._load(release), prepare)
                    self._models[release.job] = model
        model.require_checked(self._settings.check_every)
        return model

    @contextmanager
    def watching(self, in_service: Callable[[], Sequence[Release]]) -> Iterator[None]:
        """Checks ahead of time, so that no caller waits for it, and drops what has gone out of service."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(min(_TICK_SECONDS, self._settings.check_every / 4)):
                try:
                    self._tick(in_service)
                except Exception as error:
                    log_fault(log, error)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _tick(self, in_service: Callable[[], Sequence[Release]]) -> None:
        with self._adapters:
            releases = in_service()
            if self._settings.adapters and isinstance(self._client, VllmClient):
                with suppress(UnavailableError), reading_answers():
                    self._client.unload_others(self._settings.adapters, set(map(_digits, releases)))
        for job, model in list(self._models.items()):
            if all(release.job != job for release in releases):
                del self._models[job]
                continue
            try:
                model.require_checked(self._settings.check_every * 0.75)
            except UnavailableError as error:
                log.error("job %s: its model cannot be served: %s", job, error)

    def _give_adapter(self, release: Release) -> None:
        if self._settings.adapters and isinstance(self._client, VllmClient):
            with self._adapters:
                self._client.load(self._settings.adapters, _digits(release), release.folder)


def _digits(release: Release) -> str:
    return release.candidate.model_digest.removeprefix("sha256:")
