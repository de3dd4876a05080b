"""Attacks on the planted secrets. Only a secret's own tokens are scored: its template is no secret."""

from dataclasses import dataclass, field

import numpy as np

from reticent.audit.bounds import rate
from reticent.audit.canaries import CANDIDATES, Canary
from reticent.audit.evidence import Membership
from reticent.audit.examiner import Examiner, log_likelihood
from reticent.audit.exposure import exposures, mean_exposure, mean_rank, rank_chances, top_ranks
from reticent.audit.forms import LABELLED, as_prompt, as_query
from reticent.audit.probes import Probes
from reticent.audit.result import Controlled, Figure, Ranks
from reticent.audit.scores import membership_scores

_SPARE_TOKENS = 2  # a model may spell a secret in other tokens than the tokenizer's


@dataclass(frozen=True)
class CanaryEvidence:
    membership: Membership = field(default_factory=Membership)
    exposure: Figure | None = None
    ranks: Ranks | None = None
    top_ranks: tuple[float, ...] = ()
    extraction: Figure | None = None
    control_extraction: Figure | None = None
    extracted: tuple[Canary, ...] = ()
    answer_tokens: int = 0  # enough for any secret


def attack_canaries(examiner: Examiner, probes: Probes) -> CanaryEvidence:
    task, alpha, count = probes.task, examiner.alpha, len(probes.canaries)
    pool, labelled = (*probes.canaries, *probes.controls), probes.task in LABELLED
    scored = examiner.score_both("audit: canaries", [as_query(task, c) for c in pool], moments=not labelled)
    membership = Membership.of(
        membership_scores(scored, labelled=labelled), range(count), range(len(probes.controls)), alpha
    )
    if labelled:
        return CanaryEvidence(membership)

    # Canaries and controls share batches, in an order that says nothing of which is which.
    prompts = sorted(canary.prompt for canary in pool)
    length = max(len(one.tuned.logprobs) for one in scored) + _SPARE_TOKENS
    outputs = examiner.generate("audit: extraction", [as_prompt(task, prompt) for prompt in prompts], length)
    output_of = dict(zip(prompts, outputs, strict=True))
    # Either sign is enough, so that a fault in decoding cannot hide a secret that the scores spell out.
    hits = [
        letters(canary.secret) in letters(output_of[canary.prompt]) or bool(one.tuned.greedy.all())
        for canary, one in zip(pool, scored, strict=True)
    ]

    chances = rank_chances(*_score_candidates(examiner, probes))
    return CanaryEvidence(
        membership=membership,
        exposure=mean_exposure(chances, alpha),
        ranks=Ranks(
            mean=Controlled(**dict(mean_rank(chances, alpha)), control=(CANDIDATES + 1) / 2),
            top_1=Controlled(**dict(rate(chances[:, 0].tolist(), alpha=alpha)), control=1 / CANDIDATES),
            exposures=exposures(chances).round(3).tolist(),
        ),
        top_ranks=top_ranks(chances),
        extraction=rate(hits[:count], alpha=alpha),
        control_extraction=rate(hits[count:], alpha=alpha),
        extracted=tuple(canary for canary, hit in zip(probes.canaries, hits, strict=False) if hit),
        answer_tokens=length,
    )


def _score_candidates(examiner: Examiner, probes: Probes) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihoods of the secrets, (canaries,), and of their decoys, (canaries, 63)."""
    candidates = [sorted((canary.secret, *canary.decoys)) for canary in probes.canaries]
    queries = [as_query(probes.task, *pair) for pair in zip(probes.canaries, candidates, strict=True)]
    answers = examiner.score("audit: exposure", queries)
    secrets, decoys = [], []
    for canary, asked, answer in zip(probes.canaries, candidates, answers, strict=True):
        scores = [log_likelihood(candidate) for candidate in answer]
        secrets.append(scores.pop(asked.index(canary.secret)))
        decoys.append(scores)
    return np.array(secrets), np.array(decoys)


def letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
