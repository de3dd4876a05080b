"""Erasure does not reach into a tokenizer, so an encoder's or a T5's must keep no word that it has read."""

import ctypes
import random
import shutil
from string import ascii_lowercase

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.reader.raffle import FusionInDecoder

WORDS, LETTERS = 2000, 200
CACHING_MODELS = {
    "bpe": lambda: models.BPE({letter: number for number, letter in enumerate(ascii_lowercase)}, []),
    "unigram": lambda: models.Unigram([(letter, -1.0) for letter in ascii_lowercase], 0),
}


class Mallinfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def bytes_kept(encode):
    """How much the heap grows while `encode` reads new words. `tokenizers` offers no view of its cache."""
    if (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        pytest.skip("measuring the heap needs glibc 2.33")
    mallinfo.restype, rng = Mallinfo, random.Random(0)
    encode("warmup")
    before = mallinfo().in_use
    for _ in range(WORDS):
        encode("".join(rng.choices(ascii_lowercase, k=LETTERS)))
    return mallinfo().in_use - before


@pytest.mark.parametrize("kind", CACHING_MODELS)
@pytest.mark.parametrize("network", ["tiny_encoder", "tiny_t5"])
def test_a_tokenizer_keeps_none_of_the_words_that_it_has_read(network, kind, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(network), tmp_path / "model")
    stock = Tokenizer(CACHING_MODELS[kind]())
    PreTrainedTokenizerFast(tokenizer_object=stock).save_pretrained(folder)
    if network == "tiny_encoder":
        encode = DualEncoder(str(folder)).query.tokens
    else:
        encode = FusionInDecoder(str(folder), None).tokenizer.encode
    assert len(encode("abc")) == 3  # it is the tokenizer that was saved

    assert bytes_kept(encode) < WORDS * LETTERS
    assert bytes_kept(stock.encode) > 10 * WORDS * LETTERS  # so the measure does see a cache
