"""vLLM's server, and the folder from which it loads adapters."""

import re
import secrets
import shutil
from collections.abc import Container, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from reticent.inference import Decoding
from reticent.models.peft.lora import PEFT_CONFIG, PEFT_WEIGHTS
from reticent.models.runtime.sampling import Token
from reticent.rpc.quota import MAX_IN_PROGRESS
from reticent.serving.external.client import Capacity, Chunk, Json, ServerClient
from reticent.storage.files import full_disk_errors, write_atomic

_ADAPTER = re.compile("[0-9a-f]{64}")


class VllmClient(ServerClient):
    """Each request sets every sampling option, so that none of the model's own applies."""

    def capacity(self, model: str) -> Capacity:
        cards = self.cards()
        tokens = cards[model].get("max_model_len") or cards[cards[model]["parent"]]["max_model_len"]
        return Capacity(int(tokens), MAX_IN_PROGRESS + 1)  # it batches all that the gate lets in, and a check

    def likeliest(self, model: str, row: Sequence[int], count: int) -> dict[int, float]:
        answer = self._call(
            "POST", "completions", json=_request(model, row, 1, Decoding(logprobs=count))
        ).json()
        return dict(_tokens(answer["choices"][0]["logprobs"], count)[0].top)

    def chunks(
        self, model: str, row: Sequence[int], count: int, decoding: Decoding, end: int | None
    ) -> Generator[Chunk | None, None, None]:
        body = _request(model, row, count, decoding) | {
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            "stop_token_ids": [] if end is None else [end],
        }
        with closing(self._events("completions", body)) as events:
            for event in events:
                if event is None:
                    yield None
                elif event["choices"]:
                    choice, wanted = event["choices"][0], decoding.logprobs
                    ended, cut_short = (choice.get("finish_reason") == one for one in ("stop", "length"))
                    scored = [] if wanted is None else _tokens(choice["logprobs"], wanted)
                    made = event["usage"]["completion_tokens"] - ended
                    yield Chunk(choice["text"], made, tuple(scored[: len(scored) - ended]), ended, cut_short)

    def load(self, adapters: Path, name: str, source: Path) -> None:
        """It gets a copy of the adapter, since the folder of a run also holds the audit's probes."""
        if name in self.cards() and (adapters / name).is_dir():
            return
        with full_disk_errors(adapters):
            (adapters / name).mkdir(parents=True, exist_ok=True)
            for file in (PEFT_CONFIG, PEFT_WEIGHTS):
                write_atomic(adapters / name / file, (source / file).read_bytes(), mode=0o640)
        if name not in self.cards():
            self._call(
                "POST", "load_lora_adapter", json={"lora_name": name, "lora_path": str(adapters / name)}
            )

    def unload_others(self, adapters: Path, kept: Container[str]) -> None:
        """The copies go first, so that they go even while the server is down."""

        def stale(names: Iterable[str]) -> list[str]:
            return [name for name in names if _ADAPTER.fullmatch(name) and name not in kept]

        for name in stale(path.name for path in adapters.glob("*")):
            shutil.rmtree(adapters / name)
        for name in stale(self.cards()):
            self._call("POST", "unload_lora_adapter", json={"lora_name": name})


def _request(model: str, row: Sequence[int], count: int, decoding: Decoding) -> Json:
    return {
        "model": model,
        "prompt": list(row),
        "max_tokens": count,
        "cache_salt": secrets.token_hex(16),  # so that no other caller's cached prompt matches
        "temperature": decoding.temperature,
        "top_p": max(decoding.top_p, 1e-9),  # it refuses 0
        "seed": None if decoding.seed is None else decoding.seed % 2**63,  # it takes -1 for no seed
        "frequency_penalty": decoding.frequency_penalty,
        "presence_penalty": decoding.presence_penalty,
        "repetition_penalty": 1,
        "top_k": -1,
        "min_p": 0,
        "logprobs": decoding.logprobs,
        "return_tokens_as_token_ids": True,
    }


def _tokens(logprobs: Json, top: int) -> list[Token]:
    def number(token: str) -> int:
        return int(token.removeprefix("token_id:"))

    tokens = []
    for token, own, others in zip(
        logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True
    ):
        likeliest = sorted(
            ((number(k), float(v)) for k, v in (others or {}).items()), key=lambda one: -one[1]
        )
        tokens.append(Token(number(token), float(own), tuple(likeliest[:top])))
    return tokens
