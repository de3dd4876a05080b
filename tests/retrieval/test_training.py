"""The `retrieval_qa` task."""

import json
import math
import random
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from members import WORDS, Members
from reticent.errors import InputError, PolicyError, WithheldError
from reticent.inference import Query
from reticent.progress import silent
from reticent.records import Record
from reticent.retrieval.answering import Answerer
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.reader.opening import open_reader
from reticent.retrieval.reader.raffle import RaffleReader
from reticent.retrieval.trainer import distillation_loss
from reticent.settings.job import Job
from reticent.site.trainers import open_trainer
from reticent.tasks.prompts import texts_prompt
from reticent_cli.main import app
from retrieval.parts import document, make_index
from world import World


def lessons(seed, count=6):
    draw = random.Random(seed)
    return [(" ".join(draw.sample(WORDS, 3)), draw.choice(WORDS)) for _ in range(count)]


def records(seed):
    return [Record(q, q, texts_prompt(answer), texts_prompt(q)) for q, answer in lessons(seed)]


@pytest.fixture
def job(tiny_t5, tiny_encoder):
    return Job(
        task="retrieval_qa",
        model=str(tiny_t5),
        retrieval={"encoder": str(tiny_encoder)},
        rounds=2,
        method={"rank": 2},
        training={"learning_rate": 0.02, "batch_size": 3},
    )


@pytest.fixture
def site(tmp_path, tiny_encoder):
    """An index of public passages, among which the private ones repeat the questions and the public ones."""
    encoder = DualEncoder(str(tiny_encoder))

    def make(name, seed, private=None):
        index = make_index(tmp_path / name, embedder=encoder)
        for number, (question, answer) in enumerate(lessons(seed)):
            texts = (question, f"{question} {answer}") if private else ()
            secret = [document(f"a{number}-{n}", text, private) for n, text in enumerate(texts)]
            index.add([*secret, document(f"p{number}", f"{question} {answer}")])
        return index

    return make


def test_a_job_goes_on_from_a_saved_reader_and_query_encoder(job, site, tmp_path):
    site("index", 0).close()
    first, second = (
        open_trainer(job.model_copy(update={"seed": seed}), index=tmp_path / "index") for seed in (0, 1)
    )
    first.load(first.weights() + 0.01)
    first.save(tmp_path / "first")
    second.go_on_from(tmp_path / "first")
    assert np.array_equal(second.weights(), first.weights())


def test_federated_weights_are_the_same_with_and_without_private_passages(job, site, tmp_path):
    members = Members(tmp_path / "members", ["host", *"abc"])

    def federate(run, more):
        """Three silos, through the real encrypted rounds."""
        learners = {}
        for seed, name in enumerate("abc"):
            site(f"{run}-{name}", seed, more)
            learners[name] = open_trainer(job, index=tmp_path / f"{run}-{name}")
        initial = learners["a"].weights()
        world = World(members, tmp_path / run, dict.fromkeys("abc", 3), rounds=2, values=len(initial))

        def update(name, number):
            trainer, before = learners[name], initial + world.silos[name].weights()
            trainer.load(before)
            trainer.train(trainer.encode(records("abc".index(name)), "split", tmp_path), number, silent)
            return trainer.weights() - before

        world.update = update
        with closing(world):
            assert len(world.run().rounds) == 2
            return world.silos["a"].weights()

    without = federate("without", None)
    assert np.array_equal(without, federate("with", "heart"))
    assert not np.allclose(without, federate("control", "public"), atol=1e-3)


def test_training_teaches_the_reader_and_the_query_encoder_and_both_are_saved(job, site, tmp_path):
    index = site("index", 0)
    trainer = open_trainer(job, index=tmp_path / "index")
    examples = trainer.encode(records(0), "split", tmp_path)
    for number in (1, 2):
        trainer.train(examples, number, silent)
    queries = [Query(record.prompt, (record.text,)) for record in records(0)]
    base, tuned = ([s[0].logprobs for s in trainer.inference().score(queries, base=b)] for b in (True, False))
    assert np.sum(tuned) > np.sum(base)
    trainer.save(tmp_path / "model")
    model = RaffleReader.load(tmp_path / "model", index)
    assert model.identity == trainer.identity
    assert not np.allclose(*(model.query_encoder(b)(["knee pain"]) for b in (True, False)), atol=1e-3)
    assert np.array_equal(model.query_encoder(True)(["knee pain"]), index.embedder().queries(["knee pain"]))
    again = Answerer(index, model).score([Query(question, (answer,)) for question, answer in lessons(0)])
    assert np.array_equal([scores[0].logprobs for scores in again], tuned)
    with pytest.raises(WithheldError):
        open_reader(str(tmp_path / "model"), index)


@pytest.mark.parametrize("passages", [0, 3])
def test_questions_that_share_a_pass_train_as_they_do_alone(job, site, tmp_path, passages):
    site("index", 0).add([document("long", " ".join(WORDS * 3))])
    uneven = [
        Record(
            str(n), str(n), texts_prompt(" ".join(WORDS[n : 2 * n])), texts_prompt(" ".join(WORDS[: 7 - n]))
        )
        for n in range(1, 7)
    ]
    updates = []
    for pass_tokens in (1, 4096):
        training = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 3, "pass_tokens": pass_tokens}
        retrieval = {"encoder": job.retrieval.encoder, "passages": passages}
        changed = Job(**job.model_dump(exclude_unset=True) | {"training": training, "retrieval": retrieval})
        trainer = open_trainer(changed, index=tmp_path / "index")
        before = trainer.weights()
        trainer.train(trainer.encode(uneven, "split", tmp_path), 1, silent)
        updates.append(trainer.weights() - before)
    assert np.linalg.norm(updates[0] - updates[1]) < 1e-3 * np.linalg.norm(updates[0])


def test_the_distillation_loss_is_the_divergence_of_the_student_from_the_teacher():
    teacher, query = torch.tensor([-1.0, -2.0]), torch.tensor([2.0, 0, 0, 0])
    first = 1 / (1 + math.exp(-2))
    expected = first * math.log(2 * first) + (1 - first) * math.log(2 * (1 - first))
    assert distillation_loss(teacher, query, torch.ones(2, 4), 0.5) == pytest.approx(expected, rel=1e-5)
    agreeing = torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]])
    assert distillation_loss(teacher, query, agreeing, 0.5) == pytest.approx(0, abs=1e-6)


def test_an_index_with_no_public_passage_is_refused(job, tiny_encoder, tmp_path):
    make_index(tmp_path / "index", embedder=DualEncoder(str(tiny_encoder))).add(
        [document("a", "pain", "heart")]
    )
    with pytest.raises(InputError, match="no public passage"):
        open_trainer(job, index=tmp_path / "index")


def test_an_index_is_refused_for_a_silo_that_is_not_in_the_run(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(job.model_dump_json(exclude_unset=True))
    words = "simulate job.yaml --silo a=a.csv --silo b=b.csv --silo-index c=index --out run"
    with pytest.raises(InputError, match="c is given an index, and is no silo"):
        CliRunner().invoke(app, words.split(), catch_exceptions=False)


def test_a_run_is_audited_and_then_answers_only_as_it_was_audited(job, site, tmp_path, monkeypatch):
    def run(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    monkeypatch.chdir(tmp_path)
    site("index", 0, "heart")
    rows = [{"question": question, "answer": [answer]} for question, answer in lessons(0, 20)]
    (tmp_path / "qa.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "job.yaml").write_text(job.model_dump_json(exclude_unset=True))
    (tmp_path / "site.yaml").write_text("audit: {enforce: false, canaries: 2, holdout: 0.4}\n")
    report = run(
        "train", "job.yaml", "--data", "qa.jsonl", "--index", "index", "--site", "site.yaml", "--out", "run"
    )
    assert (report["verdict"], report["utility"]["metric"]) == ("unenforced", "exact_match")
    assert report["silos"]["local"]["audit"]["exposure_bits"] is not None
    ask = ("index", "ask", "index", "knee pain", "--reader", "run")
    with pytest.raises(PolicyError, match="--allow-unenforced"):
        run(*ask)
    (result,) = run(*ask, "--allow-unenforced")["results"]
    assert [passage["id"][0] for passage in result["passages"]] == ["p"] * 3
    shutil.copytree("run", "export/audited")
    with pytest.raises(PolicyError, match="has changed since it was exported"):
        run(*ask[:-1], "export", "--allow-unenforced")
    with pytest.raises(WithheldError, match="no root is pinned"):
        run(*ask, "--allow-unenforced", "--pki", str(Members(tmp_path, ["a"]).pki("a")))
    shutil.copy("run/model/adapter_model.safetensors", "run/model/query_encoder.safetensors")
    with pytest.raises(WithheldError):
        run(*ask, "--allow-unenforced")
