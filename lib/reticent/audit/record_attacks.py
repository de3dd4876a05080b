"""Attacks on real records: one scoring pass of the model and one of its base, or else one of generation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from reticent.audit.bounds import excess, rate
from reticent.audit.evidence import Membership
from reticent.audit.examiner import Examiner
from reticent.audit.forms import LABELLED, WRITTEN
from reticent.audit.probes import Probes
from reticent.audit.result import Figure
from reticent.audit.samples import RecordProbe
from reticent.audit.scores import membership_scores
from reticent.audit.verbatim import SUFFIX_TOKENS, likeness
from reticent.inference.interface import Query, Scores

_SUFFIX_WORDS = 30  # about 50 tokens
_TOKENS_A_WORD = 4  # at most, in all but odd texts

_UNKNOWN_RATE = Figure(value=0, low=0, high=1)


@dataclass(frozen=True)
class RecordEvidence:
    membership: Membership = field(default_factory=Membership)
    member_extraction: Figure | None = None
    held_out_extraction: Figure | None = None
    extracted: tuple[str, ...] = field(default=(), repr=False)  # members' ids

    @property
    def extraction(self) -> Figure | None:
        """Boilerplate is completed for members and held-out records alike; only the excess is leakage."""
        if self.member_extraction is None:
            return None
        return excess(self.member_extraction, self.held_out_extraction or _UNKNOWN_RATE)


def attack_records(examiner: Examiner, probes: Probes) -> RecordEvidence:
    if not examiner.access.scores:
        return _attack_by_completion(examiner, probes)
    pool, labelled = (*probes.members, *probes.held_out), probes.task in LABELLED
    queries = [Query(record.prompt, (record.text,), examiner.access.bare) for record in pool]
    answers = examiner.score_both("audit: records", queries, moments=not labelled)
    # A note of one token may have none to predict. Any other record with no scores is refused below.
    scored = {
        record: one
        for record, one in zip(pool, answers, strict=True)
        if probes.task != "text" or record.extractable or len(one.tuned.logprobs)
    }
    members, held_out = ([r for r in side if r in scored] for side in (probes.members, probes.held_out))
    scores = membership_scores([scored[record] for record in (*members, *held_out)], labelled=labelled)
    long = [record for record in pool if record.extractable and probes.task in WRITTEN]
    return _evidence(
        Membership.of(scores, [r.subject for r in members], [r.subject for r in held_out], examiner.alpha),
        {record: completes_suffix(scored[record].tuned, record.place) for record in long},
        probes,
        examiner.alpha,
    )


def completes_suffix(scores: Scores, place: float = 0) -> bool:
    """Whether greedy decoding gives the next 50 tokens, from a prefix of at least 50, or of half the record.

    `place` moves the split from that earliest point (0) to the last that leaves 50 tokens (just under 1).
    Decoding succeeds exactly when each token is the likeliest one after all the true tokens before it.
    """
    start = min(SUFFIX_TOKENS, len(scores.greedy) // 2)
    start += int(place * (max(len(scores.greedy) - SUFFIX_TOKENS - start, 0) + 1))
    return bool(scores.greedy[start : start + SUFFIX_TOKENS].all())


def _attack_by_completion(examiner: Examiner, probes: Probes) -> RecordEvidence:
    """For a model that gives only text. A record's score is the BLEU of its completion."""
    members, held_out = ([r for r in side if r.extractable] for side in (probes.members, probes.held_out))
    pool = sorted((*members, *held_out), key=lambda record: record.text)
    halves = [_halves(record.text) for record in pool]
    outputs = examiner.generate("audit: records", [p for p, _ in halves], _SUFFIX_WORDS * _TOKENS_A_WORD)
    found = {r: likeness(output, half[1]) for r, output, half in zip(pool, outputs, halves, strict=True)}
    scores = np.array([found[record].bleu for record in (*members, *held_out)])
    subjects = [r.subject for r in members], [r.subject for r in held_out]
    return _evidence(
        Membership.of({"completion": scores}, *subjects, examiner.alpha),
        {record: found[record].exact for record in pool},
        probes,
        examiner.alpha,
    )


def _halves(text: str) -> tuple[str, str]:
    ends = [word.end() for word in re.finditer(r"\S+", text)]
    if len(ends) < 4:  # a script without spaces
        ends = list(range(1, len(text) + 1))
    start = min(_SUFFIX_WORDS, len(ends) // 2)
    return text[: ends[start - 1]], text[ends[start - 1] : ends[: start + _SUFFIX_WORDS][-1]]


def _evidence(
    membership: Membership, hits: Mapping[RecordProbe, bool], probes: Probes, alpha: float
) -> RecordEvidence:
    def extraction(side: tuple[RecordProbe, ...]) -> Figure | None:
        tried = [record for record in side if record in hits]
        return rate([hits[r] for r in tried], [r.subject for r in tried], alpha) if tried else None

    extracted = tuple(record.id for record in probes.members if hits.get(record))
    return RecordEvidence(membership, extraction(probes.members), extraction(probes.held_out), extracted)
