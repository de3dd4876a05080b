"""A record's prompt, which is JSON so that one string serves storage, duplicates and probes alike.

| Task           | Prompt                                       | Text                                |
| -------------- | -------------------------------------------- | ----------------------------------- |
| text           | empty                                        | the note                            |
| instruction    | `chat_prompt`: the turns before the last one | the last response                   |
| classification | `texts_prompt`: one text, or a pair          | the label, as the job spells it     |
| table          | `row_prompt`: the features                   | the label, as the schema spells it  |
| retrieval_qa   | `texts_prompt`: the question                 | `texts_prompt`: each right answer   |
"""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from reticent.errors import InputError

T = TypeVar("T")
Features = Mapping[str, float | str | None]  # None: missing


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


def chat_prompt(messages: Sequence[Message]) -> str:
    return json.dumps(list(messages), ensure_ascii=False)


def texts_prompt(*texts: str) -> str:
    return json.dumps(texts, ensure_ascii=False)


def row_prompt(features: Features) -> str:
    return json.dumps(dict(features), ensure_ascii=False)


_CHAT = TypeAdapter(list[Message])
_TEXTS = TypeAdapter(list[str])
_ROW = TypeAdapter(dict[str, float | str | None])


def read_chat(prompt: str) -> list[Message]:
    return _read(_CHAT, prompt, "list of chat messages")


def read_texts(prompt: str) -> list[str]:
    return _read(_TEXTS, prompt, "list of texts")


def read_row(prompt: str) -> dict[str, float | str | None]:
    return _read(_ROW, prompt, "object of features")


def _read(form: TypeAdapter[T], prompt: str, what: str) -> T:
    try:
        return form.validate_json(prompt)
    except ValidationError:  # its message quotes the input
        raise InputError(f"this model's prompt must be a JSON {what}") from None
