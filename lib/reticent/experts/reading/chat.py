"""Reads a chat's turns as one case: a follow-up changes the row that came before it."""

from collections.abc import Sequence
from dataclasses import replace

from reticent.experts.reading import english
from reticent.experts.reading.clauses import Clauses
from reticent.experts.reading.reader import QuestionReader
from reticent.experts.reading.result import FEW_FEATURES, NOTHING_READ, Doubt, Reading, missing_required
from reticent.experts.words import split_words, tidy

_SHORT_TURN = 2  # values
_CUT = Doubt(
    "The chat is too long to read from its start, so values may be missing; describe the whole case."
)


def read_chat(reader: QuestionReader, turns: Sequence[str], *, is_cut: bool = False) -> Reading:
    """The case as it stands after the last of the user's turns. If `is_cut`, earlier ones were left out."""
    case: Reading | None = None
    for turn in turns:
        clauses = Clauses(tidy(turn), split_words(turn))
        reading = reader.read(turn)
        if case and case.stated and _follows(clauses, reading, case):
            case = _merged(case, reader.read(turn, _expected(case, clauses), follows=True), clauses)
        elif (
            clauses.has(english.FOLLOW_UPS, range(min(3, len(clauses.texts))))
            and len(reading.stated) <= _SHORT_TURN
        ):
            lost = Doubt("This seems to follow up on a case that was not given; describe the whole case.")
            case = replace(reading, doubts=(lost, *reading.doubts))
        else:
            case = reading
            is_cut &= len(reading.stated) <= _SHORT_TURN
        empty = [] if case.stated else [NOTHING_READ]
        case = replace(case, doubts=(*missing_required(reader.schema, case.stated), *case.doubts, *empty))
    assert case is not None
    return replace(case, doubts=(*case.doubts, _CUT)) if is_cut and not _confirms(clauses) else case


def _expected(case: Reading, clauses: Clauses) -> set[str]:
    """The features that were asked back for. A bare yes or no otherwise answers "Is that right?"."""
    asked = [doubt for doubt in case.doubts if doubt.withholds]
    words = [word for word in clauses.texts if word[0].isalnum()]
    if not asked and not (len(words) == 1 and words[0].isalpha() and words[0] in english.YES | english.NO):
        asked = list(case.doubts)
    return {name for doubt in asked if len(doubt.features) <= FEW_FEATURES for name in doubt.features}


def _confirms(clauses: Clauses) -> bool:
    """As "yes" and "that's right" do, but not "not right" or "smoker: yes"."""
    found = next(clauses.find(english.CONFIRMATIONS, range(min(4, len(clauses.texts)))), None)
    return (
        found is not None
        and set(clauses.texts[: found.start]) <= english.BEFORE_A_CONFIRMATION
        and clauses.at(found.stop)
        in ("", ",", ".", *english.PLAIN, *(one[0] for one in english.CONFIRMATIONS))
        and not clauses.has(english.FOLLOW_UPS)
    )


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
    # While a label is withheld, a chat shows no other doubt, so none can be confirmed.
    confirms = _confirms(clauses) and not any(doubt.withholds for doubt in case.doubts)
    kept = [doubt for doubt in case.doubts if not (doubt.withholds or confirms or doubt.features & changed)]
    if not changed and not _confirms(clauses) and not turn.doubts:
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
        is_reworded=case.is_reworded or (turn.is_reworded and bool(changed)),
    )
