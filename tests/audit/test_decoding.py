"""Beam search, sampling, stop texts and streaming, against transformers and against each other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reticent.errors import InputError
from reticent.inference import Decoding, stream
from reticent.inference.decoding import before_stop, settled
from reticent.models import open_model
from reticent.models.runtime.sampling import Sampler
from tiny_models import make_tiny_model

PROMPTS = ["The patient", "Blood pressure was normal in the left", "7"]
WARM = Decoding(temperature=1, seed=3)


@pytest.fixture(scope="module")
def model(tiny_folder):
    return open_model(str(tiny_folder))


@pytest.mark.parametrize("architecture", ["llama", "rwkv"])  # with a cache to reorder, and without
def test_beam_search_finds_what_transformers_finds(tmp_path, architecture):
    folder = make_tiny_model(tmp_path, architecture)
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def expected(prompt):
        row = [tokenizer.bos_token_id, *tokenizer(prompt, add_special_tokens=False)["input_ids"]]
        options = {"num_beams": 4, "length_penalty": 0, "max_new_tokens": 5, "use_cache": False}
        output = stock.generate(torch.tensor([row]), attention_mask=torch.ones(1, len(row)), **options)
        return tokenizer.decode(output[0, len(row) :], skip_special_tokens=True)

    found = open_model(str(folder)).generate(PROMPTS, 5, decoding=Decoding(beams=4))
    assert found == [expected(prompt) for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.2, 0.5, 0, 0.3]),
        (1, 0.7, [0, 5 / 8, 0, 3 / 8]),
        (0.5, 1, [4 / 38, 25 / 38, 0, 9 / 38]),
        (1, 0, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_tempered_nucleus(temperature, top_p, expected):
    sampler = Sampler([[row] for row in range(100)], Decoding(temperature, top_p, seed=0))
    logits = torch.tensor([0.2, 0.5, 0, 0.3]).log().repeat(100, 1)
    shares = np.bincount(torch.cat([sampler.choose(logits) for _ in range(40)]), minlength=4) / 4000
    assert shares == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(4000))
    assert all(share == 0 for share, chance in zip(shares, expected, strict=True) if chance == 0)


def test_a_seed_fixes_a_sample_whatever_else_is_in_the_batch(model):
    together = model.generate(PROMPTS, 12, decoding=WARM)
    assert together == [model.generate([prompt], 12, decoding=WARM)[0] for prompt in PROMPTS]
    assert together != model.generate(PROMPTS, 12, decoding=Decoding(temperature=1, seed=4))


def test_a_stream_gives_the_same_text_on_any_threads_and_holds_back_a_stop_text(model):
    (text,) = model.generate(PROMPTS[:1], 30, decoding=WARM)
    pieces = stream(model, PROMPTS[0], 30, WARM)
    taken = [next(pieces)]
    assert model.generate(PROMPTS[:1], 30, decoding=WARM) == [text]  # a paused stream holds no lock
    with ThreadPoolExecutor(1) as pool:
        taken += pool.submit(list, pieces).result()
    assert "".join(piece.text for piece in taken) == text
    assert [piece.finish for piece in taken] == [None] * (len(taken) - 1) + ["length"]
    assert taken[-1].new_tokens == 30

    stop = next(text[at : at + 3] for at in range(8, len(text)) if text[at : at + 3].isascii())
    stopping = Decoding(temperature=1, seed=3, stop=(stop,))
    *parts, last = stream(model, PROMPTS[0], 30, stopping)
    assert "".join(part.text for part in (*parts, last)) == text.partition(stop)[0]
    assert (last.finish, last.new_tokens < 30) == ("stop", True)
    assert model.generate(PROMPTS[:1], 30, decoding=stopping) == [text.partition(stop)[0]]


def test_half_a_character_or_half_a_stop_text_is_not_settled():
    assert settled("caf\N{REPLACEMENT CHARACTER}", ()) == "caf"
    assert settled("one\nEN", ("\nEND",)) == "one"
    assert before_stop("abcdef", ("bcde", "cd")) == "ab"


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": float("nan")},
        {"top_p": 2},
        {"beams": 0},
        {"beams": 2, "temperature": 1},
        {"stop": ("",)},
    ],
)
def test_a_decoding_that_means_nothing_is_refused(options):
    with pytest.raises(InputError):
        Decoding(**options)
