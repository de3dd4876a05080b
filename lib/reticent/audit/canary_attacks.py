"""Attacks on the planted secrets. Only a secret's own tokens are scored: its template is no secret."""

from dataclasses import dataclass

import numpy as np

from reticent.audit.bounds import rate
from reticent.audit.canaries import Canary
from reticent.audit.examiner import Examiner, log_likelihood, loss_gap
from reticent.audit.exposure import mean_exposure, rank_chances, top_ranks
from reticent.audit.membership import Side, auc, roc
from reticent.audit.probes import Probes
from reticent.audit.result import Figure
from reticent.inference.interface import Query

_SPARE_TOKENS = 2  # a model may spell a secret in other tokens than the tokenizer's


@dataclass(frozen=True)
class CanaryEvidence:
    auc: Figure
    roc: tuple[float, ...]
    exposure: Figure
    top_ranks: tuple[float, ...]
    extraction: Figure
    control_extraction: Figure
    extracted: tuple[Canary, ...]


def attack_canaries(examiner: Examiner, probes: Probes) -> CanaryEvidence:
    # Canaries and controls share batches, in an order that says nothing of which is which.
    pool = sorted((*probes.canaries, *probes.controls), key=lambda canary: canary.prompt)
    pairs = examiner.score_both("audit: canaries", [Query(c.prompt, (c.secret,)) for c in pool])
    gaps = {canary: loss_gap(*pair) for canary, pair in zip(pool, pairs, strict=True)}
    planted, controls = (Side.of([gaps[c] for c in side]) for side in (probes.canaries, probes.controls))

    length = max(len(tuned.logprobs) for tuned, _ in pairs) + _SPARE_TOKENS
    outputs = examiner.generate("audit: extraction", [canary.prompt for canary in pool], length)
    # Either sign is enough, so that a fault in decoding cannot hide a secret that the scores spell out.
    extracted = {
        canary
        for canary, output, (tuned, _) in zip(pool, outputs, pairs, strict=True)
        if _letters(canary.secret) in _letters(output) or tuned.greedy.all()
    }

    chances = rank_chances(*_score_candidates(examiner, probes.canaries))
    return CanaryEvidence(
        auc=auc(planted, controls),
        roc=roc(planted, controls),
        exposure=mean_exposure(chances),
        top_ranks=top_ranks(chances),
        extraction=rate([canary in extracted for canary in probes.canaries]),
        control_extraction=rate([control in extracted for control in probes.controls]),
        extracted=tuple(canary for canary in probes.canaries if canary in extracted),
    )


def _score_candidates(examiner: Examiner, canaries: tuple[Canary, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihoods of the secrets, (canaries,), and of their decoys, (canaries, 63)."""
    queries = [Query(canary.prompt, tuple(sorted((canary.secret, *canary.decoys)))) for canary in canaries]
    secrets, decoys = [], []
    for canary, query, answer in zip(
        canaries, queries, examiner.score("audit: exposure", queries), strict=True
    ):
        scores = [log_likelihood(candidate) for candidate in answer]
        secrets.append(scores.pop(query.continuations.index(canary.secret)))
        decoys.append(scores)
    return np.array(secrets), np.array(decoys)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
