"""The model's answers on real records, which membership inference and extraction both read."""

import re
from dataclasses import dataclass

from reticent.audit.matching import Similarity, similarity, unanswered
from reticent.audit.probes import Probes
from reticent.audit.samples import RecordProbe
from reticent.audit.target_model import Scored, TargetModel
from reticent.inference.interface import Query, is_answer

_SUFFIX_WORDS = 30  # about 50 tokens
_TOKENS_A_WORD = 4  # at most, in all but odd texts


@dataclass(frozen=True, repr=False)
class Completions:
    """How nearly a model that gives only text completed each record. Unanswered records are left out."""

    found: dict[RecordProbe, Similarity]
    incomplete: str


def measurable(probes: Probes) -> bool:
    extractable = probes.spec.writes_prose and any(record.extractable for record in probes.members)
    return bool(probes.members and (probes.held_out or extractable))


def scored_records(target: TargetModel, probes: Probes) -> dict[RecordProbe, Scored]:
    pool = (*probes.members, *probes.held_out)
    queries = [Query(record.prompt, (record.text,), target.access.bare) for record in pool]
    answers = target.score_both("audit: records", queries, moments=not probes.spec.gives_label)
    # A note of one token may have none to predict. Any other record with no scores is refused by its reader.
    return {
        record: one
        for record, one in zip(pool, answers, strict=True)
        if not probes.spec.continues_text or record.extractable or len(one.tuned.logprobs)
    }


def completed_records(target: TargetModel, probes: Probes) -> Completions:
    pool = sorted((r for r in (*probes.members, *probes.held_out) if r.extractable), key=lambda r: r.text)
    spans = [suffix_span(record.text) for record in pool]
    prefixes = [record.text[:start] for record, (start, _) in zip(pool, spans, strict=True)]
    outputs = target.generate("audit: records", prefixes, _SUFFIX_WORDS * _TOKENS_A_WORD)
    found = {}
    for record, (start, end), output in zip(pool, spans, outputs, strict=True):
        if (match := similarity(output, record.text[start:end])).near or is_answer(output):
            found[record] = match
    # By side, or silence about members alone could hide behind the answers about everyone else.
    sides = ([r in found for r in side if r.extractable] for side in (probes.members, probes.held_out))
    return Completions(found, next(filter(None, map(unanswered, sides)), ""))


def suffix_span(text: str) -> tuple[int, int]:
    """The characters that a model with no scores is asked to complete."""
    ends = [word.end() for word in re.finditer(r"\S+", text)]
    if len(ends) < 4:  # a script without spaces
        ends = list(range(1, len(text) + 1))
    start = min(_SUFFIX_WORDS, len(ends) // 2)
    return ends[start - 1], ends[: start + _SUFFIX_WORDS][-1]
