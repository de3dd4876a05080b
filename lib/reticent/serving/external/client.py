"""What a silo asks of an inference server, whichever it is, and the HTTP under it.

A prompt goes as token ids, so that it is read exactly as in training and in the audit. No error quotes the
server's own, which may quote a prompt.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from reticent.errors import RateError, UnavailableError
from reticent.inference import Decoding
from reticent.inference.site_server import connect
from reticent.models.runtime.sampling import Token
from reticent.settings.service import InferenceServer

Json = dict[str, Any]


class LostError(UnavailableError):
    """The server has gone, or no longer has the model. It may come back with other weights."""


@dataclass(frozen=True, repr=False)
class Chunk:
    """The next part of an answer. The token that ends the answer is in none of its fields."""

    text: str
    new_tokens: int  # so far
    scored: tuple[Token, ...] = ()  # if log-probabilities were asked for
    ended: bool = False  # by an end token
    cut_short: bool = False  # by `count`, or by the server's context


@dataclass(frozen=True)
class Capacity:
    """How much a server takes for one model."""

    tokens: int  # in a prompt with its answer
    requests: int  # at once


class ServerClient(ABC):
    """One kind of server. `model` is always a model's name there."""

    def __init__(self, settings: InferenceServer) -> None:
        self._http = connect(settings, "the inference server")

    def cards(self) -> dict[str, Json]:
        """Its models, by name."""
        return {card["id"]: card for card in self._call("GET", "models").json()["data"]}

    @abstractmethod
    def capacity(self, model: str) -> Capacity: ...

    @abstractmethod
    def likeliest(self, model: str, row: Sequence[int], count: int) -> dict[int, float]:
        """The log-probabilities of the `count` likeliest tokens after `row`, by the route that generates."""

    @abstractmethod
    def chunks(
        self, model: str, row: Sequence[int], count: int, decoding: Decoding, end: int | None
    ) -> Generator[Chunk | None, None, None]:
        """None comes first, once the server has the request. Closing it hangs up, which cancels it."""

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        with _reaching():
            return _accepted(self._http.request(method, path, **options))

    def _events(self, path: str, body: Json) -> Generator[Json | None, None, None]:
        """None, and then each server-sent event."""
        with _reaching(), self._http.stream("POST", path, json=body) as response:
            _accepted(response)
            yield None
            pending = b""
            for data in response.iter_bytes():  # `iter_lines` would also split at an answer's U+2028
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        if "error" in (event := json.loads(line.removeprefix(b"data: "))):
                            raise UnavailableError("the inference server failed; its own log says why")
                        yield event


def _accepted(response: httpx.Response) -> httpx.Response:
    if response.status_code == 429:
        raise RateError("the inference server is busy; try again", 1)
    if response.status_code == 404:
        raise LostError("the inference server has no such route or model; check its `url` and `kind`")
    if response.status_code != 200:
        raise UnavailableError(
            f"the inference server gave status {response.status_code}; its own log says why"
        )
    return response


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except httpx.ReadTimeout:
        raise UnavailableError("the inference server gave nothing within its `timeout`; try again") from None
    except httpx.HTTPError as error:
        raise LostError(f"the inference server is out of reach ({type(error).__name__})") from None


@contextmanager
def reading_answers() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnavailableError(
            "the inference server's answer is not in the expected form; check its `url` and `kind`"
        ) from None
