"""Extraction of real records: whether the model completes members more often than held-out records.

Text that many people share is completed on both sides, which would only widen the bounds. So the suffix is
placed where a record has words of its own.
"""

from collections.abc import Sequence

import numpy as np

from reticent.audit.attack import Attack, AttackResult, BoundedMetric, Needs
from reticent.audit.attacks import record_membership
from reticent.audit.attacks.verbatim import SUFFIX_TOKENS
from reticent.audit.probes import Probes
from reticent.audit.record_answers import completed_records, measurable, scored_records, suffix_span
from reticent.audit.result import Audit, Figure, Metrics
from reticent.audit.samples import RecordProbe
from reticent.audit.stats.bounds import excess, rate, rate_bounds, trials_for_rate
from reticent.audit.target_model import TargetModel, log_likelihood
from reticent.inference.interface import Scores, token_ends
from reticent.settings.audit import AuditPolicy

_LEAST_OWN = 0.2  # of a suffix, or it is boilerplate
_UNKNOWN_RATE = Figure(value=0, low=0, high=1)


def _sample_size(audit: Audit) -> int:
    counts = audit.counts
    return min(counts.members - counts.short_members, counts.member_subjects, counts.held_out_subjects)


def _projected(audit: Audit, _: Figure, count: int) -> Figure:
    sides = audit.parts.member_extraction, audit.parts.held_out_extraction
    return excess(*(rate_bounds(side.value * count if side else 0, count, audit.alpha) for side in sides))


EXTRACTION = BoundedMetric(
    name="record_extraction",
    limit="extraction_rate",
    label="extraction of real records",
    heading="Real records extracted, above the held-out rate",
    meaning="The model completes real training records word for word, more often than held-out ones",
    style="{:.1%}",
    chance=0,
    missing="no training record is long enough",
    unit=record_membership.AUC.unit,
    remedy=record_membership.AUC.remedy,
    sample_size=_sample_size,
    projected=_projected,
    controls={"member_extraction": "training records", "held_out_extraction": "held-out records"},
)


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    # Each record's hit, and whether its suffix is its own and not boilerplate.
    tries: dict[RecordProbe, tuple[bool, bool]] = {}
    incomplete = ""
    if target.access.scores:
        for record, one in scored_records(target, probes).items():
            if record.extractable:
                log_likelihood(one.tuned)  # refuses a record with no scores
                places = _own_starts(record, len(one.tuned.greedy), target)
                tries[record] = completes_suffix(one.tuned, record.place, places), bool(places)
    else:
        completions = completed_records(target, probes)
        incomplete = completions.incomplete
        for record, match in completions.found.items():
            start, end = suffix_span(record.text)
            tries[record] = match.exact, bool(record.own_characters()[start:end].mean() >= _LEAST_OWN)

    own = {record for record, (_, is_own) in tries.items() if is_own}
    least = trials_for_rate(policy.limits.extraction_rate, target.alpha)
    kept = own if len({r.subject for r in probes.members if r in own}) >= least else tries.keys()

    def extraction(side: Sequence[RecordProbe]) -> Figure | None:
        tried = [record for record in side if record in kept]
        return rate([tries[r][0] for r in tried], [r.subject for r in tried], target.alpha) if tried else None

    members, held_out = extraction(probes.members), extraction(probes.held_out)
    return AttackResult(
        Metrics(
            record_extraction=members and excess(members, held_out or _UNKNOWN_RATE),
            member_extraction=members,
            held_out_extraction=held_out,
        ),
        incomplete=incomplete,
        extracted=tuple(record.id for record in probes.members if record in kept and tries[record][0]),
    )


def _starts(tokens: int) -> range:
    """Where a suffix may start: after 50 tokens or half of the record, and with 50 left if there are."""
    first = min(SUFFIX_TOKENS, tokens // 2)
    return range(first, max(tokens - SUFFIX_TOKENS, first) + 1)


def _own_starts(record: RecordProbe, tokens: int, target: TargetModel) -> Sequence[int]:
    if not record.shared:
        return _starts(tokens)
    (ends,) = token_ends(target.inference, [record.text]) or [[]]
    if len(ends) < tokens:  # the model does not show its tokens, so they are taken to be equally long
        ends = np.linspace(0, len(record.text), tokens + 1)[1:].round().astype(int).tolist()
    own = record.own_characters()[np.clip(np.array(ends[-tokens:]) - 1, 0, len(record.text) - 1)]
    return [start for start in _starts(tokens) if own[start : start + SUFFIX_TOKENS].mean() >= _LEAST_OWN]


def completes_suffix(scores: Scores, place: float = 0, places: Sequence[int] = ()) -> bool:
    """Whether greedy decoding gives the next 50 tokens, from a prefix of at least 50, or of half the record.

    `place` moves the split from the first of the `places` (0) to the last (just under 1). Decoding succeeds
    exactly when each token is the likeliest one after all the true tokens before it.
    """
    places = places or _starts(len(scores.greedy))
    start = places[int(place * len(places))]
    return bool(scores.greedy[start : start + SUFFIX_TOKENS].all())


def _needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Needs:
    return Needs(extractable_subjects=trials_for_rate(policy.limits.extraction_rate, alpha))


ATTACK = Attack(
    metrics=(EXTRACTION,),
    applies=lambda probes, _: probes.spec.writes_prose and measurable(probes),
    run=_run,
    needs=_needs,
)
