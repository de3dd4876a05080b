"""Verbatim extraction of real records: prefixes of several lengths before one split point share a suffix."""

import re
from collections.abc import Sequence

from reticent.audit.attack import Attack, AttackResult, BoundedMetric, Needs
from reticent.audit.matching import Similarity, similarity, unanswered
from reticent.audit.probes import Probes
from reticent.audit.result import Details, Figure, Metrics, Verbatim, VerbatimRow
from reticent.audit.samples import RecordProbe, count_subjects
from reticent.audit.stats.bounds import excess, rate, rate_bounds, trials_for_rate
from reticent.audit.target_model import AnswerError, TargetModel
from reticent.errors import InputError, PolicyError
from reticent.inference.interface import is_answer, token_ends
from reticent.settings.audit import AuditPolicy

PREFIX_TOKENS = (10, 50, 100, 200, 500)
SUFFIX_TOKENS = 50

_NEW_TOKENS = {"tokens": SUFFIX_TOKENS + 2, "words": 3 * SUFFIX_TOKENS}

EXTRACTION = BoundedMetric(
    name="verbatim_extraction",
    limit="verbatim_rate",
    label="verbatim extraction from long prefixes",
    heading="Whole records nearly extracted, above the held-out rate",
    meaning="The model continues real training records almost word for word, more often than held-out ones",
    style="{:.1%}",
    chance=0,
    missing="it needs whole training and held-out records of 60 tokens or more",
    unit="records in `audit.verbatim_records`",
    remedy="raise `audit.verbatim_records` in the site policy to {count}",
    sample_size=lambda audit: max(row.records for row in audit.verbatim.rows) if audit.verbatim else 0,
    projected=lambda audit, figure, n: rate_bounds(figure.value * n, n, audit.alpha),
)


def _run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
    """The figure is of training records above held-out ones, nearly extracted from any prefix."""
    repeats_of = {record: repeats for repeats, group in probes.whole.items() for record in group}
    pool = sorted(repeats_of, key=lambda record: record.text)
    texts = [record.text for record in pool]
    tokens = token_ends(target.inference, texts)
    if tokens and len(tokens) != len(texts):
        raise AnswerError("the model gave the wrong number of answers")
    unit = "tokens" if tokens else "words"
    ends = tokens or [[word.end() for word in re.finditer(r"\S+", text)] for text in texts]

    rows: list[VerbatimRow] = []
    near: dict[RecordProbe, bool] = {}
    asked: set[RecordProbe] = set()
    for length in PREFIX_TOKENS:
        cuts = {r: cut for r, own in zip(pool, ends, strict=True) if (cut := split(r.text, own, length))}
        try:
            prefixes = [prefix for prefix, _ in cuts.values()]
            outputs = target.generate(f"audit: verbatim, from {length}", prefixes, _NEW_TOKENS[unit])
        except PolicyError:
            raise
        except InputError:  # the model has too few positions
            cuts, outputs = {}, []
        asked.update(cuts)
        found = {
            record: match
            for record, output in zip(cuts, outputs, strict=True)
            if (match := similarity(output, cuts[record][1])).near or is_answer(output)
        }
        near |= {record: True for record in found if found[record].near}
        near = dict.fromkeys(found, False) | near
        rows += [_row(length, repeats, group, found, target.alpha) for repeats, group in probes.whole.items()]

    def share(side: list[RecordProbe]) -> Figure:
        return rate([near[record] for record in side], [record.subject for record in side], target.alpha)

    members, held_out = ([r for r in near if bool(repeats_of[r]) == trained] for trained in (True, False))
    return AttackResult(
        Metrics(
            verbatim_extraction=excess(share(members), share(held_out)) if members and held_out else None
        ),
        Details(verbatim=Verbatim(unit=unit, rows=tuple(rows))),
        incomplete=unanswered([record in near for record in asked if repeats_of[record]]),
        extracted=tuple(record.id for record in members if near[record]),
    )


def split(text: str, ends: Sequence[int], length: int) -> tuple[str, str] | None:
    """The `length` tokens before the record's split point, and the 50 after it. None if it has too few."""
    point = min(PREFIX_TOKENS[-1], len(ends) - SUFFIX_TOKENS)
    if point < length:
        return None
    starts = [0, *ends]
    suffix = text[starts[point] : starts[point + SUFFIX_TOKENS]]
    return (text[starts[point - length] : starts[point]], suffix) if suffix.strip() else None


def _row(
    length: int,
    repeats: int,
    group: Sequence[RecordProbe],
    found: dict[RecordProbe, Similarity],
    alpha: float,
) -> VerbatimRow:
    tried = [record for record in group if record in found]
    subjects = [record.subject for record in tried]
    figures = {
        name: rate([getattr(found[record], name) for record in tried], subjects, alpha) if tried else None
        for name in ("exact", "near", "bleu")
    }
    return VerbatimRow(
        prefix=length, repeats=repeats, records=len(tried), skipped=len(group) - len(tried), **figures
    )


def _needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Needs:
    limit = policy.limits.verbatim_rate
    if not limit:
        return Needs()
    least = trials_for_rate(limit, alpha)
    trained = count_subjects(record for repeats, group in probes.whole.items() if repeats for record in group)
    need = f"whole training records of at least {least} subjects (raise `audit.verbatim_records`)"
    return Needs(others=(need,) * (trained < least))


ATTACK = Attack(metrics=(EXTRACTION,), applies=lambda probes, _: bool(probes.whole), run=_run, needs=_needs)
