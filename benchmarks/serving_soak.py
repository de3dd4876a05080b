"""Many callers against `reticent model serve` for some minutes, a tenth of whom hang up or never read.

    OMP_NUM_THREADS=1 python -m benchmarks.serving_soak

Every other request must get its whole answer, or a 429 that says when to try again. The exit code says so.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx

from reticent_cli.benchmarks.servers import NAME, Server, reticent_server, write_run
from reticent_cli.benchmarks.serving import made_up_prompts
from reticent_cli.benchmarks.timing import in_subprocess

TOKENS = 16
LONG_TOKENS = 256  # for those who hang up or never read
SAMPLE_SECONDS = 10


class Soak:
    """The callers, and what became of their requests."""

    def __init__(self, server: Server, client: httpx.AsyncClient, seconds: float) -> None:
        self._server, self._client, self._end = server, client, time.monotonic() + seconds
        self.outcomes: Counter[str] = Counter()
        self.memory_mib: list[int] = []

    async def caller(self, number: int, prompt: str) -> None:
        headers, chance = self._server.new_caller(), random.Random(number)
        manner = {0: "hangs up", 10: "never reads"}.get(number % 20, "reads")
        await asyncio.sleep(chance.random())
        while time.monotonic() < self._end:
            body = {
                "model": NAME,
                "prompt": prompt,
                "max_tokens": TOKENS if manner == "reads" else LONG_TOKENS,
            }
            body["stream"] = manner == "never reads" or chance.random() < 0.5
            try:
                async with asyncio.timeout(chance.uniform(0.1, 5) if manner == "hangs up" else 600):
                    outcome = await self._ask(body, headers, manner)
            except TimeoutError:
                outcome = "hung up" if manner == "hangs up" else "fault: no answer"
            except httpx.HTTPError as error:
                outcome = f"fault: {type(error).__name__}"
            self.outcomes[outcome] += 1

    async def _ask(self, body: dict[str, object], headers: dict[str, str], manner: str) -> str:
        async with self._client.stream("POST", "completions", json=body, headers=headers) as response:
            if response.status_code == 200 and manner == "never reads":
                await asyncio.sleep(self._end - time.monotonic())
                return "never read"
            data = await response.aread()
        if response.status_code == 429 and json.loads(data)["error"]["message"]:
            await asyncio.sleep(int(response.headers["retry-after"]))
            return "429"
        whole = data.endswith(b"[DONE]\n\n") if body["stream"] else b'"finish_reason":"' in data
        return (
            "answered" if response.status_code == 200 and whole else f"fault: status {response.status_code}"
        )

    async def watch_memory(self) -> None:
        while True:
            self.memory_mib.append(self._server.processes[0].memory_info().rss >> 20)
            await asyncio.sleep(SAMPLE_SECONDS)


async def soak(server: Server, callers: int, seconds: float) -> Soak:
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(
        base_url=server.url, verify=server.tls(), timeout=None, limits=limits, trust_env=False
    ) as client:
        warm_up = {"model": NAME, "prompt": "Warm up", "max_tokens": 1}
        (await client.post("completions", json=warm_up, headers=server.new_caller())).raise_for_status()
        run = Soak(server, client, seconds)
        watcher = asyncio.create_task(run.watch_memory())
        await asyncio.gather(*(run.caller(*one) for one in enumerate(made_up_prompts(callers))))
        watcher.cancel()
        with suppress(asyncio.CancelledError):
            await watcher
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--callers", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        in_subprocess(write_run, arguments.model, Path(scratch))
        with reticent_server(Path(scratch), {}) as server:
            run = asyncio.run(soak(server, arguments.callers, arguments.seconds))
    print(json.dumps({"outcomes": run.outcomes, "memory_mib": run.memory_mib}))
    sys.exit(any(outcome.startswith("fault") for outcome in run.outcomes))


if __name__ == "__main__":
    main()
