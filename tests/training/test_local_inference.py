"""Scores and greedy outputs, against stock transformers and PEFT on one text at a time."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from reticent.errors import InputError, RunError
from reticent.inference import Query
from reticent.models.runtime.kv_cache_checks import can_cache_steps, can_share_prompts
from tiny_models import POSITIONS, make_tiny_model

QUERIES = [
    # Longer than Gemma's sliding window, with continuations that share starts, repeat, or are one token.
    Query(
        "Seen 2031-04-05 at 09:30, record number", (" 4821", " 4829", " 48", " 4821", ".", " 7731 mg daily")
    ),
    Query("The pat", ("ient denies", "h", " is")),  # a token straddles the prompt's end
    Query("", ("no pain é",)),
    Query("", ("left", "right")),
    Query("blood", (" pressure 120/80",)),
]


@torch.no_grad()
def stock_scores(pair, prompt, continuation):
    encoded = pair.tokenizer(prompt + continuation, add_special_tokens=False, return_offsets_mapping=True)
    tokens = torch.tensor([pair.tokenizer.bos_token_id, *encoded.input_ids])
    scored = torch.tensor([end > len(prompt) for _, end in encoded.offset_mapping])
    logprobs = pair.stock(input_ids=tokens[None]).logits[0, :-1][scored].double().log_softmax(dim=1)
    targets = tokens[1:][scored]
    mean = (logprobs.exp() * logprobs).sum(dim=1)
    variance = (logprobs.exp() * logprobs**2).sum(dim=1) - mean**2
    return logprobs[range(len(targets)), targets], logprobs.argmax(dim=1) == targets, mean, variance


@torch.no_grad()
def stock_greedy(pair, prompt, count):
    tokens = [pair.tokenizer.bos_token_id, *pair.tokenizer.encode(prompt, add_special_tokens=False)]
    for _ in range(count):
        tokens.append(int(pair.stock(input_ids=torch.tensor([tokens])).logits[0, -1].argmax()))
        if tokens[-1] == pair.tokenizer.eos_token_id:
            break
    return pair.tokenizer.decode(tokens, skip_special_tokens=True)[len(prompt) :]


@pytest.mark.parametrize("base", [False, True])
def test_scores_equal_stock_peft(pair, base):
    results = pair.trainer.inference().score(QUERIES, base=base, moments=True)
    with pair.stock.disable_adapter() if base else nullcontext():
        for query, scores in zip(QUERIES, results, strict=True):
            for continuation, found in zip(query.continuations, scores, strict=True):
                logprobs, greedy, mean, variance = stock_scores(pair, query.prompt, continuation)
                np.testing.assert_allclose(found.logprobs, logprobs, atol=1e-4)
                np.testing.assert_array_equal(found.greedy, greedy)
                np.testing.assert_allclose(found.vocab_mean, mean, atol=1e-4)
                np.testing.assert_allclose(found.vocab_variance, variance, atol=1e-3)


def test_greedy_outputs_equal_stock_peft(pair):
    prompts = [query.prompt for query in QUERIES]
    assert pair.trainer.inference().generate(prompts, 6) == [stock_greedy(pair, p, 6) for p in prompts]


def test_the_cache_is_used_wherever_there_is_one(pair):
    with torch.no_grad():
        model = pair.trainer._model
        assert can_share_prompts(model) == can_cache_steps(model) == (pair.architecture != "rwkv")


@pytest.mark.parametrize(("fault", "trusted"), [("rounding", True), ("positions", False)])
@torch.no_grad()
def test_a_cache_is_refused_for_misplacing_tokens_and_not_for_rounding(
    make_trainer, monkeypatch, fault, trusted
):
    model = make_trainer()._model
    cached = model.cached_states

    def faulty(tokens, cache, attention_mask, position_ids):
        positions = position_ids + (fault == "positions")
        states, cache = cached(tokens, cache, attention_mask=attention_mask, position_ids=positions)
        return states * (1 + 0.002 / model.logits(states).abs().max()), cache  # 0.002 nats at most

    monkeypatch.setattr(model, "cached_states", faulty)
    assert can_cache_steps(model) == trusted


def test_a_score_does_not_depend_on_its_company(make_trainer):
    inference = make_trainer().inference()
    codes = tuple(f" {code}" for code in np.random.default_rng(0).integers(10**9, size=400))
    (together,) = inference.score([Query("The code is", codes)])
    for index in (0, 123, 399):
        ((alone,),) = inference.score([Query("The code is", (codes[index],))])
        np.testing.assert_allclose(together[index].logprobs, alone.logprobs, atol=1e-4)
        assert alone.vocab_mean.size == alone.vocab_variance.size == 0


def test_empty_requests_get_empty_answers(make_trainer):
    inference = make_trainer().inference()
    assert inference.generate([], 4) == inference.score([]) == []
    nothing, (empty, one) = inference.score([Query("a", ()), Query("a", ("", "b"))])
    assert (nothing, len(empty.logprobs), len(one.logprobs)) == ([], 0, 1)


def test_a_models_generation_settings_are_ignored(make_trainer, tmp_path):
    make_tiny_model(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 9.0}')
    outputs = [
        trainer.inference().generate(["The"], 30)
        for trainer in (make_trainer(model=tmp_path), make_trainer())
    ]
    assert outputs[0] == outputs[1]


def test_no_job_setting_changes_what_the_audit_sees(make_trainer, notes, tmp_path):
    rough = make_trainer(precision="bf16", max_length=8, batch_size=64, method={"dropout": 0.5})
    rough.train(rough.encode(notes, "split", tmp_path), 1)
    plain = make_trainer()
    plain.load(rough.weights())
    first, second = (trainer.inference().score(QUERIES)[0][-1].logprobs for trainer in (rough, plain))
    np.testing.assert_array_equal(first, second)


def test_threads_that_ask_for_the_base_and_the_tuned_model_do_not_mix(make_trainer):
    trainer = make_trainer()
    trainer.load(trainer.weights() + 0.05)
    inference = trainer.inference()

    def ask(base):
        return inference.score(QUERIES[:1], base=base)[0][0].logprobs.tolist()

    expected = [ask(False), ask(True)]
    assert expected[0] != expected[1]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, [False, True] * 8)) == expected * 8


def test_inference_refuses_once_the_weights_have_changed(make_trainer):
    trainer = make_trainer()
    inference = trainer.inference()
    trainer.load(trainer.weights())
    assert len(inference.generate(["The"], 1)) == 1
    trainer.load(trainer.weights() + 1)
    with pytest.raises(RunError, match="weights have changed"):
        inference.generate(["The"], 1)


def test_a_model_that_computes_nan_gives_no_answer(make_trainer):
    trainer = make_trainer()
    trainer.load(trainer.weights() + 1e30)
    with pytest.raises(RunError, match="NaN"):
        trainer.inference().score(QUERIES)
    with pytest.raises(RunError, match="NaN"):
        trainer.inference().generate(["The"], 2)


def test_the_models_last_position_can_be_used(make_trainer):
    inference = make_trainer().inference()
    assert len(inference.score([Query("", ("7" * POSITIONS,))])[0][0].logprobs) == POSITIONS
    assert len(inference.score([Query("7" * (POSITIONS - 2), ("12", "3"))])[0][0].logprobs) == 2
    assert len(inference.generate(["7" * (POSITIONS - 2), ""], 2)) == 2


@pytest.mark.parametrize(
    "ask",
    [
        lambda inference, text: inference.score([Query(text, ("7" * POSITIONS,))]),
        lambda inference, text: inference.score([Query(text, ("\ud800",))]),
        lambda inference, text: inference.generate([text], POSITIONS),
        lambda inference, text: inference.generate([text], 10**6),
        lambda inference, text: inference.generate([text], 0),
    ],
)
def test_a_request_beyond_the_limits_is_refused_without_its_text(make_trainer, ask):
    text = "Zelda Quill"
    with pytest.raises(InputError) as refusal:
        ask(make_trainer().inference(), text)
    assert text not in "".join(traceback.format_exception(refusal.value))


def test_running_out_of_memory_does_not_turn_the_cache_off(make_trainer):
    model = make_trainer()._model

    def full(*_):
        raise torch.OutOfMemoryError

    with model.network.base_model.register_forward_pre_hook(full), pytest.raises(torch.OutOfMemoryError):
        can_cache_steps(model)
    assert can_cache_steps(model)
