"""OpenAI's responses: whole, in chunks, and for errors."""

import json
import secrets
import time
from typing import Any

from reticent.errors import (
    AuthenticationError,
    InputError,
    LimitError,
    NotFoundError,
    PolicyError,
    RateError,
    ReticentError,
    UnavailableError,
)
from reticent.serving.backend import Completion
from reticent.serving.requests import Request

Json = dict[str, Any]

# The more specific error comes first.
_STATUSES: dict[type[ReticentError], tuple[int, str]] = {
    AuthenticationError: (401, "authentication_error"),
    PolicyError: (403, "permission_error"),
    NotFoundError: (404, "not_found_error"),
    LimitError: (413, "request_too_large"),
    InputError: (400, "invalid_request_error"),
    RateError: (429, "rate_limit_error"),
    UnavailableError: (503, "unavailable_error"),
    ReticentError: (500, "server_error"),
}


def refusal(error: ReticentError) -> tuple[int, Json]:
    status, kind = next(found for known, found in _STATUSES.items() if isinstance(error, known))
    return status, {"error": {"message": str(error), "type": kind, "param": None, "code": kind}}


def event(document: Json) -> str:
    return f"data: {json.dumps(document)}\n\n"


class Reply:
    """The documents that answer one request."""

    def __init__(self, request: Request) -> None:
        self._chat, self._wants_usage = request.chat, request.stream_options.include_usage
        self._head = {
            "id": f"{'chatcmpl' if request.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if request.chat else "text_completion",
            "created": int(time.time()),
            "model": request.model,
        }
        self._role: Json = {"role": "assistant"}

    def whole(self, answer: Completion) -> Json:
        message = {"message": {"role": "assistant", "content": answer.text}}
        document = self._document(message if self._chat else {"text": answer.text}, answer)
        return document | {"usage": _usage(answer)} | ({"object": "chat.completion"} if self._chat else {})

    def chunk(self, text: str, last: Completion | None = None) -> str:
        # Clients join each key's values over the chunks, so the role is in the first alone.
        delta, self._role = {**self._role, "content": text}, {}
        return event(self._document({"delta": delta} if self._chat else {"text": text}, last))

    def ending(self, answer: Completion) -> str:
        usage = event(self._head | {"choices": [], "usage": _usage(answer)}) if self._wants_usage else ""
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
