"""Each defence does what its paper says, and none of them spares a canary."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from reticent.errors import InputError
from reticent.progress import silent
from reticent.records import Record
from reticent.training.loop import train_round
from reticent.training.loss import TokenLoss
from reticent.training.sequences import DROPPED
from task_records import METHODS, records_for

SGD = {"optimizer": "sgd", "learning_rate": 1}


def marks_of(engine, record, folder):
    sequences = engine.encode([record], "split", folder)
    return np.concatenate([sequences.row(index).marks for index in range(len(sequences))])


def move(engine, sequences, round_number=1, **options):
    before = engine.weights()
    engine.train(sequences, round_number, **options)
    return engine.weights() - before


def test_goldfish_drops_one_label_in_k_and_the_same_ones_wherever_a_passage_lies(learner_for, tmp_path):
    engine, other = (learner_for(seed=seed, defences={"goldfish": {"k": 4}}) for seed in (0, 1))
    (record,) = records_for(engine, [2000])
    dropped = marks_of(engine, record, tmp_path) == DROPPED
    assert not dropped[:13].any()
    assert dropped.mean() == pytest.approx(1 / 4, abs=0.04)
    shifted = marks_of(other, replace(record, text=" note" * 5 + record.text), tmp_path) == DROPPED
    np.testing.assert_array_equal(shifted[18:], dropped[13:])


def test_a_dropped_label_is_not_trained_on_but_is_read_and_measured(learner_for, tmp_path):
    engine, plain = learner_for(defences={"goldfish": {"k": 2, "h": 3}}), learner_for()
    records = records_for(engine, [30])
    sequences, whole = (one.encode(records, "split", tmp_path) for one in (engine, plain))
    assert engine.utility(sequences) == plain.utility(whole)
    some, every = TokenLoss(engine._model, torch.float32)([sequences.row(0), whole.row(0)])
    torch.testing.assert_close(some, every * (every.new_tensor(sequences.row(0).marks) != DROPPED))
    assert 0 < sequences.terms[0] < whole.terms[0]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_goldfish_never_drops_a_canarys_labels(learner_for, architecture):
    engine = learner_for(architecture, defences={"goldfish": {"k": 2, "h": 1}})
    (record,) = records_for(engine, [20])
    assert not engine.counts_in_loss(record)
    assert engine.counts_in_loss(replace(record, id="canary\n0", subject="canary\n0"))


def test_neftune_is_as_large_for_short_records_as_for_long_and_only_in_training(learner_for):
    engine = learner_for(defences={"neftune": {"alpha": 5}})
    embed, noise = engine._model.network.get_input_embeddings(), engine._module[1]
    for length in (4, 48):
        tokens = torch.zeros(8, length, dtype=torch.long, device=embed.weight.device)
        noise.key = b"key"
        added = embed(tokens) - embed.weight[0]
        assert float(added.abs().max()) == pytest.approx(5 / (48 * 64) ** 0.5, rel=0.01)
        noise.key = None
        assert (embed(tokens) == embed.weight[0]).all()


def test_gradient_clipping_bounds_a_step(learner_for, tmp_path):
    engine = learner_for(training=SGD, defences={"gradient_clip": 1e-2})
    sequences = engine.encode(records_for(engine, [9, 9]), "split", tmp_path)
    assert np.linalg.norm(move(engine, sequences)) == pytest.approx(1e-2, rel=1e-3)


def test_weight_noise_comes_after_the_last_round_and_from_no_seed(learner_for, tmp_path):
    engine = learner_for(rounds=2, training={"learning_rate": 1e-9}, defences={"weight_noise": 0.01})
    sequences = engine.encode(records_for(engine, [3]), "split", tmp_path)
    first, last, again = (move(engine, sequences, number) for number in (1, 2, 2))
    assert first.std() < 1e-8
    assert (last.std(), (last - again).std()) == pytest.approx((0.01, 0.01 * 2**0.5), rel=0.03)


@pytest.mark.parametrize("method", ["lora", "compacter", "full"])
def test_frozen_lower_layers_are_neither_trained_nor_shared(learner_for, method):
    engine = learner_for("roberta", method=METHODS[method], defences={"frozen_layers": 0.5})
    trained = [name for name, p in engine._model.network.named_parameters() if p.requires_grad]
    assert len(trained) == len(engine._tuning.shared)
    assert {name.split(".")[3] if "layer" in name else name.split(".")[0] for name in trained} == {
        "1",
        "classifier",
    }


def test_early_stopping_waits_for_its_patience_and_keeps_the_best_epoch(learner_for, tmp_path):
    engine = learner_for(training={"epochs": 20}, defences={"early_stopping": {"patience": 2}})
    sequences = engine.encode(records_for(engine, [5]), "split", tmp_path)
    objective = engine._objective(sequences, engine._task.losses(torch.float32))
    losses, seen = iter([5, 4, 4.5, 3, 3, float("nan")]), []

    def validation():
        seen.append(engine.weights())
        return next(losses)

    assert train_round(objective, engine._job, 1, silent, validation=validation).steps == 5
    np.testing.assert_array_equal(engine.weights(), seen[3])
    with pytest.raises(InputError, match="held-out"):
        engine.train(sequences, 1)


def test_early_stopping_ends_a_round_that_only_overfits(learner_for, tmp_path):
    engine = learner_for(training={"epochs": 100, "learning_rate": 0.02}, defences={"early_stopping": {}})
    train, held_out = (engine.encode([Record("", "", text)], "split", tmp_path) for text in ("1111", "wxyz"))
    assert engine.train(train, 1, validation=held_out).steps < 100
    utility = engine.utility(held_out)
    assert utility.tuned <= utility.base


def test_the_regularized_profile_is_the_papers_and_survives_being_sent(learner_for):
    job = learner_for(method={"kind": "full"}, defences={"regularized": True})._job
    assert (job.training.learning_rate, job.training.weight_decay, job.defences.frozen_layers) == (
        2e-5,
        0.05,
        0.5,
    )
    assert type(job).model_validate_json(job.model_dump_json()) == job


def test_weight_decay_shrinks_the_weights(learner_for, tmp_path):
    engine = learner_for(training={**SGD, "weight_decay": 0.5}, defences={"gradient_clip": 1e-9})
    sequences, before = engine.encode(records_for(engine, [3]), "split", tmp_path), engine.weights()
    np.testing.assert_allclose(move(engine, sequences), -0.5 * before, atol=1e-7)
