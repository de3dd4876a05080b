"""A real llama.cpp server behind the gate."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import httpx
import openai
import pytest
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer
from typer.testing import CliRunner

from programs import program
from released_runs import Run, save_tuned
from reticent.errors import InputError, RateError, UnavailableError
from reticent.inference import Decoding, Query
from reticent.models import open_model
from reticent.release.evidence import model_digest
from reticent.release.withdrawal import withdrawals_of
from reticent.serving.external import model as external
from reticent.serving.registry import ModelRegistry
from reticent.settings.service import ModelServing
from reticent.simulation.ports import free_addresses
from reticent_cli.benchmarks.llama_cpp import llama_server, write_adapter, write_base
from reticent_cli.main import app
from tiny_models import make_tiny_model

PROMPT = "The patient was seen"
ASKED = {"model": "job", "prompt": PROMPT, "max_tokens": 16}
CONTEXT = 256
OPTIONS = [
    "--threads",
    1,
    "--parallel",
    2,
    "--ctx-size",
    2 * CONTEXT,
    "-ctk",
    "f32",
    "-ctv",
    "f32",
    "-fa",
    "off",
]


def writing_ascii(folder):
    """llama.cpp fails on an answer that is not UTF-8, as a random model's is."""
    tokenizer, weights = AutoTokenizer.from_pretrained(folder), load_file(folder / "model.safetensors")
    weights["lm_head.weight"][[not tokenizer.decode(n).isascii() for n in range(len(tokenizer))]] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    base = str(writing_ascii(make_tiny_model(folder / "base", "llama")))
    identity = save_tuned(folder / "model", task="text", model=base)
    save_tuned(folder / "other", draw=1, task="text", model=base)
    return SimpleNamespace(
        base=base,
        tuned=(folder / "model", identity),
        alone=open_model(folder / "model"),
        gguf=write_base(base, folder / "base.gguf"),
        adapter=write_adapter(base, folder / "model", folder / "model.gguf"),
        other=write_adapter(base, folder / "other", folder / "other.gguf"),
    )


@contextmanager
def started(files, adapter, address=None, options=(), name=None):
    """Gives the silo's `server` section. By default its model is named after the release."""
    address, name = address or free_addresses(1)[0], name or f"notes-{model_digest(files.tuned[0])[7:19]}"
    with llama_server(
        program("llama-server"), address, files.gguf, adapter, name, [*OPTIONS, *options]
    ) as server:
        yield {"kind": "llama.cpp", "url": server.url}


@pytest.fixture(scope="module")
def server(files):
    """Its own sampling settings are ones that would change every answer."""
    with started(files, files.adapter, options=["--repeat-penalty", 5, "--top-k", 1]) as section:
        yield section


@pytest.fixture
def run(tmp_path, files):
    return Run(tmp_path, *files.tuned)


def test_the_official_client_streams_the_audited_models_answer_until_it_is_withdrawn(run, server, files):
    (expected,) = files.alone.generate([PROMPT], 16)
    with run.served(server=server) as served:
        *chunks, last = served.client.completions.create(
            **ASKED, stream=True, stream_options={"include_usage": True}
        )
        assert "".join(one.choices[0].text for one in chunks) == expected != ""
        assert (len(chunks) > 3, chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == (
            True,
            "length",
            16,
        )
        assert served.grpc.generate([PROMPT] * 3, 16)[2] == expected
        arguments = ["model", "withdraw", str(run.folder), "--reason", "A test"]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert withdrawals_of(run.folder)
        with pytest.raises(openai.NotFoundError):
            served.client.completions.create(**ASKED)


def test_seeds_stop_texts_log_probabilities_and_the_servers_context_hold(run, server, files):
    with run.served(server=server, logprobs=True) as served:

        def ask(**more):
            return served.client.completions.create(**ASKED | more).choices[0]

        samples = [ask(temperature=1, top_p=0.3, seed=seed).text for seed in (-1, -1, 2)]
        assert samples[0] == samples[1] != samples[2]
        whole = ask(logprobs=2)
        stop = whole.text[-1]
        assert (ask(stop=stop).text, ask(stop=stop).finish_reason) == (whole.text.partition(stop)[0], "stop")
        with pytest.raises(openai.BadRequestError, match="frequency_penalty"):
            ask(frequency_penalty=1)
        own = [
            one.logprob
            for piece in files.alone.stream(PROMPT, 16, decoding=Decoding(logprobs=0))
            for one in piece.logprobs
        ]
        assert whole.logprobs.token_logprobs == pytest.approx(own, abs=1e-3)
        chat = served.client.chat.completions.create(
            model="job", messages=[{"role": "user", "content": PROMPT}]
        )
        assert chat.choices[0].finish_reason == "stop" or chat.usage.total_tokens >= CONTEXT - 1
        with pytest.raises(openai.BadRequestError, match=f"{CONTEXT - 1} positions"):
            ask(max_tokens=CONTEXT)
        assert served.grpc.score([Query(PROMPT, (" in",))])[0][0].logprobs.size == 1


@pytest.mark.parametrize(
    ("held", "cause"), [(None, "ignores the adapter"), ("other", "nats from the audited")]
)
def test_a_server_that_holds_the_bare_base_or_another_adapter_is_refused(run, files, held, cause):
    with (
        started(files, held and files.other) as server,
        pytest.raises(UnavailableError, match=cause),
        run.served(server=server),
    ):
        pass


def test_a_server_that_was_started_for_another_release_is_refused_however_near_its_scores(run, files):
    """As when a model is trained again without one person, and the server keeps the withdrawn one."""
    (address,), digits = free_addresses(1), run.candidate.model_digest[7:19]
    first = started(files, files.adapter, address)
    with first as server, run.served(server=server) as served:
        first.__exit__(None, None, None)
        with started(files, files.adapter, address, name="notes-0123456789ab"):
            with pytest.raises(openai.InternalServerError, match="no longer has the model"):
                served.client.completions.create(**ASKED)
            with pytest.raises(UnavailableError, match=digits), run.served(server=server):
                pass


def test_requests_beyond_the_servers_slots_wait_at_the_gate_and_a_check_goes_first(run, server, monkeypatch):
    registry = ModelRegistry(list, None, ModelServing(server=server))
    with registry.generating(registry.check(run.folder)) as model:
        one, two, three = (model.stream(PROMPT, 4, decoding=Decoding()) for _ in range(3))
        assert [next(stream).text for stream in (one, two, three, three)] == [""] * 4
        with ThreadPoolExecutor(1) as pool:
            check = pool.submit(model.require_checked, 0)
            assert [next(three).text for _ in range(2)] == [""] * 2 and not check.done()
            one.close()
            assert "".join(piece.text for piece in three) and check.exception() is None
        next(one := model.stream(PROMPT, 4, decoding=Decoding()))
        monkeypatch.setattr("reticent.inference.waiting.QUEUE_SECONDS", 0)
        with pytest.raises(RateError, match="busy"):
            next(model.stream(PROMPT, 4, decoding=Decoding()))


def test_the_scheduled_check_finds_an_adapter_that_was_switched_off_and_on_again(run, files, caplog):
    def status():
        try:
            return served.client.completions.create(**ASKED) and 200
        except openai.APIStatusError as error:
            assert "nats" not in error.message
            return error.status_code

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with started(files, files.adapter) as server, run.served(server=server | {"check_every": 1}) as served:
        scale = partial(httpx.post, server["url"].replace("/v1", "/lora-adapters"), trust_env=False)
        assert status() == 200
        scale(json=[{"id": 0, "scale": 0}]).raise_for_status()
        until(lambda: "ignores the adapter" in caplog.text)  # with no request
        assert status() == 503
        scale(json=[{"id": 0, "scale": 1}]).raise_for_status()
        until(lambda: status() == 200)


def test_a_server_that_was_seen_down_is_checked_again_before_it_answers(run, files, monkeypatch, caplog):
    monkeypatch.setattr(external, "RETRY_SECONDS", 0)
    (address,) = free_addresses(1)
    first = started(files, files.adapter, address)
    with first as server, run.served(server=server) as served:
        first.__exit__(None, None, None)
        with pytest.raises(openai.InternalServerError, match="out of reach"):
            served.client.completions.create(**ASKED)
        with started(files, None, address), pytest.raises(openai.InternalServerError, match="site's log"):
            served.client.completions.create(**ASKED)
    assert "ignores the adapter" in caplog.text and PROMPT not in caplog.text


def test_only_the_releases_that_the_config_names_go_to_the_server(run, files):
    nowhere = {"kind": "llama.cpp", "url": f"http://{free_addresses(1)[0]}/v1"}
    with run.served(server=nowhere | {"models": ["another"]}) as served:
        assert [served.client.completions.create(**ASKED).choices[0].text] == files.alone.generate(
            [PROMPT], 16
        )
    for label in ("job", run.candidate.model_digest):
        with (
            pytest.raises(UnavailableError, match="out of reach"),
            run.served(server=nowhere | {"models": [label]}),
        ):
            pass


def test_the_server_reads_a_repeated_prompt_anew(run, files):
    def read_so_far():
        metrics = httpx.get(server["url"].replace("/v1", "/metrics"), trust_env=False).text
        return int(metrics.partition("\nllamacpp:prompt_tokens_total ")[2].split()[0])

    with started(files, files.adapter, options=["--metrics"]) as server, run.served(server=server) as served:
        before = read_so_far()
        prompts = [served.client.completions.create(**ASKED).usage.prompt_tokens for _ in range(3)]
        assert read_so_far() - before == sum(prompts)


def test_the_servers_key_is_sent(run, files, monkeypatch):
    with started(files, files.adapter, options=["--api-key", "sesame"]) as server:
        with pytest.raises(UnavailableError, match="401"), run.served(server=server):
            pass
        with (
            pytest.raises(InputError, match="LLAMA_KEY"),
            run.served(server=server | {"api_key_env": "LLAMA_KEY"}),
        ):
            pass
        monkeypatch.setenv("LLAMA_KEY", "sesame")
        with run.served(server=server | {"api_key_env": "LLAMA_KEY"}) as served:
            assert served.client.completions.create(**ASKED).usage.completion_tokens == 16


@pytest.mark.slow
def test_the_benchmark_gives_a_row_for_each_server_and_number_of_callers(files):
    arguments = [
        "--model",
        files.base,
        "--callers",
        "1,3",
        "--tokens",
        "8",
        "--llama-server",
        program("llama-server"),
    ]
    rows = json.loads(
        CliRunner().invoke(app, ["bench", "serve", *arguments, "--json"], catch_exceptions=False).stdout
    )
    assert [row["callers"] for row in rows] == [1, 3] * 3
    assert all(row["tokens_per_second"] > 0 < row["first_token_seconds"] for row in rows)
    assert rows[1]["same_answers"] == rows[1]["compared"] == 8
