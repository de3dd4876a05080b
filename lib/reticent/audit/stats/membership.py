"""Membership inference: a score for each probe, where a higher one says "member", and its figures."""

import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reticent.audit.result import Figure, MembershipAttack, ScoreName
from reticent.audit.stats.auc import ScoreSample, auc, roc, threshold_figures
from reticent.audit.stats.bounds import highest
from reticent.audit.target_model import Scored, log_likelihood
from reticent.inference.interface import Scores

# Light tuning shows best against the base model. Heavy tuning erases the base's preferences, so that
# subtracting them only adds noise, and then the plain loss is the stronger attack. The gate takes the worst.
GATED_SCORES: tuple[ScoreName, ...] = ("reference", "loss", "label", "completion")

_LOWEST_SHARE = 0.2  # the K of Min-K%++
_LEAST_VARIANCE = 1e-12


def membership_scores(probes: Sequence[Scored], *, labelled: bool) -> dict[ScoreName, NDArray[np.float64]]:
    """Every score that the answers allow. No score depends on which probes are members."""
    totals = np.array([log_likelihood(probe.tuned) for probe in probes])
    tokens = np.array([len(probe.tuned.logprobs) for probe in probes])
    bases = [probe.base for probe in probes if probe.base is not None]
    scores: dict[ScoreName, NDArray[np.float64]] = {}
    if bases:
        base_totals = np.array([log_likelihood(base) for base in bases])
        scores["reference"] = (totals - base_totals) / tokens
    scores["loss"] = totals / tokens
    if labelled:
        scores["label"] = _rank_within(totals, [probe.text for probe in probes])
    else:
        scores["zlib"] = totals / tokens / [len(zlib.compress(probe.text.encode())) for probe in probes]
        if all(_has_moments(probe.tuned) for probe in probes):
            scores["min_k"] = np.array([min_k(probe.tuned) for probe in probes])
    if bases:
        scores["base"] = base_totals / [len(base.logprobs) for base in bases]
    return scores


def min_k(scores: Scores) -> float:
    """Min-K%++ (Zhang and others, 2024): the mean of the lowest fifth of the tokens' (log p − μ) / σ."""
    deviations = np.sqrt(np.maximum(scores.vocab_variance, _LEAST_VARIANCE), dtype=np.float64)
    standard = np.sort((scores.logprobs - scores.vocab_mean) / deviations)
    return float(standard[: math.ceil(_LOWEST_SHARE * len(standard))].mean())


def _has_moments(scores: Scores) -> bool:
    moments = (scores.vocab_mean, scores.vocab_variance)
    return all(one.shape == scores.logprobs.shape and np.isfinite(one).all() for one in moments)


def _rank_within(values: NDArray[np.float64], labels: Sequence[str]) -> NDArray[np.float64]:
    """Each value's quantile among those of its label. A rare label scores low even when it is memorised."""
    ranks, kinds = np.empty_like(values), np.array(labels)
    for label in set(labels):
        own = values[kinds == label]
        ordered = np.sort(own)
        ranks[kinds == label] = (ordered.searchsorted(own) + ordered.searchsorted(own, "right")) / (
            2 * len(own)
        )
    return ranks


@dataclass(frozen=True)
class MembershipResult:
    """The figures of every membership score on one set of probes, and the AUC that the gate judges."""

    attacks: dict[ScoreName, MembershipAttack] = field(default_factory=dict)
    auc: Figure | None = None  # the worst of the gated scores
    roc: tuple[float, ...] = ()  # of that score

    def auc_of(self, score: ScoreName) -> Figure | None:
        return self.attacks[score].auc if score in self.attacks else None

    @classmethod
    def of(
        cls,
        scores: Mapping[ScoreName, NDArray[np.float64]],
        members: Sequence[Hashable],
        others: Sequence[Hashable],
        alpha: float,
    ) -> "MembershipResult":
        """Each array holds the members' scores and then the others'. The sequences name their subjects."""
        if not (members and others):
            return cls()
        sides = {
            name: (
                ScoreSample.of(values[: len(members)], members),
                ScoreSample.of(values[len(members) :], others),
            )
            for name, values in scores.items()
        }
        attacks = {
            name: MembershipAttack(auc=auc(*pair, alpha), **threshold_figures(*pair, alpha))
            for name, pair in sides.items()
        }
        gated = [name for name in attacks if name in GATED_SCORES]
        strongest = max(gated, key=lambda name: attacks[name].auc.value)
        return cls(attacks, highest([attacks[name].auc for name in gated]), roc(*sides[strongest]))
