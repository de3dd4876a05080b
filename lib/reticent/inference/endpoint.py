"""`Inference` over someone else's OpenAI-compatible endpoint, as far as its API goes.

No error quotes a reply, which could hold the record that was sent.
"""

import ipaddress
import ssl
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import httpx
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from reticent.errors import InputError, ProtocolError, UnavailableError
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import Query, Scores

_TRIAL = "The quick brown fox jumps over the lazy dog."  # what the API offers is found out with no record
_CONTINUE = "Continue this text word for word, and write nothing else:\n\n"
_TRIES = 8
_LONGEST_WAIT = 60.0
_TIMEOUT = httpx.Timeout(600, connect=10)
_NO_VALUES = np.empty(0, np.float32)

Reply = TypeVar("Reply", bound=BaseModel)


class _Refused(InputError):
    """The endpoint does not offer what was asked."""


class _Logprobs(BaseModel):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] | None = None


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    text: str = ""
    message: _Message = _Message()
    logprobs: _Logprobs | None = None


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
    def __init__(
        self, url: str, model: str | None = None, key: str | None = None, ca: Path | None = None
    ) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError("the endpoint's address is not a URL") from None
        local = _is_loopback(address.host)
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
        if self._completes:
            return [self._complete(prompt, max_new_tokens).choices[0].text for prompt in prompts]
        return [self._chat(_CONTINUE + prompt, max_new_tokens).removeprefix(prompt) for prompt in prompts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        if base or any(query.prompt for query in queries):
            raise InputError("an endpoint is asked to score whole texts with its one model, and nothing else")
        return [[self._score(text) for text in query.continuations] for query in queries]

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
        return Scores(logprobs, logprobs >= np.array(best, np.float32), _NO_VALUES, _NO_VALUES)

    def _complete(self, prompt: str, count: int, **more: Any) -> _Completion:
        body = {"model": self.model, "prompt": prompt, "max_tokens": count, "temperature": 0, **more}
        return self._call("completions", _Completion, body)

    def _chat(self, content: str, count: int) -> str:
        messages = [{"role": "user", "content": content}]
        body = {"model": self.model, "messages": messages, "max_tokens": count, "temperature": 0}
        return self._call("chat/completions", _Completion, body).choices[0].message.content or ""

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


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
