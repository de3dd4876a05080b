"""Whether a question asks for the schema's label, for one case."""

from reticent.experts.reading import english
from reticent.experts.reading.evidence import Evidence
from reticent.experts.reading.result import Doubt, what_is_predicted

# Similarities to the schema's description: of the words of content that are asked, and of the whole ask.
_SAME_TOPIC, _PARAPHRASE = 0.45, 0.29
_WHOLE_CASE = 3  # values
_ONE_CASE = frozenset(("this", "that", "it", "its")) | english.HE | english.SHE


def other_question(evidence: Evidence, used: set[int], values: int) -> Doubt | None:
    """`used` are the words that state the case, and `values` is how many features they give."""
    clauses, terms, ask = evidence.clauses, evidence.terms, evidence.clauses.ask
    answers = f"This expert only predicts {what_is_predicted(terms.schema)}, for one case."
    if _is_general(evidence, used):
        general = f"The question seems to be about the model or about a group. {answers}"
        return Doubt(general, withholds=values < _WHOLE_CASE)
    opens_as_one = clauses.at(ask.start) in english.QUESTION_WORDS
    if not opens_as_one:  # it may be the end of a list with no commas
        ask = range(max((at + 1 for at in ask if at in used), default=ask.start), ask.stop)
    words = [at for at in ask if evidence.is_content(at) and at not in used]
    if not words and _asks_for_a_feature(evidence, used):
        return Doubt(f'"{clauses.quote(ask)}" may ask for something else. {answers}')
    if not words or not (opens_as_one or clauses.at(ask.stop - 1) == "?"):
        return None
    if any(_names_the_label(evidence, at) for at in clauses.ask if at not in used):
        return None
    around = (at for at in range(words[0] - 1, words[-1] + 2) if at in ask and at not in used)
    parts = (around, (at for at in ask if at not in used))
    core, whole = terms.embedder.vectors([" ".join(clauses.texts[at] for at in one) for one in parts])
    if core @ terms.about_vector >= _SAME_TOPIC or whole @ terms.about_vector >= _PARAPHRASE:
        return None
    return Doubt(f'"{clauses.quote(ask)}" may ask for something else. {answers}')


def is_reworded(evidence: Evidence, used: set[int]) -> bool:
    """Whether it denies the label's words, or does without them, as "will she repay?" does of a default."""
    clauses = evidence.clauses
    words = [at for at in clauses.ask if at not in used]
    if (
        clauses.at(clauses.ask.start) not in english.QUESTION_WORDS
        and clauses.at(clauses.ask.stop - 1) != "?"
    ):
        return False
    if not (named := [at for at in words if evidence.outcome[at] == 1]):
        return any(map(evidence.is_content, words))
    return any(clauses.at(at) in ("not", "never") for at in words if 0 < named[0] - at < 3)


def _asks_for_a_feature(evidence: Evidence, used: set[int]) -> bool:
    """As "will he get divorced?" does, after a case, where `divorced` is a feature's value."""
    clauses, ask = evidence.clauses, evidence.clauses.ask
    words = clauses.texts[ask.start : ask.stop]
    return (
        ask.start > 0
        and words[0] == "will"
        and "if" not in words
        and not any(_names_the_label(evidence, at) for at in ask)
        and any(at in used and evidence.is_content(at) for at in ask)
    )


def _is_general(evidence: Evidence, used: set[int]) -> bool:
    """As in "how accurate is it?", "what does the model do with…?" and "why do renters…?"."""
    clauses, places, ask = evidence.clauses, evidence.terms.places, evidence.clauses.ask
    words = set(clauses.texts[ask.start : ask.stop])
    if (
        (words & {"model", "expert"}) - places.keys()
        and words & {"the", "this", "your"}
        and not words & english.PREDICTING
    ):
        return True
    if clauses.at(ask.start) == "why":
        return not words & (
            english.HE | english.SHE | english.PEOPLE | {"a", "an", "this", "that", "it", "i"}
        )
    if clauses.at(ask.start) == "how" and evidence.outcome[ask.start + 2 : ask.start + 3].max(initial=0) == 1:
        return False  # "how many visits", where visits are the label
    return any(
        one[-1] not in used and clauses.at(one[-1]) not in places
        for one in clauses.find(english.ABOUT_MODELS, ask)
        if not (clauses.at(one[-1]) == "many" and words & _ONE_CASE)
    )


def _names_the_label(evidence: Evidence, at: int) -> bool:
    """By a word like the schema's, by one of the label's values, or by an acronym."""
    terms, word = evidence.terms, evidence.clauses.words[at]
    initials = {terms.terms[place][0] for place in terms.outcome}
    is_acronym = 1 < len(word.text) < 5 and evidence.clauses.quote(range(at, at + 1)).isupper()
    return bool(
        evidence.outcome[at] >= 0.4
        or (evidence.is_content(at) and word.text in map(str.lower, terms.schema.label.values))
        or (word.is_numeral and word.number in terms.topic_numbers)
        or (
            len(word.text) > 2
            and any(terms.terms[place].startswith(word.text) for place in terms.outcome)
            and evidence.is_content(at)
        )
        or (is_acronym and word.text[-1] in initials)
    )
