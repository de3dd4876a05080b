"""Conversations as tokens, through the model's own chat template."""

import copy
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

import tokenizers

from reticent.errors import InputError
from reticent.models.chat_template import MARK, ChatTemplate
from reticent.models.tokenizer import Tokenizer
from reticent.tasks.chats import Message, chat_texts, open_field, opened_at, split_answer, texts_of
from reticent.tasks.prompts import read_chat

_ASKED = Message(role="user", content="Ask")
_MARKED = Message(role="assistant", content=MARK)


@dataclass(frozen=True, repr=False)
class Turn:
    """A chat as its template writes it, with the last answer at `text[start:end]`, its end token included."""

    text: str
    start: int
    end: int
    tokens: list[int]
    offsets: list[tuple[int, int]]  # of each token in the text

    def covering(self, start: int, end: int) -> range:
        """The tokens that hold any of these characters. The first token is only ever read."""
        return range(
            max(1, bisect_right(self.offsets, start, key=itemgetter(1))),
            bisect_left(self.offsets, end, key=itemgetter(0)),
        )

    @property
    def answer(self) -> range:
        return self.covering(self.start, self.end)


class ChatTokenizer(Tokenizer):
    """A tokenizer whose prompts are JSON lists of messages. `end` ends a turn. A lone text stays plain.

    An answer is scored where the template puts it, which is where it was trained. That is not always right
    after the generation prompt: Qwen3 first writes an empty <think>, and DeepSeek's prompt opens one.
    """

    def __init__(self, plain: Tokenizer, template: ChatTemplate) -> None:
        super().__init__(plain.backend, plain.begin, plain.end)
        self.template = template
        self.answers_follow_prompt = False  # set for a model that was trained so, whatever its template says
        self._marked = tokenizers.Tokenizer.from_str(plain.backend.to_str())  # it reads special tokens
        self._marked.encode_special_tokens = False
        added = plain.backend.get_added_tokens_decoder()
        specials = sorted(token.content for token in added.values() if token.special)
        self._special = re.compile(f"(?=(?:{'|'.join(map(re.escape, specials)) or '(?!)'})).", re.DOTALL)
        self._opening = lru_cache(256)(lambda prompt: self._written(prompt, ""))

        before, _, after = template.render([_ASKED, _MARKED]).partition(MARK)
        prompt = template.render([_ASKED], opening=True)
        self._last_of_prompt = self._encode(prompt, self._marked).ids[-2:]
        self._gap = before[len(prompt) :] if before.startswith(prompt) else ""  # between prompt and answer
        self._decoded_gap = self._gap
        if self._gap.strip():
            self._decoded_gap = plain.backend.decode(self._encode(self._gap, self._marked).ids)
        closing = self._encode(after.lstrip(), self._marked)
        self._writes_end = bool(closing.ids) and closing.ids[0] in added
        self._trailer = after  # what follows an answer, and is no part of it
        if self._writes_end:
            self.end, self._trailer = closing.ids[0], after.lstrip()[closing.offsets[0][1] :]

    @property
    def answers_elsewhere(self) -> bool:
        """Whether the template ever puts an answer anywhere but right after the generation prompt."""
        for history in ([_ASKED], [Message(role="system", content="Be brief"), _ASKED]):
            with suppress(InputError):
                before = self._render([*history, _MARKED]).partition(MARK)[0]
                if before.rstrip() != self._render(history, opening=True).rstrip():
                    return True
        return False

    def start(self, prompt: str) -> list[int]:
        """With no open answer, the generation prompt: the model then chooses whether to reason first."""
        history, answer = split_answer(chat := read_chat(prompt))
        if history == chat:
            return self._encode(self._render(chat, opening=True), self._marked).ids
        text = self._opening(prompt)
        return self._encode(text if _begun(answer) else text.rstrip(" "), self._marked).ids

    def row(self, prompt: str, continuation: str) -> tuple[list[int], int]:
        opening, text = self._opening(prompt), self._written(prompt, continuation)
        known = _common_length(opening.rstrip(" "), text)
        if continuation.strip() and not text[known:].strip():  # the template drops it, as it may reasoning
            text, known = opening + self._escaped(continuation), len(opening.rstrip(" "))
        encoding = self._encode(text if continuation else opening.rstrip(" "), self._marked)
        after = (i for i, (_, end) in enumerate(encoding.offsets) if end > known)
        return encoding.ids, max(1, next(after, len(encoding)))

    def turn(self, chat: Sequence[Message]) -> Turn:
        """The chat's last message is an answer."""
        text, prompt = self._render(chat), self._render(chat[:-1], opening=True)
        start = len(prompt) if text.startswith(prompt) else len(text) - self._answer_length(chat, text)
        end = len(text.removesuffix(self._trailer))
        if self._writes_end or self.end is None:
            encoding = self._encode(text, self._marked)
            return Turn(text, start, end, encoding.ids, encoding.offsets)
        encoding = self._encode(text[:end], self._marked)  # the model must still learn to stop
        return Turn(
            f"{text[:end]}\0", start, end + 1, [*encoding.ids, self.end], [*encoding.offsets, (end, end + 1)]
        )

    def answer_in(self, prompt: Sequence[int], text: str) -> str:
        if list(prompt[-2:]) != self._last_of_prompt:
            return text
        return "" if self._decoded_gap.startswith(text) else text.removeprefix(self._decoded_gap)

    def _answer_length(self, chat: Sequence[Message], text: str) -> int:
        """In characters, where the chat does not begin with its generation prompt.

        A template may write earlier messages otherwise once an answer follows. So the two are compared only
        from the end of the history, and none of that is ever taken for the answer.
        """
        mark = MARK
        while mark in text:
            mark += "x"
        for marked in _with_mark(chat, mark):
            renderings = self._render(marked), self._render(marked[:-1], opening=True)
            if all(mark in one for one in renderings):
                whole, prompt = (one.rpartition(mark)[2] for one in renderings)
                ours, theirs = (self._encode(one, self._marked) for one in (whole, prompt))
                same = _common_length(ours.ids, theirs.ids)
                return len(whole) - ours.offsets[same][0] if same < len(ours) else 0
        raise InputError("the model's chat template leaves out all that comes before an answer; name another")

    def _written(self, prompt: str, continuation: str) -> str:
        """The chat as far as the end of `continuation`, which goes on the open answer."""
        history, answer = split_answer(read_chat(prompt))
        text = _begun(answer) + continuation
        if self.answers_follow_prompt:
            gap = self._gap if self._gap.isspace() else ""
            return self._render(history, opening=True) + gap + str(self._escaped(text))
        unclosed = "</think>" if "<think>" in text and "</think>" not in text else ""
        whole = self._render([*history, opened_at(answer, open_field(answer), text + MARK + unclosed)])
        if whole.count(MARK) <= sum(one.count(MARK) for one in chat_texts(history)):  # the field is left out
            return self._render([*history, _MARKED]).rpartition(MARK)[0] + str(self._escaped(text))
        written = whole.rpartition(MARK)[0]
        if answer.get("is_number") and written.endswith(f'"{text}'):
            return written.removesuffix(f'"{text}') + text
        return written

    def _render(self, chat: Sequence[Message], *, opening: bool = False) -> str:
        return self.template.render(self._escaped(list(chat)), opening=opening)

    def _escaped(self, value: Any) -> Any:
        """With a zero-width space inside each special token's spelling, so that no text can end a turn."""
        if isinstance(value, str):
            return self._special.sub("\\g<0>\N{ZERO WIDTH SPACE}", value)
        if isinstance(value, dict):
            return {self._escaped(key): self._escaped(inner) for key, inner in value.items()}
        return list(map(self._escaped, value)) if isinstance(value, list) else value


def _with_mark(chat: Sequence[Message], mark: str) -> Iterator[list[Message]]:
    """The chat with a mark in its history: as late as can be, and then ever earlier."""
    for at in reversed(range(len(chat) - 1)):
        calls = chat[at].get("tool_calls", [])
        for number in reversed(range(len(calls))):
            message = copy.deepcopy(chat[at])
            message["tool_calls"][number]["function"]["name"] += mark
            yield [*chat[:at], message, *chat[at + 1 :]]
        if chat[at]["content"] or not calls:  # given content, a call may be written in another way
            yield [*chat[:at], chat[at] | {"content": chat[at]["content"] + mark}, *chat[at + 1 :]]


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    shorter = min(len(one), len(other))
    return bisect_left(range(shorter), True, key=lambda at: one[: at + 1] != other[: at + 1])


def _begun(answer: Message) -> str:
    if (text := texts_of(answer).get(open_field(answer))) is None:
        raise InputError("the prompt's last message `continues` a field that it does not have")
    return text
