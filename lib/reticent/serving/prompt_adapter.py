"""Asking a model in plain text, or with a chat's messages, whatever its task."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from reticent.errors import InputError
from reticent.inference import GREEDY, Decoding, Piece, Query, Scores
from reticent.tasks import TASKS, ModelTask
from reticent.tasks.chats import Message
from reticent.tasks.prompts import chat_prompt

if TYPE_CHECKING:
    from reticent.models import OpenModel


class PromptAdapter:
    """A model that is asked in plain text, whatever its task. Its task's own JSON is taken as it is."""

    def __init__(self, task: ModelTask, using: Callable[[], AbstractContextManager["OpenModel"]]) -> None:
        self.spec, self._using = TASKS[task], using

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
        if self.spec.is_chat:
            return chat_prompt(messages)
        if self.spec.gives_label and len(messages) > 1:
            raise InputError("this model is a classifier; send one message, with the text to label")
        return "\n\n".join(message["content"] for message in messages)

    def _from_text(self, text: str) -> str:
        with suppress(InputError):
            if self.spec.prompt.texts(text):
                return text
        return self.spec.prompt.of(text)
