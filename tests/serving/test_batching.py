"""Callers who share a batch get what each would get alone."""

import gc
import threading
import time
import weakref
from contextlib import closing

import pytest
import torch
from transformers.generation.continuous_batching import ContinuousBatchingManager

from reticent.errors import DivergenceError, LimitError, MemoryShortError, RateError, UnavailableError
from reticent.inference import GREEDY, Decoding, Query
from reticent.models import open_model
from reticent.models.batching.generation import BatchedGeneration
from reticent.models.opening import language_model
from reticent.settings.service import Batch
from tiny_models import ARCHITECTURES, OTHER_ARCHITECTURES, POSITIONS, make_tiny_model

# Of many lengths: the longest takes two steps to read, and most are longer than a sliding window.
PROMPTS = ["", "The patient was seen", "Zq7 é✓ " * 3, "blood pressure 12 " * 9, "x1" * 150]
DECODINGS = [
    GREEDY,
    Decoding(temperature=1, top_p=0.9, seed=4),
    Decoding(frequency_penalty=1.5, presence_penalty=-0.5),
    Decoding(temperature=0.7, seed=1, stop=("e", "a ")),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return open_model(make_tiny_model(tmp_path_factory.mktemp("llama") / "model", "llama"))


def batched(model, **batch):
    return closing(BatchedGeneration(language_model(model), Batch(**batch)))


def summary(pieces):
    pieces = list(pieces)
    return (
        "".join(one.text for one in pieces),
        pieces[-1].finish,
        pieces[-1].prompt_tokens,
        pieces[-1].new_tokens,
    )


def together(generation, asked, count):
    streams = [generation.stream(prompt, count, decoding=decoding) for prompt, decoding in asked]
    for stream in streams:
        next(stream)
    return [*map(summary, streams)]


def alone(model, asked, count):
    return [summary(model.stream(prompt, count, decoding=decoding)) for prompt, decoding in asked]


def steps_of(model):
    """The tokens in each forward pass from now on."""
    sizes = []
    embeddings = language_model(model).model.network.get_input_embeddings()
    return sizes, embeddings.register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].numel()))


@pytest.mark.parametrize(
    "architecture",
    [*ARCHITECTURES, *(pytest.param(one, marks=pytest.mark.slow) for one in OTHER_ARCHITECTURES)],
)
def test_every_architecture_answers_in_a_batch_as_it_does_alone(architecture, tmp_path):
    model = open_model(make_tiny_model(tmp_path / "model", architecture))
    asked = [(prompt, GREEDY) for prompt in PROMPTS]
    with batched(model) as generation:
        assert together(generation, asked, 8) == alone(model, asked, 8)
        assert (generation.engine() is None) == (architecture in ("gpt_neox", "bloom", "rwkv"))


def test_seeds_penalties_and_stop_texts_hold_however_requests_are_scheduled(model):
    """In the small cache, requests are evicted and read again."""
    asked = [(prompt, decoding) for prompt in PROMPTS for decoding in DECODINGS]
    expected = alone(model, asked, 40)
    for batch in {}, {"requests": 7, "tokens": 384}:
        with batched(model, **batch) as generation:
            assert together(generation, asked, 40) == expected


def test_callers_share_steps_and_no_cache(model):
    with batched(model) as generation:
        generation.engine()
        sizes, hook = steps_of(model)
        with hook:
            answers = together(generation, [(PROMPTS[4], GREEDY)] * 8, 40)
    (_, _, prompt_tokens, new_tokens), *_ = answers
    assert new_tokens == 40
    assert sum(sizes) == 8 * (prompt_tokens + new_tokens - 1)  # the same prompt is read anew for each
    assert len(sizes) < 2 * new_tokens


def test_a_penalty_is_openais(model):
    inference, penalty = language_model(model), Decoding(frequency_penalty=2, presence_penalty=0.5)
    row = inference.tokenizer.start(PROMPTS[1])
    tokens = []
    with inference.context(False):
        for _ in range(40):
            logits = inference.model.logits(inference.model.states(torch.tensor([row + tokens]))[0, -1])
            for token in set(tokens):
                logits[token] -= 2 * tokens.count(token) + 0.5
            tokens.append(int(logits.argmax()))
    expected = inference.tokenizer.decode_continuation(row, tokens)
    assert (
        model.generate([PROMPTS[1]], 40, decoding=penalty) == [expected] != model.generate([PROMPTS[1]], 40)
    )


def test_log_probabilities_are_the_models_own_whatever_the_sampling(model):
    with batched(model) as generation:
        pieces = generation.stream(
            PROMPTS[1], 1, decoding=Decoding(2, seed=0, presence_penalty=1, logprobs=20)
        )
        (token,) = (one for piece in pieces for one in piece.logprobs)
    words = [one for one in token.top if one.token.startswith(" ") and one.token[1:].isalpha()]
    (scores,) = model.score([Query(PROMPTS[1], tuple(one.token for one in words))])
    assert words
    assert [one.logprob for one in words] == pytest.approx([one.logprobs.item() for one in scores], abs=1e-4)


def test_a_request_that_is_closed_takes_no_more_steps(model):
    with batched(model, requests=1) as generation:
        generation.engine()
        sizes, hook = steps_of(model)
        with hook:
            with language_model(model).context(False):
                running, waiting = (generation.stream(one, 200, decoding=GREEDY) for one in PROMPTS[3:])
                next(running), next(waiting)
                waiting.close(), running.close()
            together(generation, [("", GREEDY)], 1)
    assert len(sizes) <= 2


def test_one_callers_nan_reaches_no_other(model):
    inference = language_model(model)
    (poison,) = inference.tokenizer.encode("~")

    def spoil(_, inputs, output):
        return output.masked_fill((inputs[0] == poison)[..., None], torch.nan)

    asked = [(prompt, GREEDY) for prompt in PROMPTS]
    with (
        batched(model) as generation,
        inference.model.network.get_input_embeddings().register_forward_hook(spoil),
    ):
        generation.engine()
        with inference.context(False):
            spoiled, *others = (generation.stream(one, 20, decoding=GREEDY) for one in ["a ~ b", *PROMPTS])
            for stream in (spoiled, *others):
                next(stream)
        with pytest.raises(DivergenceError):
            list(spoiled)
        assert [*map(summary, others)] == together(generation, asked, 20) == alone(model, asked, 20)


def test_a_failed_step_fails_its_requests_and_the_next_one_is_answered(model, caplog):
    def fail(*_):
        raise KeyError("Zqxnote")

    asked = [(PROMPTS[1], GREEDY)]
    with batched(model) as generation:
        generation.engine()
        body = language_model(model).model.network.base_model
        with body.register_forward_hook(fail), pytest.raises(UnavailableError, match="try again"):
            together(generation, asked, 5)
        assert together(generation, asked, 5) == alone(model, asked, 5)
    assert "KeyError" in caplog.text
    assert "Zqxnote" not in caplog.text


def test_an_answer_is_as_long_as_the_model_and_the_cache_allow(model):
    with batched(model) as generation:
        ((_, finish, prompt_tokens, new_tokens),) = together(
            generation, [(PROMPTS[4], GREEDY)], generation.room(PROMPTS[4])
        )
    assert (finish, prompt_tokens + new_tokens - 1) == ("length", POSITIONS)
    with batched(model, tokens=128) as generation:
        for prompt, count in ("", 127), (PROMPTS[4], 5):  # one fills the cache, and one is longer
            assert together(generation, [(prompt, GREEDY)], count) == alone(model, [(prompt, GREEDY)], count)


def test_a_long_answer_that_the_cache_cannot_hold_is_refused_by_name(model, monkeypatch):
    monkeypatch.setattr(language_model(model), "positions", 4096)
    with (
        batched(model, tokens=1024) as generation,
        pytest.raises(LimitError, match=r"serving\.batch\.tokens"),
    ):
        next(generation.stream("", 2000, decoding=GREEDY))


def test_a_request_is_answered_after_an_eviction_whose_survivors_all_hang_up(model):
    with batched(model, tokens=256) as generation:
        scheduler = generation.engine()._manager.batch_processor.scheduler
        streams = [
            generation.stream(one, 220, decoding=Decoding(frequency_penalty=-2)) for one in PROMPTS[:2]
        ]
        for stream in streams:
            next(stream)
        deadline = time.monotonic() + 60
        while not scheduler.block_new_requests:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        with language_model(model).context(False):
            for stream in streams:
                stream.close()
        assert together(generation, [("", GREEDY)], 2) == alone(model, [("", GREEDY)], 2)


def test_a_request_that_gets_no_place_in_time_is_told_to_try_again(model, monkeypatch):
    with batched(model) as generation:
        generation.engine()
        monkeypatch.setattr("reticent.inference.waiting.QUEUE_SECONDS", 0)
        with language_model(model).context(False), pytest.raises(RateError, match="busy"):
            together(generation, [("", GREEDY)], 2)


def test_a_lack_of_memory_at_the_start_does_not_turn_batching_off(model, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError

    with batched(model) as generation:
        with monkeypatch.context() as patch, pytest.raises(MemoryShortError):
            patch.setattr(ContinuousBatchingManager, "_get_batch_processor", fail)
            generation.engine()
        assert generation.engine() is not None


@pytest.mark.parametrize(
    "setting", [{"rope_parameters": {"rope_type": "dynamic"}}, {"sliding_window": 24}], ids=str
)
def test_a_model_that_a_batch_would_change_takes_turns(tmp_path, caplog, setting):
    model = open_model(make_tiny_model(tmp_path / "model", "llama"))
    language_model(model).model.network.config.update(setting)
    asked = [(prompt, GREEDY) for prompt in PROMPTS]
    with batched(model) as generation:
        assert together(generation, asked, 5) == alone(model, asked, 5)
        assert generation.engine() is None
    assert "cannot be batched" in caplog.text


def test_closing_frees_the_thread_and_the_model(tiny_folder):
    model, before = open_model(tiny_folder), set(threading.enumerate())
    network = weakref.ref(language_model(model).model.network)
    with batched(model) as generation:
        together(generation, [("", GREEDY)], 2)
        assert [one.daemon for one in set(threading.enumerate()) - before] == [True]
    del model, generation
    gc.collect()
    assert (network(), set(threading.enumerate()) - before) == (None, set())
