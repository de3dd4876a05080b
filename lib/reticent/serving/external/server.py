"""A release at the inference server, used only while a check of its scores holds."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from prometheus_client import Counter

from reticent.errors import RateError, ReticentError, UnavailableError
from reticent.inference import Decoding, Piece
from reticent.inference.decoding import Progress, pieces_of
from reticent.models import OpenModel
from reticent.models.opening import language_model
from reticent.models.peft.lora import PEFT_WEIGHTS
from reticent.models.runtime.generation import require_one_beam, spelled
from reticent.models.runtime.local import start_within
from reticent.monitoring.logs import log_fault
from reticent.monitoring.metrics import init_labels
from reticent.release.evidence import Release
from reticent.serving.external.client import ServerClient, reading_answers
from reticent.serving.external.llama_cpp import LlamaCppClient
from reticent.serving.external.score_check import make_reference, require_audited_scores
from reticent.serving.external.vllm import VllmClient
from reticent.settings.service import InferenceServer
from reticent.tasks import TASKS

log = logging.getLogger(__name__)

CHECKS = Counter("reticent_inference_server_checks", "Checks of the inference server's scores", ["result"])
init_labels(CHECKS, ("pass", "fail"))

RETRY_SECONDS = 5.0  # for which a failed check stands, so that callers cannot keep the server checking
_TICK_SECONDS = 10.0


class ServerModel:
    """The `Generation` of one release. It keeps the release's tokenizer, and none of its weights."""

    def __init__(
        self, client: ServerClient, name: str, model: OpenModel, prepare: Callable[[], None]
    ) -> None:
        """`prepare` makes the server load the model, where the silo can."""
        parts = language_model(model)
        assert parts is not None
        self._client, self._name, self._prepare = client, name, prepare
        self._tokenizer, self._own_positions = parts.tokenizer, parts.positions
        self._reference = make_reference(parts, TASKS[model.task].prompt.of)
        self._positions = 0
        self._lock = threading.Lock()
        self._checked, self._failure = -math.inf, ""

    def require_checked(self, within: float) -> None:
        """Checks the server, unless a check began in the last `within` seconds and still stands."""
        if not self._stands(within):
            with self._lock:
                if not self._stands(within):
                    self._check()
        if failure := self._failure:
            raise UnavailableError(failure)

    def room(self, prompt: str) -> int:
        return self._positions + 1 - len(self._tokenizer.start(prompt))

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding) -> Generator[Piece, None, None]:
        require_one_beam(decoding)
        row = start_within(self._positions, self._tokenizer, prompt, max_new_tokens)
        try:
            with reading_answers(), closing(self._progress(row, max_new_tokens, decoding)) as steps:
                yield from pieces_of(steps, len(row), max_new_tokens, decoding.stop)
        except UnavailableError as error:
            if not isinstance(error, RateError):
                self._checked = -math.inf  # it may come back with other weights
                log.warning("%s", error)
            raise

    def _progress(
        self, row: list[int], count: int, decoding: Decoding
    ) -> Generator[Progress | None, None, None]:
        text = ""
        with closing(self._client.chunks(self._name, row, count, decoding, self._tokenizer.end)) as chunks:
            for chunk in chunks:
                if chunk is None:
                    yield None
                    continue
                text += chunk.text
                answer, logprobs = (
                    self._tokenizer.answer_in(row, text),
                    spelled(chunk.scored, self._tokenizer),
                )
                yield Progress(answer, chunk.new_tokens, logprobs, chunk.cut_short)
                if chunk.ended or chunk.cut_short:
                    return
        raise UnavailableError("the inference server broke off its answer; try again")

    def _stands(self, within: float) -> bool:
        return time.monotonic() - self._checked < (min(within, RETRY_SECONDS) if self._failure else within)

    def _check(self) -> None:
        began = time.monotonic()
        try:
            with reading_answers():
                self._prepare()
                self._positions = min(self._own_positions, self._client.context_length(self._name) - 1)
                error = require_audited_scores(self._reference, partial(self._client.likeliest, self._name))
        except ReticentError as failure:
            self._failure, self._checked = str(failure), time.monotonic()
        else:
            log.info("the inference server's scores are %.2g nats from the audited model's", error)
            self._checked, self._failure = began, ""
        CHECKS.labels("fail" if self._failure else "pass").inc()


class CheckedServer:
    """The releases that the inference server is said to hold."""

    def __init__(self, settings: InferenceServer, load: Callable[[Release], OpenModel]) -> None:
        self._settings, self._load = settings, load
        self._client = (VllmClient if settings.kind == "vllm" else LlamaCppClient)(settings)
        self._models: dict[tuple[str, str], ServerModel] = {}  # by the release's job, and its name there
        self._loading = threading.Lock()  # one model in memory at a time
        self._adapters = threading.Lock()

    def name_of(self, release: Release, means: Callable[[str], bool]) -> str | None:
        """None for a release that the silo runs itself."""
        if (named := self._settings.models) is not None:
            return next((name for label, name in named.items() if means(label)), None)
        if self._settings.adapters and not (release.folder / PEFT_WEIGHTS).exists():
            return None
        return _digits(release)

    def checked(self, release: Release, name: str) -> ServerModel:
        if (model := self._models.get(key := (release.job, name))) is None:
            with self._loading:
                if (model := self._models.get(key)) is None:
                    prepare = partial(self._give_adapter, release)
                    model = self._models[key] = ServerModel(self._client, name, self._load(release), prepare)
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
                    self._client.unload_others(self._settings.adapters, map(_digits, releases))
        for (job, name), model in list(self._models.items()):
            if all(release.job != job for release in releases):
                del self._models[job, name]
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
