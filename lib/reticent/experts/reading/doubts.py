"""Looks for what a reading leaves unexplained. Each finding is a sentence for whoever asked."""

from collections.abc import Iterator, Mapping, Sequence

from reticent.experts.reading import english
from reticent.experts.reading.asides import is_aside, label_of
from reticent.experts.reading.evidence import READ, SURE, Candidate, Evidence
from reticent.experts.reading.numbers import fits
from reticent.experts.reading.quantities import Quantity
from reticent.experts.reading.result import FEW_FEATURES, Doubt, shown
from reticent.experts.reading.units import dimension

# The similarities below which a number's label is not another name for a feature: a word, and a short form.
_OTHER_THING, _OTHER_CODE = 0.35, 0.2
_RELATED = 0.5  # the similarity from which spare words may be a value of a feature that was not read
_FAR_BEHIND, _UNCONVERTED_BEHIND, _CLOSE_BEHIND = 2.5, 0.7, 0.3  # in score
_PAIRS = frozenset(("or", "and", "vs", "versus"))
_NAMED, _NAMED_OUTRIGHT = 0.55, 0.95
_SHORT = 6  # words


def is_rival(other: Candidate, chosen: Candidate) -> bool:
    """Whether another candidate for the same feature is too strong to pass over in silence."""
    return not other.is_inferred and other.score >= max(SURE, chosen.score - _FAR_BEHIND)


def of_choices(
    evidence: Evidence, chosen: Mapping[int, Candidate], candidates: Sequence[Candidate]
) -> Iterator[Doubt]:
    """Values that have a rival, and values that rest on little."""
    clauses, columns = evidence.clauses, evidence.terms.columns
    spoken_for = {at for one in chosen.values() for at in one.span}
    contests = []
    for place, one in chosen.items():
        name, said, value = columns[place].name, clauses.quote(one.span), shown(one.value)
        rivals = [
            other
            for other in candidates
            if other.column == place and other.value not in (None, one.value)
            if other.at not in spoken_for and is_rival(other, one)
        ]
        if rivals and one.value is not None:
            contests.append(range(*sorted((one.at, rivals[0].at))))
            rival = clauses.quote(rivals[0].span)
            yield Doubt(f'Both "{said}" and "{rival}" could be {name}; {value} was used.', frozenset({name}))
        elif one.doubt:
            yield Doubt(one.doubt, frozenset({name}))
        elif (swap := _other_feature(evidence, one, chosen, candidates)) is not None:
            other = columns[swap].name
            yield Doubt(f'"{said}" was read as {name}, but could be {other}.', frozenset({name, other}))
        elif (
            one.score < SURE
            and one.value is not None
            and not _by_elimination(evidence, one, chosen, candidates)
        ):
            yield Doubt(f'"{said}" was read as {name} = {value}, which is a guess.', frozenset({name}))
    if contests and _are_cases(evidence, contests):
        yield Doubt("The question seems to describe several cases; ask about one at a time.", withholds=True)


def _other_feature(
    evidence: Evidence, one: Candidate, chosen: Mapping[int, Candidate], candidates: Sequence[Candidate]
) -> int | None:
    """A feature that the same words state nearly as well, if it is unread or the two could change places."""
    written = evidence.clauses.words[one.at].number
    for other in candidates:
        # A feature that takes the number as it was written may lie further behind one that converts it.
        behind = _UNCONVERTED_BEHIND if other.value == written != one.value else _CLOSE_BEHIND
        if other.at != one.at or other.column == one.column or other.score < max(READ, one.score - behind):
            continue
        if (held := chosen.get(other.column)) is None:
            return other.column
        back = [each.score for each in candidates if each.column == one.column and each.at == held.at]
        if (
            back
            and held.value != one.value
            and other.score + max(back) > one.score + held.score - _CLOSE_BEHIND
        ):
            return other.column
    return None


def _by_elimination(
    evidence: Evidence, one: Candidate, chosen: Mapping[int, Candidate], candidates: Sequence[Candidate]
) -> bool:
    """Whether it is a number with a unit and no label, which no other feature is left to take."""
    has_unit = any(each.at == one.at and not each.is_bare for each in evidence.quantities)
    others = (other for other in candidates if other.at == one.at and other.column not in chosen)
    is_open = any(other.score >= READ / 2 for other in others)
    is_plain = (
        not any(map(evidence.is_foreign, evidence.nearby(one.span)))
        or evidence.terms.columns[one.column].is_money
    )
    return has_unit and is_plain and not one.is_inferred and not is_open


def _are_cases(evidence: Evidence, contests: Sequence[range]) -> bool:
    """Whether rival values are those of several cases. A contest is the words from a value to its rival."""
    clauses = evidence.clauses
    alternatives = sum("or" in clauses.texts[one.start : one.stop] for one in contests)
    is_plural = clauses.at(clauses.ask.start) in english.COMPARISONS or bool(
        english.GROUPS & set(clauses.texts)
    )
    is_pair = len(contests) >= 2 or any(_PAIRS & set(clauses.texts[one.start : one.stop]) for one in contests)
    return len(contests) >= 3 or alternatives >= 2 or (is_plural and is_pair)


def of_numbers(
    evidence: Evidence, quantities: Sequence[Quantity], chosen: Mapping[int, Candidate], used: set[int]
) -> Iterator[Doubt]:
    """Each number that was not used, unless its words show that it is about something else."""
    for quantity in quantities:
        if quantity.is_implied or quantity.at in used or is_aside(evidence, quantity):
            continue
        label, span = label_of(evidence, quantity), quantity.span
        if evidence.clauses.at(span.start - 1) == "not" and not used.isdisjoint(
            range(span.start - 4, span.start)
        ):
            continue  # "36 months, not 60"
        named = evidence.naming(evidence.nearby(span)) >= 0.5
        possible = [
            column.name
            for place, column in enumerate(evidence.terms.columns)
            if (named[place] and column.takes_numbers)
            or (place not in chosen and _could_have(evidence, place, quantity, label))
        ]
        if evidence.clauses.quote(span).lower() in ("one", "once", "first", "second") and not named.any():
            continue
        if label is not None and _says_what_else(evidence, quantity, label, possible):
            continue
        is_measure = any(dimension(one.base) not in ("", "[money]") for one in quantity.units)
        if not possible and (is_measure or label is not None):
            continue
        span = span if label is None else range(min(label, span.start), max(label + 1, span.stop))
        text = f'"{evidence.clauses.quote(span)}" was not used.'
        if 0 < len(possible) <= FEW_FEATURES:
            example = f"{possible[0]}: {evidence.clauses.quote(quantity.span)}"
            text += f' If it is {" or ".join(possible)}, name that, as in "{example}".'
        yield Doubt(text, frozenset(possible))


def _could_have(evidence: Evidence, place: int, quantity: Quantity, label: int | None) -> bool:
    columns, column = evidence.terms.columns, evidence.terms.columns[place]
    if not column.takes_numbers or not fits(column, quantity):
        return False
    if column.unit.base:  # nothing that has a unit is counted in dogs
        return not (quantity.is_bare and label is not None and label >= quantity.span.stop)
    may_be_money = not column.is_count and not any(one.is_money for one in columns)
    return quantity.is_bare or (quantity.measures("[money]") and may_be_money)


def _says_what_else(evidence: Evidence, quantity: Quantity, label: int, possible: Sequence[str]) -> bool:
    """Whether the label is a noun or an acronym that is no other name for a `possible` feature."""
    terms, word = evidence.terms, evidence.clauses.texts[label]
    places = [place for place, column in enumerate(terms.columns) if column.name in possible]
    if evidence.clauses.quote(range(label, label + 1)).isupper():
        acronyms = (
            "".join(one[0] for one in title) for place in places for title in terms.columns[place].titles
        )
        return not any(name[0].lower() == word[0] for name in possible) and not any(
            word in one for one in acronyms
        )
    if label < quantity.at and word.endswith(("ed", "ing", "s")):
        return False  # a verb, as in "clears 5000"
    similarity = (terms.title_vectors[places] @ terms.embedder.vectors([word])[0]).max(initial=0)
    if not evidence.is_unknown(label) and len(word) > 3:
        return bool(similarity < _OTHER_THING)
    initials = {one[0] for place in places for title in terms.columns[place].titles for one in title}
    is_symbol = len(word) <= 2 and word[0] not in initials  # such as "Hb"
    return label < quantity.at and is_symbol and bool(similarity < _OTHER_CODE)


def of_words(
    evidence: Evidence,
    chosen: Mapping[int, Candidate],
    used: set[int],
    spare: Sequence[int],
    nearness: Mapping[int, float],
) -> Iterator[Doubt]:
    """Spare words that may state a feature that was not read."""
    clauses, columns = evidence.clauses, evidence.terms.columns
    unread = [place for place in range(len(columns)) if place not in chosen]
    categories = frozenset(columns[place].name for place in unread if columns[place].feature.values)
    repeats = {
        at
        for place, one in chosen.items()
        for at in clauses.sentence(one.at)
        if evidence.names[at, place] >= 0.7
    }
    for clause in clauses.all() if unread else ():
        words = [at for at in spare if at in clause and at not in repeats]
        gives_a_value = not used.isdisjoint(clause)
        has_number = any(clauses.words[at].is_numeral for at in clause)
        if not words or clauses.has(english.UNKNOWN, clause) or (has_number and not gives_a_value):
            continue
        named, said = evidence.naming(dict.fromkeys(words, 1.0)), clauses.quote(clause)
        place, sentence = unread[int(named[unread].argmax())], clauses.sentence(clause.start)
        is_among_values = not used.isdisjoint(sentence)
        may_be_a_code = not has_number and (is_among_values or len(sentence) < _SHORT)
        odd = [
            f'"{clauses.quote(range(at, at + 1))}"'
            for at in words
            if at not in clauses.ask or len(clauses.ask) > _SHORT
            if nearness.get(at, 0) >= _RELATED
            or clauses.at(at + 1) == ":"
            or (may_be_a_code and evidence.is_unknown(at))
        ]
        # Words that are only like a number's name state no number, unless they deny it.
        is_vague = bool(columns[place].feature.range) and not clauses.has(english.DENIALS, clause)
        is_vague &= all(at in used or not clauses.words[at].is_numeral for at in sentence)
        if named[place] >= (_NAMED_OUTRIGHT if is_vague else _NAMED):
            name = columns[place].name
            yield Doubt(f'"{said}" may be about {name}, but no value of it was read.', frozenset({name}))
        elif is_among_values and not gives_a_value and clause.start not in clauses.ask:
            yield Doubt(f'"{said}" was not understood.', frozenset(columns[one].name for one in unread))
        elif odd and categories:
            yield Doubt(f"{', '.join(odd[:_SHORT])} could not be placed.", categories)
