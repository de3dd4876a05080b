"""`Inference` over someone else's OpenAI-compatible endpoint, as far as its API goes.

No error quotes a reply, which could hold the record that was sent.
"""

import re
import ssl
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import httpx
import numpy as np
from pydantic import BaseModel, Field, JsonValue, ValidationError

from reticent.errors import InputError, ProtocolError, UnavailableError
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import NO_VALUES, Query, Scores, UnfinishedReply, is_answer
from reticent.settings.service import is_loopback

_TRIAL = "The quick brown fox jumps over the lazy dog."  # what the API offers is found out with no record
_CONTINUE = "Continue this text word for word, and write nothing else:\n\n"
_REASONING_TOKENS = 2048  # beyond those of the answer, for a model that ran out while it was reasoning
_THINKING = re.compile(r"<(think|thinking|thought|reasoning)>.*?(</\1>|\Z)|\A.*</think>", re.DOTALL)
_NO_TEXT = ("role", "type", "id")
_TRIES = 8
_LONGEST_WAIT = 60.0
_TIMEOUT = httpx.Timeout(600, connect=10)

Reply = TypeVar("Reply", bound=BaseModel)


class _Refused(InputError):
    """The endpoint does not offer what was asked."""


class _Logprobs(BaseModel):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] | None = None


class _Choice(BaseModel):
    text: str | None = None
    message: dict[str, JsonValue] | None = None  # servers give reasoning under several keys, and in parts
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None

    @property
    def has_reasoning(self) -> bool:
        keys = (key for key, value in (self.message or {}).items() if value)
        thinks = any(map(_THINKING.search, _texts([self.text, self.message])))
        return thinks or any("reason" in key or "think" in key for key in keys)

    def full_text(self, prompt: str) -> str:
        """The answer, and then all else that the model wrote. `UnfinishedReply` if that is all there is."""
        message = self.message or {}
        content = message.get("content")
        if isinstance(content, list):
            content = [part for part in content if not isinstance(part, dict) or part.get("type") == "text"]
        answer = _THINKING.sub("", "".join(_texts(content)) or self.text or "")
        answer = answer.removeprefix(prompt) if self.message else answer
        rest = [
            text
            for text in _texts([self.text, message])
            if text.strip() and text not in (answer, prompt + answer)
        ]
        if (rest and not answer.strip()) or self.finish_reason == "content_filter":
            return UnfinishedReply("\n".join([answer, *rest]))
        return "\n".join([answer, *rest])


class _Usage(BaseModel):
    completion_tokens: int = 1


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Model(BaseModel):
    id: str


class _Models(BaseModel):
    data: list[_Model]


def is_endpoint(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


class Endpoint:
    """The `Inference` of one model behind an OpenAI-compatible API, reached by HTTPS or on loopback."""

    def __init__(
        self, url: str, model: str | None = None, key: str | None = None, ca: Path | None = None
    ) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError("the endpoint's address is not a URL") from None
        local = address.host == "localhost" or is_loopback(address.host)
        if address.scheme != "https" and not local:
            raise InputError(f"{address.host}: records are not sent in the clear; use https://")
        if key and not (key.isascii() and key.isprintable()):
            raise InputError("the API key holds characters that no key has; copy it again")
        try:
            verify = ssl.create_default_context(cafile=ca)
        except (OSError, ValueError):
            raise InputError(f"{ca}: it is not a file of certificates in PEM") from None
        self.name = str(address.copy_with(username=None, password=None, query=None))
        self._client = httpx.Client(
            base_url=address.copy_with(path="/v1") if address.path == "/" else address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            verify=verify,
            timeout=_TIMEOUT,
            trust_env=not local,  # a proxy would read what goes to this machine in the clear
        )
        self._reasons = False
        self._had_room = False
        self.model = model or self._only_model()

    @cached_property
    def has_scores(self) -> bool:
        """Whether it gives the log-probabilities of a prompt's own tokens."""
        try:
            return len(self._score(_TRIAL).logprobs) >= len(_TRIAL.split()) - 1
        except (_Refused, ProtocolError):
            return False

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        if base or decoding != GREEDY:
            raise InputError("an endpoint is asked for greedy text from its one model, and nothing else")
        return [self._continue(prompt, max_new_tokens) for prompt in prompts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        if base:
            raise InputError("an endpoint is asked to score texts with its one model, and nothing else")
        return [self._score_after(query) for query in queries]

    def _score_after(self, query: Query) -> list[Scores]:
        """The API scores whole texts, so the prompt's own tokens are counted and cut off."""
        known = len(self._score(query.prompt).logprobs) if query.prompt else 0
        answers = []
        for text in query.continuations:
            whole = self._score(query.prompt + text)
            first = max(min(known, len(whole.logprobs) - 1), 0)  # a token may span the two
            answers.append(Scores(whole.logprobs[first:], whole.greedy[first:], NO_VALUES, NO_VALUES))
        return answers

    def _continue(self, prompt: str, count: int) -> str:
        """Once a model is seen to reason, it always gets room for that."""
        ask = self._complete if self._completes else self._chat
        choice = ask(prompt, count + self._reasons * _REASONING_TOKENS).choices[0]
        if choice.finish_reason == "length" and not (self._completes or self._reasons or self._had_room):
            # A chat template may open the reasoning in the prompt, so that only its end shows.
            choice = ask(prompt, count + _REASONING_TOKENS).choices[0]
            self._had_room, self._reasons = True, choice.has_reasoning
        text = choice.full_text(prompt)
        answered = is_answer(text)
        cut_short = choice.finish_reason == "length" and (not answered or choice.has_reasoning)
        if self._reasons or not (cut_short or (not answered and choice.has_reasoning)):
            return text
        self._reasons = True
        return self._continue(prompt, count)

    @cached_property
    def _completes(self) -> bool:
        try:
            self._complete(_TRIAL, 1)
        except _Refused:
            return False
        return True

    def _score(self, text: str) -> Scores:
        reply = self._complete(text, 1, echo=True, logprobs=1)
        given = reply.choices[0].logprobs
        if given is None or len(given.top_logprobs or ()) != len(given.token_logprobs):
            raise ProtocolError(f"{self.name}: it gave no log-probabilities")
        # The first token has nothing to be predicted from, and the last is the endpoint's own.
        own = slice(1, len(given.token_logprobs) - (reply.usage or _Usage()).completion_tokens)
        logprobs = np.array(given.token_logprobs[own], np.float32)  # a null becomes NaN, which never passes
        best = [max((top or {}).values(), default=-np.inf) for top in (given.top_logprobs or [])[own]]
        return Scores(logprobs, logprobs >= np.array(best, np.float32), NO_VALUES, NO_VALUES)

    def _complete(self, prompt: str, count: int, **more: Any) -> _Completion:
        body = {"model": self.model, "prompt": prompt, "max_tokens": count, "temperature": 0, **more}
        return self._call("completions", _Completion, body)

    def _chat(self, prompt: str, count: int) -> _Completion:
        messages = [{"role": "user", "content": _CONTINUE + prompt}]
        body = {"model": self.model, "messages": messages, "max_tokens": count, "temperature": 0}
        return self._call("chat/completions", _Completion, body)

    def _only_model(self) -> str:
        names = [model.id for model in self._call("models", _Models).data]
        if len(names) != 1:
            raise InputError(f"{self.name}: it offers {len(names)} models; name one with --endpoint-model")
        return names[0]

    def _call(self, path: str, form: type[Reply], body: dict[str, Any] | None = None) -> Reply:
        for attempt in range(1, _TRIES + 1):
            try:
                reply = self._client.request("POST" if body else "GET", path, json=body)
            except httpx.HTTPError as error:
                raise UnavailableError(
                    f"{self.name}: it is out of reach ({type(error).__name__}); check the address, and --ca"
                ) from None
            if reply.status_code not in (429, 502, 503, 504) or attempt == _TRIES:
                break
            wait = reply.headers.get("Retry-After", "")
            time.sleep(min(float(wait) if wait.isdecimal() else 2**attempt / 4, _LONGEST_WAIT))
        status = reply.status_code
        if status in (401, 403):
            raise InputError(f"{self.name}: it refuses the caller (HTTP {status}); set RETICENT_API_KEY")
        if status in (400, 404, 405, 422, 501):
            raise _Refused(f"{self.name}: it refuses {path} (HTTP {status}); check the address and the model")
        if status != 200:
            raise UnavailableError(f"{self.name}: it answered {path} with HTTP {status}")
        try:
            return form.model_validate_json(reply.content)
        except ValidationError:
            raise ProtocolError(f"{self.name}: its answer to {path} is not in OpenAI's form") from None


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([inner for key, inner in value.items() if key not in _NO_TEXT])
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
