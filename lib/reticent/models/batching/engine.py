"""transformers' continuous batching, over a model that other threads use too.

Its manager schedules the requests and keeps their paged key-value cache. Tokens are chosen here, by each
request's own `Sampler`, since the manager has one seed for all, and no penalties. No cache block is shared,
so the time that an answer takes does not tell whether someone else sent the same prompt.
"""

import copy
import logging
import queue
import secrets
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, GenerationConfig, LogitsProcessorList
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.generation.continuous_batching.continuous_api import OutputRouter
from transformers.generation.continuous_batching.requests import GenerationOutput
from transformers.generation.continuous_batching.utils import logger as engine_log

from reticent.errors import MemoryShortError, ReticentError, UnavailableError
from reticent.inference.decoding import Decoding
from reticent.inference.waiting import POLL_SECONDS, waiting_until
from reticent.models.batching.attention import attention_per_request
from reticent.models.causal import CausalModel, refuse_nan
from reticent.models.runtime.sampling import Sampler, Token
from reticent.monitoring.logs import log_fault

log = logging.getLogger(__name__)
engine_log.disabled = True  # its warnings quote a prompt's tokens

PAGE = 64  # tokens in a block of the cache
_STEP_TOKENS = {"cpu": 256, "cuda": 2048}  # of prompts, in one step: others' answers wait for it


@dataclass(frozen=True)
class _Request:
    sampler: Sampler
    scheduled: threading.Event = field(default_factory=threading.Event)
    # Tokens, and then how it ended. It has no bound, so a caller that reads slowly holds up no one.
    events: queue.SimpleQueue[Token | ReticentError | GenerationOutput] = field(
        default_factory=queue.SimpleQueue
    )


class BatchEngine:
    """Generates for many requests at once, on a thread of its own, until it is closed or a step fails."""

    def __init__(
        self,
        model: CausalModel,
        end: int | None,
        context: Callable[[], AbstractContextManager[None]],
        most_requests: int,
        cache_tokens: int,
    ) -> None:
        """`context` locks the model, and is held for a step at a time."""
        self._model, self._end, self._context = model, -1 if end is None else end, context
        self._requests: dict[str, _Request] = {}
        self._failure: ReticentError = UnavailableError("the model has stopped; try again")
        config = ContinuousBatchingConfig(
            page_size=PAGE,
            num_blocks=cache_tokens // PAGE,
            max_batch_tokens=_STEP_TOKENS[model.device.type],
            max_requests_per_batch=most_requests,
            max_blocks_per_request=0,
            allow_block_sharing=False,
            auto_switch_to_flash=False,  # it would fetch a kernel from the hub
            use_async_batching=False,
            use_cuda_graph=False,
        )
        network: Any = _Network(model, self._forward)
        self._manager = ContinuousBatchingManager(network, GenerationConfig(do_sample=False), config)
        self._manager.output_router = _Endings(self._requests)
        _on_a_daemon_thread(self._manager.start)

    @property
    def is_running(self) -> bool:
        return self._manager.background_thread_status.can_accept_new_requests() is None

    def tokens(
        self, row: Sequence[int], count: int, decoding: Decoding
    ) -> Generator[Token | None, None, None]:
        """Up to `count`, without the end token. Closing it cancels the request.

        None comes once the request is queued, and again while it waits, so that its caller can give up.
        """
        name = secrets.token_hex(8)
        request = self._requests[name] = _Request(Sampler([row], decoding))
        try:
            self._manager.add_request(list(row), name, count, eos_token_id=self._end)
            yield None
            yield from waiting_until(lambda seconds: request.scheduled.wait(seconds) or self._has_stopped())
            while True:
                try:
                    event = request.events.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    if self._has_stopped():
                        raise self._error() from None
                    yield None
                    continue
                if isinstance(event, ReticentError):
                    raise event
                if isinstance(event, GenerationOutput) and event.error is not None:
                    raise self._error()
                if isinstance(event, GenerationOutput) or event.number == self._end:
                    return
                yield event
        finally:
            del self._requests[name]
            self._manager.cancel_request(name)

    def _has_stopped(self) -> bool:
        """Asked by each request that waits.

        After an eviction the scheduler admits nothing until a request finishes. It does not count one that is
        cancelled, and so would wait for ever once all of them were.
        """
        if (processor := self._manager.batch_processor) and not processor.scheduler.active_requests:
            processor.scheduler.block_new_requests = False
        return not self.is_running

    def _error(self) -> ReticentError:
        if isinstance(
            self._manager.background_thread_status.fatal_error, torch.OutOfMemoryError | MemoryError
        ):
            return MemoryShortError(
                "there is no memory for the batch; the site can lower `serving.batch.tokens`"
            )
        return copy.copy(self._failure)

    def close(self) -> None:
        """Frees the cache and the model, which the manager's own references would keep until a collection."""
        self._manager.stop(hard_stop=True)
        del self._manager.model, self._model, self._context

    def _forward(self, **batch: Any) -> Any:
        try:
            with self._context():
                if "logits_to_keep" in batch:
                    return SimpleNamespace(logits=self._step(**batch)[None])
                return self._model.network.base_model(**batch)  # the manager asks what shapes are cached
        except Exception as error:
            if isinstance(error, ReticentError):
                self._failure = copy.copy(error)
            else:
                log_fault(log, error)
            raise

    def _step(self, input_ids: Tensor, position_ids: Tensor, logits_to_keep: Tensor, **batch: Any) -> Tensor:
        """Logits [requests that get a token, vocabulary], whose greatest is the token chosen for each."""
        assert self._manager.batch_processor is not None
        scheduled = self._manager.batch_processor.inputs_and_outputs.requests_in_batch  # type: ignore[union-attr]
        for one in scheduled:
            if request := self._requests.get(one.state.request_id):
                request.scheduled.set()
        requests = [self._requests.get(one.state.request_id) for one in scheduled if one.has_new_token]
        with attention_per_request(self._model.network) as keywords:
            states = self._model.packed_states(input_ids.long(), position_ids.long(), **batch, **keywords)
        logits = self._model.logits(states[logits_to_keep[: len(requests)]]).float()
        for request, own in zip(requests, logits, strict=True):
            number = 0 if request is None else _choose(request, own)
            own.zero_()[number] = 1
        return logits


def _choose(request: _Request, logits: Tensor) -> int:
    try:
        refuse_nan(logits.amax())
    except ReticentError as error:
        request.events.put(error)
        return 0
    request.events.put(token := request.sampler.choose_one(logits[None]))
    return token.number


class _Network:
    """What the manager needs of a model. It is a stand-in, so that the manager cannot change the real one."""

    def __init__(self, model: CausalModel, forward: Callable[..., Any]) -> None:
        self.config = copy.deepcopy(model.network.config.get_text_config())
        self.config._attn_implementation = "sdpa"  # so that it builds the masks
        self.device, self.dtype, self._forward = model.device, torch.float32, forward

    def __call__(self, **batch: Any) -> Any:
        return self._forward(**batch)

    def eval(self) -> "_Network":
        return self

    def _supports_logits_to_keep(self) -> bool:
        return True

    def _get_logits_processor(self, _: GenerationConfig) -> LogitsProcessorList:
        return LogitsProcessorList()


class _Endings(OutputRouter):
    """Tells a request that it has finished or failed."""

    def __init__(self, requests: dict[str, _Request]) -> None:
        super().__init__()
        self._requests = requests

    def deliver_batch(self, outputs: list[GenerationOutput]) -> None:
        for output in outputs:
            self.deliver(output)

    def deliver(self, output: GenerationOutput) -> None:
        if request := self._requests.get(output.request_id):
            request.events.put(output)
            request.scheduled.set()


def _on_a_daemon_thread(start: Callable[[], None]) -> None:
    """A thread is a daemon if the one that starts it is. The manager's must not keep the process alive."""
    thread = threading.Thread(target=start, daemon=True)
    thread.start()
    thread.join()
