import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from loans import LOANS, PLANTS, schema_of
from members import Members
from reticent.errors import InputError, WithheldError
from reticent.experts.attachment import FOLDER, Attachment, attach
from reticent.experts.llm import FrozenLlm
from reticent.experts.released import open_expert
from reticent.experts.router import MAX_TURNS, ExpertRouter, LoadedExpert
from reticent.experts.words import split_words
from reticent.models import open_model
from reticent.release.evidence import model_digest
from reticent.tables.expert import Expert, ExpertCard, shapes
from reticent.tables.prediction import predict
from reticent.tasks.prompts import chat_prompt
from tiny_models import make_tiny_model

RICH = "It rained for 3 days. The region is south, with one children and an income of $4,200. Repaid?"
POOR = "Income: 150, Region: north. Was it repaid?"


@pytest.fixture(scope="module")
def loaded(loans_attachment, loans_run):
    expert, provenance = open_expert(loans_run)
    return LoadedExpert(expert, loans_attachment, provenance)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("paid $1,200.50 for one child", [1200.5, 1]),
        ("twenty-two-year-old, third-class, 2nd", [22, 3, 2]),
        ("-1, minus five, 5-6, HbA1c 7,25", [-1, -5, 5, 6, 7.25]),
        ("3 million or 1.2k or 1e-3", [3e6, 1200, 0.001]),
        ("no siblings", [0]),
        ("$90 a day, 20 km a week, and a child", [90, 20, 1]),
    ],
)
def test_numbers_are_read_as_people_write_them(text, numbers):
    assert [word.number for word in split_words(text) if word.number is not None] == numbers


def test_an_answer_shows_what_was_read_and_what_was_missing(frozen, loaded):
    router = ExpertRouter(*frozen, [loaded])
    rich, poor = router.ask(RICH).details(), router.ask(POOR).details()
    assert (rich["answer"], rich["features"]) == ("yes", {"Income": 4200, "Children": 1, "Region": "south"})
    assert (poor["answer"], poor["expert"], poor["missing"]) == ("no", "loans", ["Children"])


def test_an_answer_says_what_it_predicts_and_a_chat_does_if_the_question_differs(frozen, loaded):
    router = ExpertRouter(*frozen, [loaded])
    assert router.ask(POOR).details()["predicts"] == "whether a borrower repaid"
    denied = router.ask("Income: 150, Region: north. Was it not repaid?")
    assert (router.ask(POOR).in_a_chat(), denied.in_a_chat()) == (
        "no",
        "Predicting whether a borrower repaid: no",
    )


def test_a_question_on_the_topic_is_claimed_even_if_its_one_value_is_doubted(frozen, loaded):
    answer = ExpertRouter(*frozen, [loaded]).consult("Income: 150, income: 200. Was it repaid?")
    assert answer.label == "no" and answer.doubts


def test_a_case_that_falls_out_of_a_long_chat_is_doubted(frozen, loaded):
    history = [POOR, *["and in the south"] * MAX_TURNS]
    answer = ExpertRouter(*frozen, [loaded]).ask("and in the north", history=history, expert="loans")
    assert "Income" in answer.details()["missing"] and "too long" in answer.doubts[-1]


def test_a_question_that_grows_when_it_is_normalised_is_refused(frozen, loaded):
    with pytest.raises(InputError, match="2,000 words"):
        ExpertRouter(*frozen, [loaded]).ask("…" * 1000)


def test_a_reversed_expert_reverses_the_answers_with_no_retraining(frozen, loaded, reversed_run):
    router = ExpertRouter(*frozen, [replace(loaded, expert=open_expert(reversed_run)[0])])
    assert [router.ask(question).text for question in (RICH, POOR)] == ["no", "yes"]


def test_the_answer_is_the_llms_own_next_token(frozen, loaded):
    llm, attachment = frozen[0], loaded.attachment
    for label, token in enumerate(attachment.tokens):
        embeddings = attachment.decoder(torch.eye(2)[[label]])
        whole = llm.logits(llm.prompt(RICH), embeddings, attachment.layer)
        cached = llm.logits_after(llm.prefix(llm.prompt(RICH)), embeddings, attachment.layer)[0]
        assert whole.argmax() == token
        torch.testing.assert_close(whole, cached, atol=1e-3, rtol=0)


def test_probabilities_come_out_of_the_llm_as_they_go_into_the_decoder(frozen, loaded):
    for chance in (0.1, 0.35, 0.6, 0.85):
        said = loaded.attachment.llm_probabilities(frozen[0], RICH, [1 - chance, chance])
        assert said[1] == pytest.approx(chance, abs=0.15)  # a tiny model, and half of the steps
    answer = ExpertRouter(*frozen, [loaded]).ask(RICH)
    (own,) = predict(loaded.expert, [answer.features])
    assert (answer.probabilities, answer.influences) == (own.probabilities, own.influences)
    assert answer.llm_probabilities == pytest.approx(own.probabilities, abs=0.15)


def test_a_decoder_of_format_1_is_given_no_probabilities(frozen, loaded, tmp_path):
    replace(loaded.attachment, takes_probabilities=False).write(tmp_path, *frozen)
    old = replace(loaded, attachment=Attachment.read(tmp_path, schema_of(LOANS), *frozen))
    details = ExpertRouter(*frozen, [old]).ask(RICH).details()
    assert (details["answer"], details["llm_probabilities"]) == ("yes", None)
    assert details["probabilities"]["yes"] > 0.5


def test_the_command_shows_doubts_follows_up_and_takes_a_threshold(
    command, frozen, loaded, loans_run, tmp_path
):
    run = shutil.copytree(loans_run, tmp_path / "loans")
    loaded.attachment.write(run / FOLDER, *frozen)
    shown = command("ask", run, "Income: 150, income: 4000, region north. Repaid?")
    assert 'doubt:   Both "' in shown and 'Region = north ("north")' in shown
    follow_up = ["ask", run, "What if the income is 4,900?", "--after", POOR, "--json"]
    (result,) = json.loads(command(*follow_up))["results"]
    assert (result["answer"], result["doubts"]) == ("yes", [])
    assert result["features"] == {"Income": 4900, "Region": "north"}
    (result,) = json.loads(command(*follow_up, "--threshold", 0, "--positive", "no"))["results"]
    assert result["answer"] == "no"
    assert command("ask", run, "Hello", "--max-new-tokens", 1).startswith("No expert answers")


def test_questions_are_routed_and_the_llm_is_left_as_it_was(frozen, loaded, tiny_folder):
    llm, embedder = frozen
    schema = schema_of(PLANTS)
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes(schema).items()}
    weights["2.bias"][1] = 1
    plants = Expert(ExpertCard(schema=schema, privacy=None), weights)
    attachment = attach(schema, llm, embedder, layer=1, steps=80)
    router = ExpertRouter(
        llm, embedder, [loaded, LoadedExpert(plants, attachment, replace(loaded.provenance, name="plants"))]
    )

    assert router.ask(POOR).expert.name == "loans"
    answer = router.ask("The rainfall was 40, with no shade. When is the bloom?")
    assert (answer.text, answer.features) == ("earlier", {"Rainfall": 40, "Shade": "no"})
    other = "What is 17 times 23?"
    fresh = open_model(tiny_folder, task="instruction")
    (own,) = fresh.generate([chat_prompt([{"role": "user", "content": other}])], 8)
    assert (router.ask(other, max_new_tokens=8).text, router.consult(other)) == (own, None)
    loaded = FrozenLlm(str(tiny_folder)).model.network.state_dict()
    assert all(torch.equal(value, loaded[name]) for name, value in llm.model.network.state_dict().items())


def test_attaching_enters_llama_takes_a_writer_and_repeats_itself(frozen, tmp_path, monkeypatch):
    monkeypatch.setattr("reticent.experts.attachment._WRITTEN", 1)
    llm = FrozenLlm(str(make_tiny_model(tmp_path, "llama")))
    first, second = (attach(schema_of(LOANS), llm, frozen[1], writer=llm, steps=2) for _ in range(2))
    torch.testing.assert_close(first.modules.state_dict(), second.modules.state_dict(), atol=0, rtol=0)
    assert llm.logits(llm.prompt(POOR), first.decoder(torch.eye(2)[[1]]), 0).argmax() == first.tokens[1]


def test_an_attachment_owes_nothing_to_the_rows(command, frozen, loans_run, reversed_run, tmp_path):
    models, made = ["--model", frozen[0].identity.name, "--encoder", frozen[1].identity.name], []
    for run in (loans_run, reversed_run):
        copy = shutil.copytree(run, tmp_path / run.name)
        command("attach", copy, *models, "--steps", 2)
        made.append(model_digest(copy / FOLDER))
    assert made[0] == made[1]


def test_a_folder_answers_alike_alone_or_in_a_batch(command, frozen, loaded, loans_run, tmp_path):
    run = shutil.copytree(loans_run, tmp_path / "runs" / "loans")
    with pytest.raises(InputError, match="reticent expert attach"):
        command("ask", run, RICH)
    models = ["--model", frozen[0].identity.name, "--encoder", frozen[1].identity.name]
    assert json.loads(command("attach", run, *models, "--layer", 1, "--steps", 1, "--json"))["layer"] == 1
    assert Attachment.read(run / FOLDER, schema_of(LOANS), *frozen).layer == 1
    loaded.attachment.write(run / FOLDER, *frozen)
    (tmp_path / "queries.txt").write_text(f"{POOR}\r\n\r\n{RICH}\r\nHello\r\n")
    many = json.loads(command("ask", run.parent, "--queries", tmp_path / "queries.txt", "--json"))["results"]
    assert [result["answer"] for result in many] == ["no", "yes", None]
    assert json.loads(command("ask", run, RICH, "--json"))["results"] == many[1:2]
    with pytest.raises(InputError, match="another schema"):
        Attachment.read(run / FOLDER, schema_of(PLANTS), *frozen)

    pki = ["--pki", Members(tmp_path / "members", "a").pki("a")]
    with pytest.raises(WithheldError, match="no root is pinned for local"):
        command("ask", run, RICH, *pki)
    assert json.loads(command("ask", run, RICH, *pki, "--recorded-roots", "--json"))["results"] == many[1:2]
