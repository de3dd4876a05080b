"""How records become sequences, and which part of a record the audit can count on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers

from reticent.models.tokenizer import Tokenizer
from tiny_models import BEGIN, END

LENGTH = 8
TEXTS = ["1234567", "", "12345678", "123456789", "the patient é " * 9]


@pytest.fixture(scope="module")
def trainer(make_trainer):
    return make_trainer("llama", max_length=LENGTH)


def tokens_of(sequences, record):
    return [
        token
        for index in np.flatnonzero(sequences.record_of == record)
        for token in sequences.row(index).tokens
    ]


def test_splitting_loses_no_token(trainer, tmp_path):
    sequences, tokenizer = trainer.encode(iter(TEXTS), "split", tmp_path), trainer._adapted.base.tokenizer
    assert (sequences.records, sequences.split_records, sequences.truncated_records) == (5, 2, 0)
    assert sequences.lengths.max() == LENGTH
    for record, text in enumerate(TEXTS):
        assert tokenizer.decode_continuation([], tokens_of(sequences, record)) == text
    assert [tokens_of(sequences, record).count(tokenizer.end) for record in range(4)] == [1, 0, 0, 1]
    assert trainer.measure(sequences, base=True)[1] == len(sequences.tokens) == sequences.lengths.sum()


def test_truncating_keeps_one_sequence_and_does_not_pretend_that_the_record_ended(trainer, tmp_path):
    sequences = trainer.encode(TEXTS, "truncate", tmp_path)
    assert (sequences.records, sequences.split_records, sequences.truncated_records) == (5, 0, 2)
    assert sequences.record_of.tolist() == [0, 2, 3, 4]
    assert tokens_of(sequences, 3) == trainer._adapted.base.tokenizer.encode("12345678")


def test_special_token_strings_stay_plain_text(trainer, tmp_path):
    text, tokenizer = f"a{END}b{BEGIN}", trainer._adapted.base.tokenizer
    tokens = tokens_of(trainer.encode([text], "split", tmp_path), 0)
    assert tokenizer.decode_continuation([], tokens) == text
    assert not {tokenizer.begin, tokenizer.end} & set(tokens[:-1])


def test_tokens_are_private_and_leave_no_file(trainer, tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir(mode=0o755)
    first = trainer.encode(["123"], "split", folder)
    trainer.encode(["456"], "split", folder)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert not list(folder.iterdir())
    assert first.row(0).tokens[:3] == trainer._adapted.base.tokenizer.encode("123")
    assert repr(first) == object.__repr__(first)


@settings(deadline=None, max_examples=200)
@given(
    st.lists(st.sampled_from([" patient", " pat", " ", "\n", "7", "é", "🩺", "x"]), max_size=12).map("".join)
)
def test_the_trained_part_is_the_whole_text_only_when_nothing_is_cut(trainer, text):
    part, tokenizer = *trainer.trained_parts(text, "truncate"), trainer._adapted.base.tokenizer
    tokens = tokenizer.encode(text)
    assert (part == text) == (len(tokens) <= LENGTH)
    assert part == tokenizer.decode_continuation([], tokens[:LENGTH]).rstrip("\ufffd")


def test_a_continuation_keeps_its_leading_space_under_sentencepiece():
    backend = Backend(models.WordLevel({"<s>": 0, "▁code": 1, "▁7": 2}, "<s>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = Tokenizer(backend, 0, None)
    assert tokenizer.row("code", " 7") == ([tokenizer.begin, 1, 2], 2)
    assert tokenizer.decode_continuation([1], [2]) == " 7"


def test_the_parts_of_a_split_record_are_its_training_sequences(trainer, tmp_path):
    text = " patient history of pain 7" * 9
    sequences, tokenizer = trainer.encode([text], "split", tmp_path), trainer._adapted.base.tokenizer
    parts = trainer.trained_parts(text, "split")
    assert "".join(parts) == text
    assert [tokenizer.encode(part) for part in parts[:-1]] == [
        sequences.row(i).tokens for i in range(len(parts) - 1)
    ]
