"""Reads a chat's turns as one case: a follow-up changes the row that came before it."""

from collections.abc import Sequence
from dataclasses import replace

from reticent.experts.reading import english
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.reader import QuestionReader
from reticent.experts.reading.result import FEW_FEATURES, NOTHING_READ, Doubt, Reading, missing_required
from reticent.experts.words import split_words, tidy

_SHORT_TURN = 2  # values


def read_chat(reader: QuestionReader, turns: Sequence[str]) -> Reading:
    """The case as it stands after the last of the user's turns."""
    case: Reading | None = None
    for turn in turns:
        clauses = Clauses(tidy(turn), split_words(turn))
        reading = reader.read(turn)
        if case and case.stated and _follows(clauses, reading, case):
            expected = {
                name
                for doubt in case.doubts
                if len(doubt.features) <= FEW_FEATURES
                for name in doubt.features
            }
            case = _merged(case, reader.read(turn, expected, follows=True), clauses)
        elif (
            clauses.has(english.FOLLOW_UPS, range(min(3, len(clauses.texts))))
            and len(reading.stated) <= _SHORT_TURN
        ):
            lost = Doubt("This seems to follow up on a case that was not given; describe the whole case.")
            case = replace(reading, doubts=(lost, *reading.doubts))
        else:
            case = reading
        empty = [] if case.stated else [NOTHING_READ]
        case = replace(case, doubts=(*missing_required(reader.schema, case.stated), *case.doubts, *empty))
    assert case is not None
    return case


def _follows(clauses: Clauses, reading: Reading, case: Reading) -> bool:
    opening = range(min(3, len(clauses.texts)))
    is_several = any(doubt.withholds and not doubt.features for doubt in case.doubts)
    if is_several or clauses.has(english.NEW_CASES, opening):
        return False
    is_short = len(reading.stated) <= max(_SHORT_TURN, len(case.stated) / 2)
    introduces = clauses.at(0) in ("a", "an") or clauses.texts[2:3] in (["a"], ["an"])
    if introduces and len(reading.stated) > _SHORT_TURN:
        return False
    if clauses.has(english.FOLLOW_UPS):
        return is_short or clauses.has(english.FOLLOW_UPS, opening)
    if reading.off_topic and clauses.at(0) not in english.CONTINUATIONS:
        return False
    if not reading.stated and not reading.retracted:
        is_reply = clauses.has(english.CONFIRMATIONS, opening) or len(clauses.texts) <= 4
        return (bool(case.doubts) and is_reply) or clauses.at(0) in ("and", "but", "if")
    if clauses.at(0) in english.CONTINUATIONS | english.HE | english.SHE:
        return is_short
    is_new = not set(reading.stated) & set(case.stated)
    return is_short and (not reading.on_topic or is_new or (bool(case.doubts) and "?" not in clauses.texts))


def _merged(case: Reading, turn: Reading, clauses: Clauses) -> Reading:
    changed = {*turn.stated, *turn.retracted}
    confirms = clauses.has(english.CONFIRMATIONS, range(min(3, len(clauses.texts)))) and not clauses.has(
        english.FOLLOW_UPS
    )
    kept = [doubt for doubt in case.doubts if not (doubt.withholds or confirms or doubt.features & changed)]
    if not changed and not confirms and not turn.doubts:
        kept.append(Doubt("No value was read from the last message, so the case is as it was."))
    has_number = any(word.is_numeral for word in clauses.words)
    if has_number and (relative := english.CHANGES & set(clauses.texts)) and changed:
        names = ", ".join(sorted(changed))
        kept.append(
            Doubt(
                f'"{min(relative)}" may mean a change, but {names} was read as the new value.',
                frozenset(changed),
            )
        )
    return Reading(
        case.features | {name: turn.features[name] for name in changed},
        {name: words for name, words in case.sources.items() if name not in changed} | turn.sources,
        (*turn.doubts, *kept),
        on_topic=case.on_topic or turn.on_topic,
    )
