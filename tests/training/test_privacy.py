"""DP training runs exactly the mechanism that is priced."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch import nn
from torch.nn.functional import cross_entropy

from reticent.errors import InputError
from reticent.models.devices import device_of
from reticent.models.randomness import KeyedDropout
from reticent.privacy.mechanism import Mechanism
from reticent.progress import silent
from reticent.settings.job import Job
from reticent.training.distributed.process_group import ProcessGroup
from reticent.training.dp import clipping, gradients
from reticent.training.dp.grad_sample import PerSampleGradients
from reticent.training.dp.noise import add_noise, draw_ahead, poisson_sample
from reticent.training.dp.validation import supports_per_sample_gradients
from reticent.training.loop import train_round
from reticent.training.objective import LONG_UNIT, FlatBuffer, Objective
from reticent.training.sequences import COUNTED
from task_records import METHODS, disturb, records_for

BY_SUBJECT = {"epsilon": 8, "unit": "subject"}
# Subjects of one record, of two short ones, and of more than a pass holds.
SIZES, SUBJECTS = [3, 9, 5, 4, 6, 110, 7, 30, 1], "abccdeeef"
EXACT = Mechanism("subject", noise_multiplier=0, sample_rate=1, steps=1, clip=1, expected_batch=4)
JOB = Job(task="text", model="unused", rounds=1, privacy=BY_SUBJECT)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).cpu()


def gradients_of(train, parameters):
    """What the optimizer is given at each step of `train(progress)`."""
    seen = []
    train(lambda stage, done, total: done and seen.append(flat(p.grad for p in parameters)))
    return seen


def trainer_gradient(trainer, sequences, mechanism=None):
    def train(progress):
        trainer.train(sequences, 1, progress, mechanism=mechanism)

    return gradients_of(train, list(trainer._peft.parameters.values()))[0]


def one_unit_at_a_time(trainer, sequences, unit_of):
    """[units, values], by the network's own forward pass on one unpadded row at a time."""
    network, units, tensor = trainer._model.network, [], partial(torch.tensor, device=device_of())
    with trainer._peft.round(1):
        for unit in np.unique(unit_of):
            losses = []
            for row in map(sequences.row, np.flatnonzero(unit_of == unit)):
                if row.label is None:
                    logits = network(input_ids=tensor([[row.begin, *row.tokens]])).logits[0, :-1]
                    every = cross_entropy(logits, tensor(row.tokens), reduction="none")
                    losses.append(every[tensor(row.loss_mask) == COUNTED])
                else:
                    logits = network(input_ids=tensor([row.tokens])).logits
                    losses.append(cross_entropy(logits, tensor([row.label]), reduction="none"))
            parameters = list(trainer._peft.parameters.values())
            units.append(flat(torch.autograd.grad(torch.cat(losses).mean(), parameters)))
    return torch.stack(units)


def clipped_mean(units, mechanism):
    return (mechanism.clip / units.norm(dim=1)).clamp(max=1) @ units / mechanism.expected_batch


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "roberta"])
def test_clipped_gradients_equal_a_loop_over_single_units(trainer_for, architecture, method, tmp_path):
    training = {"pass_tokens": 160, "gradient_checkpointing": architecture == "llama"}
    trainer = trainer_for(architecture, method=METHODS[method], privacy=BY_SUBJECT, training=training)
    disturb(trainer)
    sequences = trainer.encode(records_for(trainer, SIZES, SUBJECTS), "split", tmp_path)
    units = one_unit_at_a_time(trainer, sequences, sequences.subject_of)
    assert len(units) == 6
    mechanism = replace(EXACT, clip=float(units.norm(dim=1).median()))  # some are clipped, and some not
    expected = clipped_mean(units, mechanism)
    assert (trainer_gradient(trainer, sequences, mechanism) - expected).norm() < 1e-4 * expected.norm()
    assert trainer._rounds.can_share() == (method != "full")
    assert trainer._rounds.packs == (architecture != "roberta")


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_padded_micro_batches_equal_a_loop_over_single_units(
    trainer_for, architecture, tmp_path, monkeypatch
):
    """As an architecture that cannot be packed has them."""
    trainer, padded = trainer_for(architecture, privacy=BY_SUBJECT), []
    trainer._rounds.packs = False
    disturb(trainer)
    sequences = trainer.encode(records_for(trainer, SIZES, SUBJECTS), "split", tmp_path)
    units = one_unit_at_a_time(trainer, sequences, sequences.subject_of)

    def watched(objective, layers, rows, scales):
        assert not objective.packed
        padded.append(len(set(sequences.subject_of[rows])) > 1 and len(set(sequences.lengths[rows])) > 1)
        return PerSampleGradients(objective, layers, rows, scales)

    monkeypatch.setattr(clipping, "PerSampleGradients", watched)
    mechanism = replace(EXACT, clip=float(units.norm(dim=1).median()))
    expected = clipped_mean(units, mechanism)
    assert (trainer_gradient(trainer, sequences, mechanism) - expected).norm() < 1e-4 * expected.norm()
    assert any(padded)


@pytest.mark.parametrize("architecture", ["gpt_neox", "gemma2", "bloom"])
def test_other_architectures_get_the_same_clipped_gradients_packed_or_not(
    trainer_for, architecture, tmp_path
):
    trainer = trainer_for(architecture, task="text", privacy=BY_SUBJECT)
    disturb(trainer)
    sequences = trainer.encode(records_for(trainer, SIZES, SUBJECTS), "split", tmp_path)
    mechanism = replace(EXACT, clip=0.01)
    expected = clipped_mean(one_unit_at_a_time(trainer, sequences, sequences.subject_of), mechanism)
    assert (trainer_gradient(trainer, sequences, mechanism) - expected).norm() < 1e-4 * expected.norm()
    assert (trainer._rounds.packs, trainer._rounds.can_share()) == (architecture != "bloom", True)


def test_a_record_is_clipped_once_however_many_sequences_it_spans_even_with_tied_embeddings(
    trainer_for, tmp_path
):
    trainer = trainer_for(method={"kind": "full"}, privacy={"epsilon": 8})
    network = trainer._model.network
    network.lm_head.weight = network.transformer.wte.weight
    del trainer._peft.parameters["lm_head.weight"]
    sequences = trainer.encode(records_for(trainer, [150, 4, 60], "aaa"), "split", tmp_path)
    assert sequences.record_of.tolist() == [0, 0, 0, 0, 1, 2, 2]
    mechanism = replace(EXACT, unit="record", clip=0.01)
    expected = clipped_mean(one_unit_at_a_time(trainer, sequences, sequences.record_of), mechanism)
    assert (trainer_gradient(trainer, sequences, mechanism) - expected).norm() < 1e-4 * expected.norm()


def test_one_seed_gives_the_same_weights_without_dp_and_different_ones_with_it(trainer_for, tmp_path):
    def trained(mechanism, **job):
        torch.manual_seed(0)
        np.random.seed(0)
        trainer = trainer_for(seed=5, privacy=mechanism and BY_SUBJECT, **job)
        sequences = trainer.encode(records_for(trainer, [4] * 40), "split", tmp_path)
        trainer.train(sequences, 1, mechanism=mechanism)
        return trainer.weights().tobytes()

    drawing = {"method": {"dropout": 0.1}, "defences": {"neftune": {}}}
    assert trained(None, **drawing) == trained(None, **drawing)
    assert trained(EXACT) == trained(EXACT)
    for mechanism in (replace(EXACT, noise_multiplier=1), replace(EXACT, sample_rate=0.5)):
        assert trained(mechanism) != trained(mechanism)
    assert trained(EXACT, **drawing) != trained(EXACT, **drawing)


def table(rows, subject_of=None, *, per_sample=True, width=6):
    """A small network on made-up features, and the features."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(5, width), nn.LayerNorm(width), nn.ReLU(inplace=True), nn.Linear(width, 2)
    )
    x, y = torch.randn(rows, 5), torch.randint(2, (rows,))

    def losses(indices):
        return cross_entropy(network(x[indices]), y[indices], reduction="none")

    numbers = np.arange(rows)
    return Objective(
        network, losses, numbers, numbers if subject_of is None else subject_of, per_sample=per_sample
    ), x


def loop_gradients(objective, mechanism, job=JOB):
    def train(progress):
        train_round(objective, job, 1, progress, mechanism=mechanism)

    return gradients_of(train, objective.parameters)


def test_units_never_share_a_pass_in_bf16(trainer_for, tmp_path):
    def gradient(precision, sizes):
        trainer = trainer_for(privacy=BY_SUBJECT, training={"precision": precision})
        records = [replace(records_for(trainer, [size])[0], subject=str(size)) for size in sizes]
        return trainer_gradient(trainer, trainer.encode(records, "split", tmp_path), EXACT)

    for precision in ("bf16", "auto"):
        together, alone = gradient(precision, [5, 30]), gradient(precision, [5]) + gradient(precision, [30])
        assert (together - alone).norm() < 1e-5 * alone.norm()


def test_a_long_unit_runs_alone_in_bf16_and_no_units_precision_depends_on_the_others(
    trainer_for, tmp_path, monkeypatch
):
    def gradient(precision, sizes):
        trainer = trainer_for(privacy=BY_SUBJECT, training={"precision": precision})
        disturb(trainer)
        records = [replace(records_for(trainer, [size])[0], subject=str(size)) for size in sizes]
        return trainer_gradient(trainer, trainer.encode(records, "split", tmp_path), EXACT)

    monkeypatch.setattr("reticent.training.precision._has_fast_bf16", lambda device: True)
    short, long = gradient("fp32", [5]) + gradient("fp32", [30]), gradient("bf16", [LONG_UNIT])
    assert (long - gradient("fp32", [LONG_UNIT])).norm() > 1e-3 * long.norm()
    assert (gradient("auto", [5, LONG_UNIT, 30]) - short - long).norm() < 1e-5 * long.norm()
    assert (gradient("auto", [5]) - gradient("fp32", [5])).norm() < 1e-5 * short.norm()


@pytest.mark.parametrize("per_sample", [False, True])
def test_the_step_is_that_of_stock_opacus(per_sample):
    stock, _ = table(20)
    stock.module[2].inplace = False
    GradSampleModule(stock.module, loss_reduction="sum").train()
    optimizer = DPOptimizer(
        torch.optim.SGD(stock.parameters, lr=0), noise_multiplier=0, max_grad_norm=2, expected_batch_size=4
    )
    with pytest.warns(UserWarning, match="backward hook"):
        stock.losses(list(range(20))).sum().backward()
    optimizer.step()
    (found,) = loop_gradients(table(20, per_sample=per_sample)[0], replace(EXACT, clip=2))
    torch.testing.assert_close(found, flat(p.grad for p in stock.parameters))


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("subject_of", [np.arange(6), np.array([0, 0, 1, 1, 2, 2])])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_unit_that_computes_nan_counts_as_nothing_and_raises_nothing(per_sample, subject_of, value):
    objective, x = table(6, subject_of, per_sample=per_sample)
    x[5] = value
    kept = subject_of != subject_of[5]
    without = replace(
        table(6, per_sample=per_sample)[0], record_of=np.flatnonzero(kept), subject_of=subject_of[kept]
    )
    torch.testing.assert_close(loop_gradients(objective, EXACT), loop_gradients(without, EXACT))


def test_a_unit_is_not_lost_to_padding_that_another_unit_brought():
    objective, _ = table(6)

    def overflowing(rows):
        """As if every unit that is padded to the last one's length met an infinity there."""
        padded = torch.tensor([5 in rows and row != 5 for row in rows])
        return objective.losses(rows) * torch.where(padded, torch.inf, 1)

    found = loop_gradients(replace(objective, losses=overflowing, lengths=np.arange(1, 7)), EXACT)
    torch.testing.assert_close(found, loop_gradients(table(6)[0], EXACT))


def test_units_that_draw_at_random_are_never_padded_to_each_other():
    (objective, _), micro_batches = table(6), []
    objective.module.append(KeyedDropout(0.1))
    watched = replace(
        objective, losses=lambda rows: micro_batches.append(len(rows)) or objective.losses(rows)
    )
    loop_gradients(watched, EXACT)
    loop_gradients(replace(watched, lengths=np.arange(1, 7)), EXACT)
    assert micro_batches == [6, *[1] * 6]


@pytest.mark.parametrize(("rows", "rate"), [(0, 0.5), (10, 0)])
def test_an_empty_batch_is_a_step_of_noise_over_the_expected_size(rows, rate):
    mechanism = Mechanism(
        "subject", noise_multiplier=3, sample_rate=rate, steps=4, clip=0.5, expected_batch=10
    )
    steps = torch.stack(loop_gradients(table(rows, width=500)[0], mechanism))
    assert len(steps) == 4
    assert float(steps.std()) == pytest.approx(3 * 0.5 / 10, rel=6 / (2 * steps.numel()) ** 0.5)
    assert abs(np.corrcoef(steps[0], steps[1])[0, 1]) < 6 / steps.shape[1] ** 0.5


def test_progress_and_counts_tell_nothing_of_the_data():
    def told(rows):
        seen, mechanism = [], replace(EXACT, steps=3, sample_rate=0.5, noise_multiplier=1)
        counts = train_round(table(rows)[0], JOB, 1, lambda *report: seen.append(report), mechanism=mechanism)
        return seen, counts.steps, counts.tokens

    assert told(0) == told(50) == ([("training", done, 3) for done in range(4)], 3, 0)


def test_a_batch_of_thousands_draws_whole_subjects_and_runs_in_passes_of_a_fixed_size():
    objective, _ = table(8000, np.arange(8000) // 2)
    micro_batches = []
    watched = replace(objective, losses=lambda rows: micro_batches.append(rows) or objective.losses(rows))
    job = Job.model_validate(JOB.model_dump() | {"training": {"pass_tokens": 256}})
    loop_gradients(watched, replace(EXACT, sample_rate=0.5), job)
    drawn = np.concatenate(micro_batches)
    assert max(map(len, micro_batches)) == 256
    assert sorted(drawn) == sorted({*drawn, *drawn ^ 1})
    assert abs(len(drawn) / 2 - 2000) < 6 * 1000**0.5


def test_sampling_is_poisson():
    draws = np.zeros((2000, 40), bool)
    for draw in draws:
        draw[poisson_sample(40, 0.25)] = True
    assert np.abs(draws.mean(axis=0) - 0.25).max() < 6 * (0.25 * 0.75 / 2000) ** 0.5
    assert draws.sum(axis=1).var() == pytest.approx(40 * 0.25 * 0.75, rel=6 * (2 / 2000) ** 0.5)


@pytest.mark.parametrize("ahead", [False, True])
def test_noise_is_gaussian_and_independent(ahead):
    values = torch.full((4, 2**18 + 1), 7.0, device=device_of())
    with ThreadPoolExecutor(1) as pool:
        add_noise(values, 0.5, draw_ahead(pool, values.numel()) if ahead else None)
    noise = (flat([values]).double().numpy() - 7) / 0.5
    assert stats.kstest(noise, "norm").pvalue > 1e-8
    for lag in (1, 2**14, 2**15, 2**18, 2**19):  # neighbours, a pair's halves, and the next chunk
        assert abs(np.corrcoef(noise[lag:] ** 2, noise[:-lag] ** 2)[0, 1]) < 6 / (len(noise) - lag) ** 0.5


def test_a_private_job_needs_a_mechanism_for_its_unit(trainer_for, tmp_path):
    trainer = trainer_for(privacy=BY_SUBJECT)
    with pytest.raises(InputError, match="without a mechanism"):
        trainer.train(trainer.encode(records_for(trainer, [3]), "split", tmp_path), 1)
    stopping = JOB.model_copy(update={"defences": JOB.defences.model_copy(update={"early_stopping": True})})
    for job, mechanism, cause in [
        (JOB, None, "without a mechanism"),
        (JOB, replace(EXACT, unit="record"), "does not match"),
        (stopping, EXACT, "early stopping"),
    ]:
        with pytest.raises(InputError, match=cause):
            train_round(table(2)[0], job, 1, silent, mechanism=mechanism, validation=lambda: 0)


def test_a_network_that_mixes_its_rows_is_found_out():
    objective, x = table(3)
    assert supports_per_sample_gradients(objective.module, objective.losses, [1] * 3)
    for mixed in (
        lambda rows: objective.module(x[rows] - x[rows].mean(dim=0) / 2)[:, 0],
        lambda rows: objective.module(x[rows].flip(0)).flip(0)[:, 0],
        lambda rows: objective.module(x[rows].repeat(2, 1))[: len(rows), 0],
    ):
        assert not supports_per_sample_gradients(objective.module, mixed, [1] * 3)


def test_noise_is_added_once_to_the_sum_over_all_devices(monkeypatch):
    """Noise on one device's part has the same deviation, but is rounded again as the other parts join it."""
    sums, draws, barrier = {}, [], threading.Barrier(3, timeout=60)

    class Threads(ProcessGroup):
        def all_reduce(self, values):
            sums[self.rank] = values.clone()
            barrier.wait()
            values.copy_(sum(sums[rank] for rank in range(self.size)))
            barrier.wait()

        def broadcast(self, values):
            self.all_reduce(values.mul_(self.rank == 0))

    def watched(values, deviation, drawn):
        draws.append(values.clone())
        add_noise(values, deviation)

    def step(objective, group):
        gradient = FlatBuffer(objective.parameters)
        for parameter in objective.parameters:
            parameter.grad = gradient.of[parameter]
        next(gradients.private_gradients(objective, gradient, JOB, mechanism, group))
        return gradient.values

    mechanism = replace(EXACT, clip=0.5, noise_multiplier=3)
    (exact,) = loop_gradients(table(12, width=500)[0], replace(mechanism, noise_multiplier=0))
    monkeypatch.setattr(gradients, "add_noise", watched)
    with ThreadPoolExecutor(3) as pool:
        objectives = [table(12, width=500)[0] for _ in range(3)]
        found = list(pool.map(step, objectives, [Threads(rank, 3) for rank in range(3)]))
    (before_noise,) = draws
    torch.testing.assert_close(before_noise * 0.5 / 4, exact)
    assert all(torch.equal(one, found[0]) for one in found)
    assert float((found[0] - exact).std()) == pytest.approx(3 * 0.5 / 4, rel=6 / (2 * len(exact)) ** 0.5)
