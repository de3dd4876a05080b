"""Released models as the institution's readers see them, over gRPC and HTTPS."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from reticent.errors import InputError, PolicyError, ReticentError, UnavailableError
from reticent.identity import Caller
from reticent.inference import GREEDY, Decoding, Piece, Query, Scores
from reticent.normalization import group_names
from reticent.serving import Completion, CompletionQuery, Usage
from reticent.serving.registry import ModelRegistry, RegisteredModel
from reticent.tasks import TASKS, ModelTask
from reticent.tasks.chats import Message
from reticent.tasks.prompts import chat_prompt

if TYPE_CHECKING:
    from reticent.models import OpenModel

log = logging.getLogger(__name__)


class PromptAdapter:
    """A model that is asked in plain text, whatever its task. Its task's own JSON is taken as it is."""

    def __init__(self, task: ModelTask, using: Callable[[], AbstractContextManager["OpenModel"]]) -> None:
        self._spec, self._using = TASKS[task], using

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        prompts = [self._from_text(prompt) for prompt in prompts]
        with self._using() as model:
            return model.generate(prompts, max_new_tokens, base=base, decoding=decoding)

    def stream(
        self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY
    ) -> Generator[Piece, None, None]:
        with self._using() as model:
            yield from model.stream(self._from_text(prompt), max_new_tokens, decoding=decoding)

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        with self._using() as model:
            return model.score(queries, base=base, moments=moments)

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        with self._using() as model:
            return model.token_ends(texts)

    def from_chat(self, messages: Sequence[Message]) -> str:
        if self._spec.is_chat:
            return chat_prompt(messages)
        if self._spec.gives_label and len(messages) > 1:
            raise InputError("this model is a classifier; send one message, with the text to label")
        return "\n\n".join(message["content"] for message in messages)

    def _from_text(self, text: str) -> str:
        with suppress(InputError):
            if self._spec.prompt.texts(text):
                return text
        return self._spec.prompt.of(text)


class ModelBackend:
    """The `Backend` of released models."""

    def __init__(self, registry: ModelRegistry, groups: Sequence[str]) -> None:
        self._registry, self._groups = registry, group_names(groups)

    def models(self, caller: Caller) -> list[str]:
        return self._registry.names() if self._admits(caller) else []

    def find(self, caller: Caller, name: str) -> PromptAdapter:
        if not self._admits(caller):
            raise PolicyError("the caller is in none of the groups that may ask the models here")
        entry = self._registry.find(name)
        return PromptAdapter(entry.task, partial(self._using, entry))

    def answer(self, caller: Caller, question: CompletionQuery, emit: Callable[[str], None]) -> Completion:
        model = self.find(caller, question.model)
        prompt = model.from_chat(question.messages) if question.messages else question.text
        decoding, text = Decoding(question.temperature, question.top_p, question.seed), ""
        with closing(model.stream(prompt, question.max_tokens, decoding=decoding)) as pieces:
            for piece in pieces:
                text += piece.text
                emit(piece.text)
                if piece.finish:
                    usage = Usage(piece.prompt_tokens, piece.new_tokens) if piece.prompt_tokens else None
                    return Completion(text, piece.finish == "stop", usage)
                if question.cancelled.is_set():
                    break
        return Completion(text)

    @contextmanager
    def _using(self, entry: RegisteredModel) -> Iterator["OpenModel"]:
        with ExitStack() as stack:
            try:
                model = stack.enter_context(self._registry.using(entry))
            except ReticentError as error:  # it may name the site's files, and is not the caller's mistake
                log.error("job %s: its model cannot be served: %s", entry.release.job, error)
                raise UnavailableError(
                    "the model cannot be loaded for now; the site's log says why"
                ) from None
            yield model

    def _admits(self, caller: Caller) -> bool:
        return "public" in self._groups or bool(self._groups & caller.groups)
