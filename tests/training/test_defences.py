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


def marks_of(trainer, record, folder):
    sequences = trainer.encode([record], "split", folder)
    return np.concatenate([sequences.row(index).loss_mask for index in range(len(sequences))])


def move(trainer, sequences, round_number=1, **options):
    before = trainer.weights()
    trainer.train(sequences, round_number, **options)
    return trainer.weights() - before


def test_goldfish_drops_one_label_in_k_and_the_same_ones_wherever_a_passage_lies(trainer_for, tmp_path):
    trainer, other = (trainer_for(seed=seed, defences={"goldfish": {"k": 4}}) for seed in (0, 1))
    (record,) = records_for(trainer, [2000])
    dropped = marks_of(trainer, record, tmp_path) == DROPPED
    assert not dropped[:13].any()
    assert dropped.mean() == pytest.approx(1 / 4, abs=0.04)
    shifted = marks_of(other, replace(record, text=" note" * 5 + record.text), tmp_path) == DROPPED
    np.testing.assert_array_equal(shifted[18:], dropped[13:])


def test_a_dropped_label_is_not_trained_on_but_is_read_and_measured(trainer_for, tmp_path):
    trainer, plain = trainer_for(defences={"goldfish": {"k": 2, "h": 3}}), trainer_for()
    records = records_for(trainer, [30])
    sequences, whole = (one.encode(records, "split", tmp_path) for one in (trainer, plain))
    assert trainer.utility(sequences) == plain.utility(whole)
    some, every = TokenLoss(trainer._model, torch.float32)([sequences.row(0), whole.row(0)])
    torch.testing.assert_close(some, every * (every.new_tensor(sequences.row(0).loss_mask) != DROPPED))
    assert 0 < sequences.terms[0] < whole.terms[0]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_goldfish_never_drops_a_canarys_labels(trainer_for, architecture):
    trainer = trainer_for(architecture, defences={"goldfish": {"k": 2, "h": 1}})
    (record,) = records_for(trainer, [20])
    assert not trainer.counts_in_loss(record)
    assert trainer.counts_in_loss(replace(record, id="canary\n0", subject="canary\n0"))


def test_neftune_is_as_large_for_short_records_as_for_long_and_only_in_training(trainer_for):
    trainer = trainer_for(defences={"neftune": {"alpha": 5}})
    embed, noise = trainer._model.network.get_input_embeddings(), trainer._rounds._module[1]
    for length in (4, 48):
        tokens = torch.zeros(8, length, dtype=torch.long, device=embed.weight.device)
        noise.key = b"key"
        added = embed(tokens) - embed.weight[0]
        assert float(added.abs().max()) == pytest.approx(5 / (48 * 64) ** 0.5, rel=0.01)
        noise.key = None
        assert (embed(tokens) == embed.weight[0]).all()


def test_the_long_default_length_does_not_weaken_neftune(trainer_for):
    trainer = trainer_for(defences={"neftune": {"alpha": 5}}, training={"max_length": None})
    assert trainer._rounds._module[1]._scale == 5 / 128**0.5


def test_gradient_clipping_bounds_a_step(trainer_for, tmp_path):
    trainer = trainer_for(training=SGD, defences={"gradient_clip": 1e-2})
    sequences = trainer.encode(records_for(trainer, [9, 9]), "split", tmp_path)
    assert np.linalg.norm(move(trainer, sequences)) == pytest.approx(1e-2, rel=1e-3)


def test_weight_noise_comes_after_the_last_round_and_from_no_seed(trainer_for, tmp_path):
    trainer = trainer_for(rounds=2, training={"learning_rate": 1e-9}, defences={"weight_noise": 0.01})
    sequences = trainer.encode(records_for(trainer, [3]), "split", tmp_path)
    first, last, again = (move(trainer, sequences, number) for number in (1, 2, 2))
    assert first.std() < 1e-8
    assert (last.std(), (last - again).std()) == pytest.approx((0.01, 0.01 * 2**0.5), rel=0.03)


@pytest.mark.parametrize("method", ["lora", "compacter", "full"])
def test_frozen_lower_layers_are_neither_trained_nor_shared(trainer_for, method):
    trainer = trainer_for("roberta", method=METHODS[method], defences={"frozen_layers": 0.5})
    trained = [name for name, p in trainer._model.network.named_parameters() if p.requires_grad]
    assert len(trained) == len(trainer._peft.shared)
    assert {name.split(".")[3] if "layer" in name else name.split(".")[0] for name in trained} == {
        "1",
        "classifier",
    }


def test_early_stopping_waits_for_its_patience_and_keeps_the_best_epoch(trainer_for, tmp_path):
    trainer = trainer_for(training={"epochs": 20}, defences={"early_stopping": {"patience": 2}})
    sequences = trainer.encode(records_for(trainer, [5]), "split", tmp_path)
    objective = trainer._rounds._objective(sequences, trainer._task.losses(torch.float32), None)
    losses, seen = iter([5, 4, 4.5, 3, 3, float("nan")]), []

    def validation():
        seen.append(trainer.weights())
        return next(losses)

    assert train_round(objective, trainer._job, 1, silent, validation=validation).steps == 5
    np.testing.assert_array_equal(trainer.weights(), seen[3])
    with pytest.raises(InputError, match="held-out"):
        trainer.train(sequences, 1)


def test_early_stopping_ends_a_round_that_only_overfits(trainer_for, tmp_path):
    trainer = trainer_for(training={"epochs": 100, "learning_rate": 0.02}, defences={"early_stopping": {}})
    train, held_out = (trainer.encode([Record("", "", text)], "split", tmp_path) for text in ("1111", "wxyz"))
    assert trainer.train(train, 1, validation=held_out).steps < 100
    utility = trainer.utility(held_out)
    assert utility.tuned <= utility.base


def test_the_regularized_profile_is_the_papers_and_survives_being_sent(trainer_for):
    job = trainer_for(method={"kind": "full"}, defences={"regularized": True})._job
    assert (job.training.learning_rate, job.training.weight_decay, job.defences.frozen_layers) == (
        2e-5,
        0.05,
        0.5,
    )
    assert type(job).model_validate_json(job.model_dump_json()) == job


def test_weight_decay_shrinks_the_weights(trainer_for, tmp_path):
    trainer = trainer_for(training={**SGD, "weight_decay": 0.5}, defences={"gradient_clip": 1e-9})
    sequences, before = trainer.encode(records_for(trainer, [3]), "split", tmp_path), trainer.weights()
    np.testing.assert_allclose(move(trainer, sequences), -0.5 * before, atol=1e-7)
