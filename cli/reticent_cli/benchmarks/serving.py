"""Tokens a second and the time to the first token, through the OpenAI-compatible endpoint."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx
import torch
from faker import Faker

from reticent.errors import RunError
from reticent.release.evidence import model_digest
from reticent.simulation.ports import free_addresses
from reticent_cli.benchmarks.servers import NAME, Server, reticent_server, write_run
from reticent_cli.benchmarks.timing import in_subprocess

_PROMPT = "{{name}} lives in {{city}}, and works for {{company}} as a {{job}}. That job means, above all,"
_PROMPT_ROOM = 192  # tokens; a tiny model spells a word in several


@dataclass(frozen=True)
class Figures:
    """One server with so many callers. The CPU time is the server's, and covers reading the prompts."""

    server: str
    callers: int
    tokens_per_second: float
    tokens_per_cpu_second: float
    first_token_seconds: float  # the median
    requests: int
    compared: int  # answers whose prompt the first row was asked too
    same_answers: int  # of those, the ones with its text


@dataclass(frozen=True)
class _Answer:
    text: str
    tokens: int
    first_token_seconds: float


def measure_serving(
    model: str,
    callers: Sequence[int],
    requests: int,
    tokens: int,
    llama: str | None,
    say: Callable[[str], None],
) -> list[Figures]:
    """`llama` is llama.cpp's server program. A row has `requests` requests, or one for each caller."""
    prompts, rows, first = made_up_prompts(max(requests, *callers)), [], list[_Answer]()
    with tempfile.TemporaryDirectory(prefix="reticent-bench-") as scratch:
        in_subprocess(write_run, model, Path(scratch))
        for name, server in _servers(model, Path(scratch), max(callers), tokens, llama):
            _ask_all(server, ["Warm up"], 1, 4)
            for count in callers:
                say(f"{name}: {count} at once")
                began, cpu = time.perf_counter(), server.cpu_seconds()
                answers = _ask_all(server, prompts[: max(requests, count)], count, tokens)
                seconds, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu
                made, first = sum(one.tokens for one in answers), first or answers
                same = [one.text == other.text for one, other in zip(answers, first, strict=False)]
                wait = statistics.median(one.first_token_seconds for one in answers)
                rates = made / seconds, made / max(cpu, 0.01)  # the clock of CPU time ticks no finer
                rows.append(Figures(name, count, *rates, wait, len(answers), len(same), sum(same)))
    return rows


def made_up_prompts(count: int) -> list[str]:
    faker = Faker()
    faker.seed_instance(0)
    return [faker.parse(_PROMPT) for _ in range(count)]


def _servers(
    model: str, folder: Path, callers: int, tokens: int, llama: str | None
) -> Iterator[tuple[str, Server]]:
    """One at a time, each with as many threads as torch takes."""
    if llama:  # first, since it may refuse the model
        from reticent_cli.benchmarks.llama_cpp import llama_server, write_adapter, write_base

        base = write_base(model, folder / "base.gguf")
        adapter = write_adapter(model, folder / "run/model", folder / "adapter.gguf")
    with reticent_server(folder, {"batch": {"requests": callers}}) as server:
        yield "reticent", server
    if not llama:
        return
    options = ["--threads", torch.get_num_threads(), "--parallel", callers, "--no-cache-prompt"]
    options += [
        "--ctx-size",
        callers * (_PROMPT_ROOM + tokens),
        "--cache-type-k",
        "f32",
        "--cache-type-v",
        "f32",
    ]
    options += ["--flash-attn", "off"]  # on a CPU, it is slower with it
    with llama_server(
        llama, free_addresses(1)[0], base, adapter, model_digest(folder / "run/model"), options
    ) as peer:
        yield "llama.cpp", peer
        with reticent_server(folder, {"server": {"kind": "llama.cpp", "url": peer.url}}) as server:
            yield "reticent before llama.cpp", replace(server, processes=server.processes + peer.processes)


def _ask_all(server: Server, prompts: Sequence[str], callers: int, tokens: int) -> list[_Answer]:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    with (
        httpx.Client(
            base_url=server.url, verify=server.tls(), timeout=3600, limits=limits, trust_env=False
        ) as client,
        ThreadPoolExecutor(callers) as pool,
    ):
        return list(pool.map(partial(_ask, client, tokens), [server.new_caller() for _ in prompts], prompts))


def _ask(client: httpx.Client, tokens: int, headers: dict[str, str], prompt: str) -> _Answer:
    body = {"model": NAME, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "stream": True}
    body["stream_options"] = {"include_usage": True}
    began, waited, data = time.perf_counter(), 0.0, b""
    with client.stream("POST", "completions", json=body, headers=headers) as response:
        for part in response.iter_bytes():
            waited, data = waited or time.perf_counter() - began, data + part
    events = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
    if not events or "usage" not in events[-1]:
        raise RunError(f"a request of the benchmark failed: {data[-200:].decode(errors='replace')}")
    text = "".join(choice["text"] for event in events for choice in event["choices"])
    return _Answer(text, events[-1]["usage"]["completion_tokens"], waited)
