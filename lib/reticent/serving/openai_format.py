"""The JSON of OpenAI's API: its two requests, and its responses, whole or streamed.

A parameter that would not be honoured is refused, unless it changes nothing.
"""

import json
import secrets
import time
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from reticent.errors import InputError, ReticentError
from reticent.rpc.status import status_of
from reticent.serving.backend import Completion, CompletionQuery
from reticent.tasks.chats import Message

Json = dict[str, Any]

DEFAULT_TOKENS = 128

_NEUTRAL = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "store": False,
    "tools": [],
    "response_format": {"type": "text"},
}
_IGNORED = ("user", "metadata", "safety_identifier")  # they only label a request for its sender


class JsonBody(BaseModel):
    """A request, or a part of one. An unknown key is refused, and a null is as good as no key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:  # its own message quotes the prompt
            fault = error.errors()[0]
        where = ".".join(str(step)[:40] for step in fault["loc"]) or "the body"
        cause = "it is not offered; leave it out" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise InputError(f"{where}: {cause.removeprefix('Value error, ')}")


class _StreamOptions(JsonBody):
    include_usage: bool = False


class OpenAiRequest(JsonBody):
    """The parameters that completions and chats share."""

    chat: ClassVar[bool]

    model: str = Field(max_length=256)
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0.0, ge=0, le=2)
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=4)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        ignored = [*_IGNORED, *(key for key, neutral in _NEUTRAL.items() if fields.get(key) == neutral)]
        if fields.get("logprobs") is False:  # for a completion, 0 asks for them
            ignored.append("logprobs")
        return {key: value for key, value in fields.items() if key not in ignored}

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def query(self, token_limit: int) -> CompletionQuery:
        """`token_limit` bounds only the default, for a request that names no number."""
        text, messages, tokens = self._prompt_parts()
        tokens = tokens or min(DEFAULT_TOKENS, token_limit)
        return CompletionQuery(self.model, text, tokens, messages, self.temperature, self.top_p, self.seed)

    def _prompt_parts(self) -> tuple[str, tuple[Message, ...], int | None]:
        raise NotImplementedError


class CompletionRequest(OpenAiRequest):
    """The body of POST /v1/completions."""

    chat = False

    prompt: str = Field(repr=False)

    @field_validator("prompt", mode="before")
    @classmethod
    def _one_prompt(cls, prompt: Any) -> Any:
        if isinstance(prompt, list) and len(prompt) != 1:
            raise ValueError("give one prompt a request, as text")
        return prompt[0] if isinstance(prompt, list) else prompt

    def _prompt_parts(self) -> tuple[str, tuple[Message, ...], int | None]:
        return self.prompt, (), self.max_tokens


class _Turn(JsonBody):
    role: Literal["system", "developer", "user", "assistant"]
    content: str = Field(repr=False)

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only text is offered")
        return "".join(part["text"] for part in content)


class ChatRequest(OpenAiRequest):
    """The body of POST /v1/chat/completions."""

    chat = True

    messages: list[_Turn] = Field(min_length=1, max_length=1000, repr=False)
    max_completion_tokens: int | None = Field(None, ge=1)

    @field_validator("messages")
    @classmethod
    def _ends_with_a_question(cls, turns: list[_Turn]) -> list[_Turn]:
        if turns[-1].role != "user":
            raise ValueError("the last message must be the user's")
        return turns

    def _prompt_parts(self) -> tuple[str, tuple[Message, ...], int | None]:
        messages = tuple(
            Message(role="system" if turn.role == "developer" else turn.role, content=turn.content)
            for turn in self.messages
        )
        return self.messages[-1].content, messages, self.max_completion_tokens or self.max_tokens


def sse_event(document: Json) -> str:
    return f"data: {json.dumps(document)}\n\n"


class ResponseBuilder:
    """Builds the response to one request, whole or as server-sent events."""

    def __init__(self, request: OpenAiRequest) -> None:
        self._chat, self._wants_usage = request.chat, request.stream_options.include_usage
        self._head = {
            "id": f"{'chatcmpl' if request.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if request.chat else "text_completion",
            "created": int(time.time()),
            "model": request.model,
        }
        self._role: Json = {"role": "assistant"}

    def complete(self, answer: Completion) -> Json:
        message = {"message": {"role": "assistant", "content": answer.text}}
        document = self._document(message if self._chat else {"text": answer.text}, answer)
        return document | {"usage": _usage(answer)} | ({"object": "chat.completion"} if self._chat else {})

    def chunk(self, text: str, last: Completion | None = None) -> str:
        # Clients join each key's values over the chunks, so the role is in the first alone.
        delta, self._role = {**self._role, "content": text}, {}
        return sse_event(self._document({"delta": delta} if self._chat else {"text": text}, last))

    def last_chunks(self, answer: Completion) -> str:
        usage = sse_event(self._head | {"choices": [], "usage": _usage(answer)}) if self._wants_usage else ""
        return f"{self.chunk('', answer)}{usage}data: [DONE]\n\n"

    def _document(self, content: Json, answer: Completion | None) -> Json:
        reason = answer and ("stop" if answer.finished else "length")
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": reason}
        return {**(answer.extra if answer else {}), **self._head, "choices": [choice]}


def _usage(answer: Completion) -> Json | None:
    if (usage := answer.usage) is None:
        return None
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }


def error_document(error: ReticentError) -> Json:
    kind = status_of(error).openai_type
    return {"error": {"message": str(error), "type": kind, "param": None, "code": kind}}
