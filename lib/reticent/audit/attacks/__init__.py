"""Every attack, in the order in which they run. To add one, write its file and list it here."""

from reticent.audit.attack import BoundedMetric, Metric
from reticent.audit.attacks import (
    canary_exposure,
    canary_extraction,
    canary_membership,
    epsilon,
    people,
    prompts,
    record_extraction,
    record_membership,
    verbatim,
)

ATTACKS = (
    people.ATTACK,
    epsilon.ATTACK,
    canary_membership.ATTACK,
    record_membership.ATTACK,
    canary_exposure.ATTACK,
    canary_extraction.ATTACK,
    record_extraction.ATTACK,
    prompts.ATTACK,
    verbatim.ATTACK,
)
METRICS: dict[str, Metric] = {metric.name: metric for attack in ATTACKS for metric in attack.metrics}
BOUNDED = {name: metric for name, metric in METRICS.items() if isinstance(metric, BoundedMetric)}
