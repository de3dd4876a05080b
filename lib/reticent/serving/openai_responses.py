"""The responses of OpenAI's API, whole or as server-sent events."""

import json
import secrets
import time
from collections.abc import Sequence

from reticent.errors import ReticentError
from reticent.inference.decoding import Piece, TokenLogprob
from reticent.rpc.status import status_of
from reticent.serving.backend import Completion
from reticent.serving.openai_requests import Json, OpenAiRequest

_LEAST_LOGPROB = -9999.0  # OpenAI's, since JSON has no infinity


def sse_event(document: Json) -> str:
    return f"data: {json.dumps(document)}\n\n"


class ResponseBuilder:
    """Builds the response to one request."""

    def __init__(self, request: OpenAiRequest) -> None:
        self._chat, self._wants_usage = request.chat, request.stream_options.include_usage
        self._wants_logprobs = request.logprobs_wanted is not None
        self._head = {
            "id": f"{'chatcmpl' if request.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if request.chat else "text_completion",
            "created": int(time.time()),
            "model": request.model,
        }
        self._role: Json = {"role": "assistant"}
        self._offset = 0  # of the next token, in the answer's text

    def complete(self, answers: Sequence[Completion]) -> Json:
        """One answer for each prompt."""
        choices = []
        for index, one in enumerate(answers):
            self._offset = 0
            content = {"message": {**self._role, "content": one.text}} if self._chat else {"text": one.text}
            choices.append({**self._choice(content, one.logprobs, one), "index": index})
        if len(answers) > 1:
            choices = [{**one.extra, **choice} for one, choice in zip(answers, choices, strict=True)]
        extra = answers[0].extra if len(answers) == 1 else {}
        kind = {"object": "chat.completion"} if self._chat else {}
        return {**extra, **self._head, **kind, "choices": choices, "usage": _usage(answers)}

    def chunk(self, piece: Piece, last: Completion | None = None) -> str:
        # Clients join each key's values over the chunks, so the role is in the first alone.
        delta, self._role = {**self._role, "content": piece.text}, {}
        choice = self._choice({"delta": delta} if self._chat else {"text": piece.text}, piece.logprobs, last)
        return sse_event({**(last.extra if last else {}), **self._head, "choices": [choice]})

    def last_chunks(self, answer: Completion) -> str:
        usage = sse_event(self._head | {"choices": [], "usage": _usage([answer])}) * self._wants_usage
        return f"{self.chunk(Piece(''), answer)}{usage}data: [DONE]\n\n"

    def _choice(self, content: Json, tokens: Sequence[TokenLogprob], answer: Completion | None) -> Json:
        reason = answer and ("stop" if answer.finished else "length")
        logprobs = self._logprobs(tokens) if self._wants_logprobs else None
        return {"index": 0, **content, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, tokens: Sequence[TokenLogprob]) -> Json:
        if self._chat:
            return {"content": [_token(one) | {"top_logprobs": [*map(_token, one.top)]} for one in tokens]}
        offsets = []
        for one in tokens:
            offsets.append(self._offset)
            self._offset += len(one.token)
        return {
            "tokens": [one.token for one in tokens],
            "token_logprobs": [*map(_logprob, tokens)],
            # Of tokens that are spelt alike, the likeliest comes last, and so is the one kept.
            "top_logprobs": [{top.token: _logprob(top) for top in (one, *one.top[::-1])} for one in tokens],
            "text_offset": offsets,
        }


def _token(one: TokenLogprob) -> Json:
    whole = "\N{REPLACEMENT CHARACTER}" not in one.token
    return {
        "token": one.token,
        "logprob": _logprob(one),
        "bytes": list(one.token.encode()) if whole else None,
    }


def _logprob(one: TokenLogprob) -> float:
    return max(one.logprob, _LEAST_LOGPROB)


def _usage(answers: Sequence[Completion]) -> Json:
    """Zeros where nothing was counted, since LangChain fails on a null."""
    usages = [one.usage for one in answers if one.usage]
    read, written = sum(one.prompt_tokens for one in usages), sum(one.completion_tokens for one in usages)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def error_document(error: ReticentError) -> Json:
    kind = status_of(error).openai_type
    return {"error": {"message": str(error), "type": kind, "param": None, "code": kind}}
