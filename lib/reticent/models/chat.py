"""Conversations as tokens, through the model's own chat template."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

from reticent.errors import InputError
from reticent.models.tokenizer import Tokenizer
from reticent.tasks.prompts import Message, read_chat

# For a model that comes with none.
PLAIN_TEMPLATE = (
    "{{ bos_token or eos_token }}"
    "{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_SAMPLE: list[Message] = [{"role": "user", "content": "Ask"}, {"role": "assistant", "content": "Zyzzyva"}]


@dataclass(frozen=True)
class ChatTemplate:
    """A model's own way of writing a conversation as text. With no source, `PLAIN_TEMPLATE` is used."""

    source: str | None  # Jinja, which transformers runs in a sandbox
    tokens: Mapping[str, str]  # bos_token and the like


class ChatTokenizer(Tokenizer):
    """A tokenizer whose prompts are JSON lists of messages. `end` ends a turn. A lone text stays plain."""

    def __init__(self, plain: Tokenizer, template: ChatTemplate) -> None:
        super().__init__(plain.backend, plain.begin, plain.end)
        self._template = template
        self._marked = tokenizers.Tokenizer.from_str(plain.backend.to_str())  # it reads special tokens
        self._marked.encode_special_tokens = False
        added = plain.backend.get_added_tokens_decoder()
        specials = sorted(token.content for token in added.values() if token.special)
        self._special = re.compile(f"(?=(?:{'|'.join(map(re.escape, specials)) or '(?!)'})).", re.DOTALL)

        before, _, after = self._render(_SAMPLE, opening=False).partition(_SAMPLE[1]["content"])
        opening = self._render(_SAMPLE[:1], opening=True)
        self._last_of_prompt = self._marked.encode(opening, add_special_tokens=False).ids[-2:]
        gap = before.removeprefix(opening)
        self._gap = gap if gap.isspace() else ""  # between the prompt and the response
        closing = self._marked.encode(after.strip(), add_special_tokens=False).ids
        if closing and closing[0] in added:
            self.end = closing[0]

    def start(self, prompt: str) -> list[int]:
        return self.row(prompt, "")[0]

    def row(self, prompt: str, continuation: str) -> tuple[list[int], int]:
        encoding, first, _ = self._encode_turn(prompt, continuation)
        return encoding.ids, first

    def spans(self, prompt: str, continuation: str) -> list[tuple[int, int]]:
        encoding, first, length = self._encode_turn(prompt, continuation)
        before = length - len(self._escaped(continuation))
        added = [mark.end() + n for n, mark in enumerate(self._special.finditer(continuation))]

        def place(offset: int) -> int:
            return offset - before - bisect_left(added, offset - before)

        return [(place(start), place(end)) for start, end in encoding.offsets[first:]]

    def _encode_turn(self, prompt: str, continuation: str) -> tuple[tokenizers.Encoding, int, int]:
        """The whole chat's tokens, the index of the continuation's first, and the chat's characters."""
        messages, begun = read_chat(prompt), ""
        if messages and messages[-1]["role"] == "assistant":  # the response's start, which is continued
            begun = messages.pop()["content"]
        text = self._render(
            [{**one, "content": self._escaped(one["content"])} for one in messages], opening=True
        )
        response = self._gap + self._escaped(begun + continuation) if begun or continuation else ""
        known = len(text) + (len(self._gap + self._escaped(begun)) if begun else 0)
        encoding = self._encode(text + response, self._marked)
        after = (i for i, (_, end) in enumerate(encoding.offsets) if end > known)
        return encoding, max(1, next(after, len(encoding))), len(text + response)

    def decode_continuation(self, prompt: Sequence[int], continuation: Sequence[int]) -> str:
        text = super().decode_continuation(prompt, continuation)
        return text.removeprefix(self._gap) if list(prompt[-2:]) == self._last_of_prompt else text

    def _escaped(self, text: str) -> str:
        """With a zero-width space inside each special token's spelling, so that no text can end a turn."""
        return self._special.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)

    def _render(self, messages: Sequence[Message], *, opening: bool) -> str:
        render: Any = render_jinja_template  # it is annotated as returning one string
        try:
            (text,), _ = render(
                [list(messages)],
                chat_template=self._template.source or PLAIN_TEMPLATE,
                add_generation_prompt=opening,
                **self._template.tokens,
            )
        except Exception:  # a template raises what it likes, and may quote the messages
            text = ""
        if not text:
            raise InputError(
                "the model's chat template refuses a conversation; many allow no system message, or need "
                "the user and the assistant to take turns"
            )
        return str(text)
