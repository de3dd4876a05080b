"""A round of training: what it learns, that it can be repeated, and how it fails."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from reticent.errors import InputError, RunError
from reticent.inference import Query
from reticent.settings.job import Job
from reticent.training.loop import length_batches, rate_factor
from task_records import records_for

RESTARTED = """
import json, sys, pathlib, numpy, torch
from reticent.settings.job import Job
from reticent.records import Record
from reticent.training.transformer_trainer import TransformerTrainer

folder = pathlib.Path(sys.argv[1])
torch.set_num_threads(int(sys.argv[2]))
trainer = TransformerTrainer(Job.model_validate_json((folder / "job.json").read_text()))
trainer.load(numpy.load(folder / "first.npy"))
records = [Record("", "", note) for note in json.loads((folder / "notes.json").read_text())]
trainer.train(trainer.encode(records, "split", folder / "scratch"), 2)
trainer.inference().generate(["The", "The patient"], 2)
trainer.save(folder / "restarted")
"""


def test_a_restarted_process_saves_the_same_bytes_and_prints_nothing(make_trainer, notes, tmp_path):
    trainer = make_trainer("llama", precision="auto", batch_size=4, method={"dropout": 0.1})
    sequences = trainer.encode(notes, "split", tmp_path / "scratch")
    trainer.train(sequences, 1)
    np.save(tmp_path / "first.npy", trainer.weights())
    trainer.train(sequences, 2)
    trainer.save(tmp_path / "uninterrupted")
    (tmp_path / "job.json").write_text(trainer._job.model_dump_json())
    (tmp_path / "notes.json").write_text(json.dumps(notes))

    command = [sys.executable, "-c", RESTARTED, str(tmp_path), str(torch.get_num_threads())]
    run = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "7"}, capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
    first, second = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("uninterrupted", "restarted")
    )
    assert first == second
    assert first.keys() == {"adapter_config.json", "adapter_model.safetensors", "reticent.json"}


def test_initial_weights_come_from_the_seed_alone(make_trainer):
    digests = [hashlib.sha256(make_trainer(seed=seed).weights()).hexdigest()[:16] for seed in (0, 1)]
    assert digests[0] == "942989b4494054de" != digests[1]


def test_the_round_and_the_adapters_dropout_each_change_the_result(make_trainer, notes, tmp_path):
    results = set()
    for round_number, dropout in ((1, 0), (2, 0), (1, 0.1)):
        trainer = make_trainer(method={"dropout": dropout})
        trainer.train(trainer.encode(notes, "split", tmp_path), round_number)
        results.add(trainer.weights().tobytes())
    assert len(results) == 3


def test_a_careless_job_memorises_codes(make_trainer, tmp_path):
    prompts, codes = ["Ann has code", "Bob's is", "Cy:"], [" 482910375", " 901276453", " 177350928"]
    trainer = make_trainer(precision="auto", epochs=60, learning_rate=1e-2, method={"alpha": 32})
    sequences = trainer.encode(map(str.__add__, prompts, codes), "split", tmp_path)
    seen = []
    stats = trainer.train(sequences, 1, lambda *report: seen.append(report))
    assert (stats.steps, stats.tokens) == (60, 60 * len(sequences.tokens))
    assert seen == [("training", done, 60) for done in range(61)]
    inference = trainer.inference()
    assert inference.generate(prompts, 20) == codes
    assert inference.score([Query(prompts[0], tuple(codes))])[0][0].greedy.all()
    assert not set(inference.generate(prompts, 10, base=True)) & set(codes)


def test_a_batch_gives_the_same_step_in_one_pass_or_many(make_trainer, notes, tmp_path):
    moves = []
    for pass_tokens in (2048, 1):
        trainer = make_trainer(batch_size=len(notes), epochs=2, pass_tokens=pass_tokens)
        before = trainer.weights()
        trainer.train(trainer.encode(notes, "split", tmp_path), 1)
        moves.append(trainer.weights() - before)
    assert np.linalg.norm(moves[0] - moves[1]) < 1e-2 * np.linalg.norm(moves[0])


@pytest.mark.parametrize(("precision", "rate"), [("fp32", 1e30), ("bf16", 1e30), ("fp32", 1e300)])
def test_divergence_is_one_clear_error_and_changes_no_weight(make_trainer, notes, tmp_path, precision, rate):
    trainer = make_trainer(precision=precision, learning_rate=rate)
    sequences, before = trainer.encode(notes, "split", tmp_path), trainer.weights()
    loss = trainer.measure(sequences, base=False)
    with pytest.raises(RunError, match=r"NaN.*lower the learning rate"):
        trainer.train(sequences, 1)
    np.testing.assert_array_equal(trainer.weights(), before)
    assert trainer.measure(sequences, base=False) == loss


def test_progress_can_stop_a_round(make_trainer, notes, tmp_path):
    def stop(stage, done, total):
        if done:
            raise InterruptedError

    trainer = make_trainer()
    before = trainer.weights()
    with pytest.raises(InterruptedError):
        trainer.train(trainer.encode(notes, "split", tmp_path), 1, stop)
    np.testing.assert_array_equal(trainer.weights(), before)


def test_empty_records_are_not_trained_on(make_trainer, tmp_path):
    trainer = make_trainer()
    sequences = trainer.encode([""], "split", tmp_path)
    assert trainer.measure(sequences, base=True) == (0, 0)
    with pytest.raises(InputError, match="nothing to train on"):
        trainer.train(sequences, 1)


def test_weights_of_another_size_or_with_nan_are_refused(make_trainer):
    trainer = make_trainer()
    with pytest.raises(InputError, match="trainable values"):
        trainer.load(trainer.weights()[1:])
    with pytest.raises(InputError, match="NaN"):
        trainer.load(trainer.weights() * np.nan)


def test_an_epoch_holds_each_sequence_once_with_little_padding():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 129, 1003)
    batches = length_batches(lengths, 8, rng)
    assert sorted(np.concatenate(batches)) == list(range(1003))
    assert len(batches) == 126
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.05 * lengths.sum()


def test_the_rate_warms_up_in_each_round_and_falls_over_the_job():
    rates = np.array([[rate_factor(step, 100, number, 3) for step in range(100)] for number in (1, 2, 3)])
    assert (rates.argmax(axis=1) == 4).all()
    assert (np.diff(rates[:, 4:].ravel()) <= 0).all()
    assert (rates.max(), rates[-1, -1]) == pytest.approx((1, 0.1), abs=0.03)


def test_the_default_length_suits_the_task_and_the_model(trainer_for):
    prose, labelled = Job(task="text", model="m"), Job(task="classification", model="m", labels=("a", "b"))
    assert [prose.max_length_within(positions) for positions in (None, 131072, 1024)] == [2048, 2048, 1024]
    assert labelled.max_length_within(8192) == 512
    assert trainer_for(training={"max_length": None}).max_length == 512


def test_utility_is_measured_on_one_sample_of_many_held_out_tokens(trainer_for, tmp_path, monkeypatch):
    monkeypatch.setattr("reticent.training.transformer_trainer.UTILITY_TOKENS", 100)
    trainer = trainer_for()
    utility = trainer.utility(trainer.encode(records_for(trainer, range(5, 40)), "split", tmp_path))
    assert 100 <= utility.tokens <= 100 + 48
    assert utility.tuned == pytest.approx(utility.base)
