"""What a site sees of a round as it trains."""

import math

import pytest
from prometheus_client import REGISTRY

from reticent.privacy.mechanism import Mechanism
from reticent.training.steps import StepMeter, StepReport, StepWork
from reticent_silo.metrics import observe_step
from task_records import records_for


def reports_of(trainer, sizes, folder, mechanism=None):
    examples, reports = trainer.encode(records_for(trainer, sizes), "split", folder), []
    nats, tokens = trainer.measure(examples, base=True)
    trainer.train(examples, 1, mechanism=mechanism, observe=reports.append)
    return reports, nats / tokens


def test_each_step_is_reported_with_the_mean_loss_of_a_token(trainer_for, tmp_path):
    trainer = trainer_for(training={"batch_size": 8, "epochs": 3, "learning_rate": 1e-2})
    reports, before = reports_of(trainer, range(3, 11), tmp_path)
    assert [(one.done, one.total) for one in reports] == [(1, 3), (2, 3), (3, 3)]
    assert reports[0].loss == pytest.approx(before, rel=1e-4)
    assert reports[2].loss < reports[0].loss
    assert reports[0].seconds_left > reports[2].seconds_left == 0 < reports[2].tokens_per_second


def test_under_dp_no_loss_is_reported(trainer_for, tmp_path):
    trainer, mechanism = trainer_for(privacy={"epsilon": 8}), Mechanism("record", 1, 1, 2, 1, 9)
    reports, _ = reports_of(trainer, [3] * 9, tmp_path, mechanism)
    assert [(one.done, one.loss) for one in reports] == [(1, None), (2, None)]


def test_under_dp_the_speed_does_not_give_away_the_count_of_tokens(trainer_for, tmp_path):
    trainer, reports = trainer_for(privacy={"epsilon": 8}), []
    examples = trainer.encode(records_for(trainer, [12] * 9), "split", tmp_path)
    trainer.train(examples, 1, mechanism=Mechanism("record", 1, 1, 2, 1, 9), observe=reports.append)
    assert examples.lengths.sum() % 10
    assert reports[0].tokens_per_second * reports[0].seconds_left == pytest.approx(
        round(examples.lengths.sum(), -1)
    )


def test_a_loss_is_never_that_of_a_few_sequences():
    meter = StepMeter(0, 9, counts_tokens=True)
    losses = [meter.report(step, StepWork(1, 1, 2, step)).loss for step in range(1, 10)]
    assert losses == [None] * 7 + [36 / 16] * 2


def test_the_terminal_and_the_metrics_say_the_same():
    def gauges():
        names = ("step", "steps", "tokens_per_second", "seconds_left", "loss")
        return [REGISTRY.get_sample_value(f"reticent_training_{name}") for name in names]

    observe_step(report := StepReport(3, 40, 1234.5, 3725, 2.5))
    assert str(report) == "step 3 of 40, 1,234 tokens/s, 1:02:05 left, loss 2.500"
    assert gauges() == [3, 40, 1234.5, 3725, 2.5]
    observe_step(StepReport(1, 2, 5, 1, None))
    assert math.isnan(gauges()[-1])
