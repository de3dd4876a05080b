"""`reticent evaluate` against plain transformers."""

import csv
import json
import math
import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from members import WORDS
from reticent.errors import InputError
from reticent.models import open_model
from reticent.retrieval.answering import Answerer
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.reader.opening import open_reader
from reticent.settings.job import Job
from reticent.site.trainers import open_trainer
from reticent_cli.main import app
from retrieval.parts import document, make_index
from retrieval.tiny_networks import make_network
from tiny_models import make_tiny_model


def evaluate(model, file, *flags):
    arguments = map(str, ["evaluate", model, "--data", file, "--json", *flags])
    return json.loads(CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout)


def write(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def phrases(count, words=5):
    generator = random.Random(count)
    return [" ".join(generator.choices(WORDS, k=words)) for _ in range(count)]


@pytest.fixture(scope="module")
def logprobs(tiny_folder):
    """Of each token of a text, and of every token that could follow it."""
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_folder),
        AutoTokenizer.from_pretrained(tiny_folder),
    )

    def score(text):
        tokens = torch.tensor([tokenizer.eos_token_id, *tokenizer(text).input_ids])
        with torch.no_grad():
            every = model(tokens[None]).logits[0].log_softmax(-1)
        return every[:-1].gather(1, tokens[1:, None])[:, 0]

    return score


def test_perplexity_counts_every_token_once(tiny_folder, logprobs, tmp_path):
    texts = phrases(6)
    file = write(tmp_path / "notes.csv", ["note"], *zip(texts, strict=True))
    expected, found = torch.cat(list(map(logprobs, texts))), evaluate(tiny_folder, file)
    assert found["figures"]["perplexity"]["value"] == pytest.approx(math.exp(-expected.mean()), rel=1e-4)
    assert (
        found["details"]["tokens"]
        == evaluate(tiny_folder, file, "--max-length", 8)["details"]["tokens"]
        == len(expected)
    )
    long = write(tmp_path / "long.csv", ["note"], ["7" * 1500])
    assert evaluate(tiny_folder, long)["details"]["tokens"] == 1500
    with pytest.raises(InputError, match="--shots has no meaning for perplexity"):
        evaluate(tiny_folder, file, "--shots", 2)


def test_the_choice_is_the_likeliest_letter_after_the_examples(tiny_folder, logprobs, tmp_path):
    header, asked = ["question", "A", "B", "C", "answer"], phrases(8)
    form = "Question: {}\nA. x\nB. y\nC. z\nAnswer:"
    prompts = [f"{form.format('first')} B\n\n{form.format(one)}" for one in asked]
    likeliest = [
        max("ABC", key=lambda letter, prompt=prompt: logprobs(f"{prompt} {letter}").sum())
        for prompt in prompts
    ]
    answers = [*likeliest[:6], *("B" if letter == "A" else "A" for letter in likeliest[6:])]
    example = ["first", *"xyz", "B"]
    file = write(
        tmp_path / "test.csv",
        header,
        example,
        *([one, *"xyz", a] for one, a in zip(asked, answers, strict=True)),
    )
    examples = write(tmp_path / "dev.csv", header, example)
    found = evaluate(tiny_folder, file, "--examples", examples)
    assert (found["measure"], found["items"], found["figures"]["accuracy"]["value"]) == ("choice", 8, 0.75)
    assert found["baselines"]["chance"] == pytest.approx(1 / 3)
    short = evaluate(tiny_folder, file, "--shots", 2, "--limit", 4, "--max-length", 32)
    assert (short["items"], short["details"]["with_fewer_shots"], short["details"]["cut"]) == (4, 4, 4)


def test_a_model_scores_in_full_against_its_own_words(tiny_folder, tmp_path):
    model, sources = open_model(str(tiny_folder)), phrases(3)

    def said(form):
        texts = model.generate([form.format(one) for one in sources], 12)
        return [text.partition("\n")[0].strip() for text in texts]

    file = tmp_path / "cases.jsonl"
    for form, keys, figure, full in (
        ("Input: {}\nOutput:", ("mr", "references"), "rouge_l", 100),
        ("Question: {}\nAnswer:", ("question", "answers"), "exact_match", 1),
    ):
        rows = (
            dict(zip(keys, (one, ["other", text]), strict=True))
            for one, text in zip(sources, said(form), strict=True)
        )
        file.write_text("\n".join(map(json.dumps, rows)))
        assert evaluate(tiny_folder, file, "--max-tokens", 12)["figures"][figure]["value"] == full
        assert evaluate(tiny_folder, file, "--max-tokens", 2)["figures"][figure]["value"] < full


def test_accuracy_stands_beside_the_majority_class(tmp_path):
    encoder = make_tiny_model(tmp_path / "roberta", "roberta")
    trainer = open_trainer(Job(task="classification", model=str(encoder), labels=["well", "ill"]))
    trainer.save(tmp_path / "model")
    texts = phrases(10)
    given = trainer.inference().generate([json.dumps([text]) for text in texts], 1)
    labels = [*given[:7], *({"well": "ill", "ill": "well"}[label] for label in given[7:])]
    found = evaluate(
        tmp_path / "model",
        write(tmp_path / "dev.csv", ["sentence", "label"], *zip(texts, labels, strict=True)),
    )
    assert found["figures"]["accuracy"]["value"] == 0.7
    assert found["baselines"]["majority"] == max(map(labels.count, labels)) / 10


def test_an_instruction_is_scored_on_its_response_through_the_chat_template(tmp_path):
    trainer = open_trainer(Job(task="instruction", model=str(make_tiny_model(tmp_path / "llama", "llama"))))
    trainer.save(tmp_path / "model")
    file = write(
        tmp_path / "qa.csv", ["prompt", "response"], ["Why?", "12345"], ["Why?", "678"], ["7" * 600, "1"]
    )
    found = evaluate(tmp_path / "model", file, "--measure", "perplexity")
    # Each digit is a token, and so is the space that the template puts before a response.
    assert (found["items"], found["details"]["tokens"], found["details"]["too_long"]) == (2, 10, 1)
    found = evaluate(tmp_path / "model", file, "--measure", "generation", "--max-tokens", 2)
    assert (found["items"], found["details"]["references"], found["details"]["cut"]) == (2, 3, 1)


def test_a_reader_is_scored_on_what_it_answers_from_an_index(tiny_folder, tmp_path):
    encoder = DualEncoder(str(make_network(tmp_path / "encoder", "bert")))
    index, questions = make_index(tmp_path / "index", embedder=encoder), phrases(3)
    index.add([document(str(number), text) for number, text in enumerate(phrases(5))])
    answers = Answerer(index, open_reader(str(tiny_folder), index), k=2).generate(questions, 6)
    file = write(tmp_path / "qa.csv", ["question", "answer"], *zip(questions, answers, strict=True))
    flags = ("--index", tmp_path / "index", "--max-tokens", 6, "-k")
    with_passages, closed_book = (evaluate(tiny_folder, file, *flags, k)["figures"] for k in (2, 0))
    assert with_passages["exact_match"]["value"] == 1 > closed_book["exact_match"]["value"]
