"""The two requests of OpenAI's API. What would not be honoured is refused, unless it changes nothing."""

import threading
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from reticent.errors import InputError
from reticent.inference.decoding import MAX_LOGPROBS, MAX_PENALTY, Decoding
from reticent.serving.backend import CompletionQuery
from reticent.tasks.chats import Message

Json = dict[str, Any]

_NEUTRAL = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "logit_bias": {},
    "store": False,
    "modalities": ["text"],
    "response_format": {"type": "text"},
}
# They label a request for its sender, or say how a provider may bill or cache it.
_IGNORED = (
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "service_tier",
)
# No model is shown a tool, or calls one. A caller that leaves the choice to the model must expect that.
_TOOLS = ("tools", "parallel_tool_calls")


def _without(fields: Any, ignored: tuple[str, ...], neutral: Mapping[str, object]) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {k: v for k, v in fields.items() if k not in ignored and not (k in neutral and v == neutral[k])}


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
    include_obfuscation: Literal[False] = False


class OpenAiRequest(JsonBody):
    """The parameters that completions and chats share."""

    chat: ClassVar[bool]

    model: str = Field(max_length=256)
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0.0, ge=0, le=2)
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    frequency_penalty: float = Field(0.0, ge=-MAX_PENALTY, le=MAX_PENALTY)
    presence_penalty: float = Field(0.0, ge=-MAX_PENALTY, le=MAX_PENALTY)
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field([], max_length=4)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    tool_choice: str = "none"

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        return _without(fields, _IGNORED + _TOOLS, _NEUTRAL)

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _no_call_is_required(cls, choice: Any) -> Any:
        if choice not in ("none", "auto"):
            raise ValueError("the models here call no tools; give `auto` or `none`, or leave it out")
        return choice

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def logprobs_wanted(self) -> int | None:
        raise NotImplementedError

    def queries(self, token_limit: int, cancelled: threading.Event) -> list[CompletionQuery]:
        """One for each prompt. `token_limit` stands in for a length that the request does not name."""
        decoding = Decoding(
            self.temperature,
            self.top_p,
            self.seed,
            stop=tuple(self.stop),
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logprobs=self.logprobs_wanted,
        )
        texts, messages, tokens = self._prompt_parts()
        return [
            CompletionQuery(
                self.model, text, tokens or token_limit, messages, decoding, not tokens, cancelled
            )
            for text in texts
        ]

    def _prompt_parts(self) -> tuple[list[str], tuple[Message, ...], int | None]:
        raise NotImplementedError


class CompletionRequest(OpenAiRequest):
    """The body of POST /v1/completions."""

    chat = False

    prompt: list[str] = Field(min_length=1, repr=False)
    logprobs: Annotated[int, Field(strict=True, ge=0, le=MAX_LOGPROBS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_prompt_or_several(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if isinstance(prompt := fields.get("prompt"), str):
            fields = fields | {"prompt": [prompt]}
        return fields | {"logprobs": None} if fields.get("logprobs") is False else fields  # 0 asks for them

    @model_validator(mode="after")
    def _one_prompt_in_a_stream(self) -> Self:
        if self.stream and len(self.prompt) > 1:
            raise ValueError("`stream` takes one prompt")
        return self

    @property
    def logprobs_wanted(self) -> int | None:
        return self.logprobs

    def _prompt_parts(self) -> tuple[list[str], tuple[Message, ...], int | None]:
        return self.prompt, (), self.max_tokens


class _Turn(JsonBody):
    role: Literal["system", "developer", "user", "assistant"]
    content: str = Field(repr=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        """Clients send earlier answers back as they got them."""
        return _without(fields, ("name",), {"annotations": [], "tool_calls": []})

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
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_LOGPROBS)

    @field_validator("messages")
    @classmethod
    def _ends_with_a_question(cls, turns: list[_Turn]) -> list[_Turn]:
        if turns[-1].role != "user":
            raise ValueError("the last message must be the user's")
        return turns

    @model_validator(mode="after")
    def _top_logprobs_need_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs: true`")
        return self

    @property
    def logprobs_wanted(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def _prompt_parts(self) -> tuple[list[str], tuple[Message, ...], int | None]:
        messages = tuple(
            Message(role="system" if turn.role == "developer" else turn.role, content=turn.content)
            for turn in self.messages
        )
        return [self.messages[-1].content], messages, self.max_completion_tokens or self.max_tokens
