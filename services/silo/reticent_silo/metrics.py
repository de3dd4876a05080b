"""What the silo tells its institution's own Prometheus."""

import math
from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

from reticent.federation.phases import UNFINISHED, stage_name
from reticent.identity.statements import FINDINGS
from reticent.monitoring.metrics import LONG_SECONDS, init_labels
from reticent.privacy.budget import BudgetStatus
from reticent.training.steps import StepReport
from reticent.training.trainer import TrainingStats
from reticent.v1.aggregator_pb2 import Stage

LEFT = "left"

REACHABLE = Gauge("reticent_aggregator_reachable", "1 if the aggregator answered the latest poll")
AWAITING = Gauge(
    "reticent_awaiting_officer", "1 while a job waits for an approval or a sign-off at this site"
)
JOBS = Counter("reticent_silo_jobs", "Jobs that ended for this silo, by outcome", ["outcome"])
FAILED_CHECKS = Counter("reticent_failed_sum_checks", "Encrypted sums that this silo refused to decrypt")
ROUNDS = Counter("reticent_rounds_trained", "Rounds that this silo has trained")
SECONDS = Histogram("reticent_training_seconds", "To train one round", buckets=LONG_SECONDS)
SPEED = Gauge("reticent_training_tokens_per_second", "In the latest round")
STEP = Gauge("reticent_training_step", "Steps done in the latest round")
STEPS = Gauge("reticent_training_steps", "Steps that the latest round has in all")
TIME_LEFT = Gauge("reticent_training_seconds_left", "Until the round is trained")
LOSS = Gauge("reticent_training_loss", "Of the latest steps; NaN under DP")
AUDITS = Counter("reticent_later_audits", "Audits of released models", ["verdict"])
SPENT = Gauge("reticent_epsilon_spent", "ε of the rounds that began", ["population"])
HELD = Gauge("reticent_epsilon_held", "ε that is spent or reserved", ["population"])
CAP = Gauge("reticent_epsilon_cap", "The site policy's cap on ε", ["population"])
REMAINING = Gauge("reticent_epsilon_left", "The cap, less what is spent or reserved", ["population"])
UNPROTECTED = Gauge("reticent_jobs_without_dp", "Jobs that no ε bounds", ["population"])

init_labels(
    JOBS, [LEFT, *(stage_name(stage) for stage in Stage.values() if stage and stage not in UNFINISHED)]
)
init_labels(AUDITS, FINDINGS)


def observe_round(stats: TrainingStats) -> None:
    ROUNDS.inc()
    SECONDS.observe(stats.seconds)
    TIME_LEFT.set(0)


def observe_step(report: StepReport) -> None:
    STEP.set(report.done)
    STEPS.set(report.total)
    SPEED.set(report.tokens_per_second or 0)
    TIME_LEFT.set(report.seconds_left)
    LOSS.set(math.nan if report.loss is None else report.loss)


class BudgetGauges:
    """Shows each population's budget, and drops the figures of one that is gone."""

    def __init__(self) -> None:
        self._shown: set[tuple[Gauge, str]] = set()

    def show(self, statuses: Mapping[str, BudgetStatus]) -> None:
        values: dict[tuple[Gauge, str], float] = {}
        for name, one in statuses.items():
            values[SPENT, name], values[HELD, name] = one.epsilon, one.epsilon_with_reserved
            values[UNPROTECTED, name] = one.jobs_without_dp
            if one.cap is not None:
                values[CAP, name] = one.cap
                values[REMAINING, name] = max(0.0, one.cap - one.epsilon_with_reserved)
        for gauge, name in self._shown - values.keys():
            gauge.remove(name)
        for (gauge, name), value in values.items():
            gauge.labels(name).set(value)
        self._shown = set(values)
