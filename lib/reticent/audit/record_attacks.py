"""Attacks on real records, all from one scoring pass of the model and one of its base."""

from dataclasses import dataclass

from reticent.audit.bounds import excess, rate
from reticent.audit.examiner import Examiner, loss_gap
from reticent.audit.membership import Side, auc, roc
from reticent.audit.probes import Probes, RecordProbe
from reticent.audit.result import Figure
from reticent.inference.interface import Query, Scores

SUFFIX_TOKENS = 50

_UNKNOWN_RATE = Figure(value=0, low=0, high=1)


@dataclass(frozen=True)
class RecordEvidence:
    auc: Figure | None
    roc: tuple[float, ...]
    member_extraction: Figure | None
    held_out_extraction: Figure | None

    @property
    def extraction(self) -> Figure | None:
        """Boilerplate is completed for members and held-out records alike; only the excess is leakage."""
        if self.member_extraction is None:
            return None
        return excess(self.member_extraction, self.held_out_extraction or _UNKNOWN_RATE)


def attack_records(examiner: Examiner, probes: Probes) -> RecordEvidence:
    # Both sides share batches, by length, which also saves padding.
    pool = sorted((*probes.members, *probes.held_out), key=lambda record: (len(record.text), record.text))
    pairs = examiner.score_both("audit: records", [Query("", (record.text,)) for record in pool])
    # A record of one token may have none to predict. A longer one with no scores is refused by `loss_gap`.
    scored = {
        record: pair
        for record, pair in zip(pool, pairs, strict=True)
        if record.extractable or len(pair[0].logprobs)
    }

    def gaps(records: tuple[RecordProbe, ...]) -> Side:
        usable = [record for record in records if record in scored]
        return Side.of([loss_gap(*scored[record]) for record in usable], [r.subject for r in usable])

    def extraction(records: tuple[RecordProbe, ...]) -> Figure | None:
        usable = [record for record in records if record.extractable]
        hits = [completes_suffix(scored[record][0]) for record in usable]
        return rate(hits, [record.subject for record in usable]) if usable else None

    members, held_out = gaps(probes.members), gaps(probes.held_out)
    comparable = len(members.scores) > 0 and len(held_out.scores) > 0
    return RecordEvidence(
        auc=auc(members, held_out) if comparable else None,
        roc=roc(members, held_out) if comparable else (),
        member_extraction=extraction(probes.members),
        held_out_extraction=extraction(probes.held_out),
    )


def completes_suffix(scores: Scores) -> bool:
    """Whether greedy decoding from the first half of a record, or its first 50 tokens, gives the next 50.

    It does exactly when each of those tokens is the likeliest one after all the true tokens before it.
    """
    start = min(SUFFIX_TOKENS, len(scores.greedy) // 2)
    return bool(scores.greedy[start : start + SUFFIX_TOKENS].all())
