"""The latest audit's figures, for the institution's own Prometheus."""

from prometheus_client import Counter, Gauge

from reticent.audit import Audit, Figure
from reticent.audit.result import HEADLINE_FIGURES
from reticent.identity.statements import FINDINGS
from reticent.monitoring.metrics import init_labels

VERDICTS = init_labels(Counter("reticent_verdicts", "Verdicts reached", ["verdict"]), FINDINGS)
LEAKAGE = Gauge("reticent_leakage", "The gate's figures in the latest audit", ["figure", "bound"])
LIMITS = Gauge("reticent_leakage_limit", "The limits that the latest audit was judged by", ["figure"])
PARTS = Gauge("reticent_leakage_part", "Every measurement of the latest audit", ["part", "bound"])
EPSILON = Gauge("reticent_audited_epsilon", "ε as claimed, and its one-run lower bound", ["kind"])
PEOPLE = Gauge("reticent_audited_people", "People whose own secrets the latest audit attacked", ["outcome"])
ROUND = Gauge("reticent_audited_round", "The round whose model the latest audit probed")


def observe(audit: Audit, round_number: int) -> None:
    VERDICTS.labels(audit.verdict).inc()
    show(audit, round_number)


def show(audit: Audit, round_number: int) -> None:
    ROUND.set(round_number)
    for gauge in (LEAKAGE, LIMITS, PARTS, EPSILON):
        gauge.clear()
    for name in HEADLINE_FIGURES:
        _set(LEAKAGE, name, getattr(audit, name))
    for outcome, count in audit.people:
        PEOPLE.labels(outcome).set(count)
    for name, part in audit.parts:
        _set(PARTS, name, part)
    for name, limit in audit.limits:
        if limit is not None:
            LIMITS.labels(name).set(limit)
    if audit.epsilon:
        EPSILON.labels("claimed").set(audit.epsilon.claimed)
        EPSILON.labels("lower_bound").set(audit.epsilon.lower_bound)


def _set(gauge: Gauge, name: str, figure: Figure | None) -> None:
    for bound, value in figure or ():
        gauge.labels(name, bound).set(value)
