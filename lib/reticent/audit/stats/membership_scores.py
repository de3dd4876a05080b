"""Membership scores: one number for each probe, where a higher one says "member"."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reticent.audit.result import ScoreName
from reticent.audit.target_model import Scored, log_likelihood
from reticent.inference.interface import Scores

# Light tuning shows best against the base model. Heavy tuning erases the base's preferences, so that
# subtracting them only adds noise, and then the plain loss is the stronger attack. The gate takes the worst.
GATED_SCORES: tuple[ScoreName, ...] = ("reference", "loss", "label", "completion")

_LOWEST_SHARE = 0.2  # the K of Min-K%++
_LEAST_VARIANCE = 1e-12


def membership_scores(probes: Sequence[Scored], *, labelled: bool) -> dict[ScoreName, NDArray[np.float64]]:
    """Every score that the answers allow. None of them knows which probes are members."""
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
