"""Whether a question asks for the schema's label, for one case."""

from reticent.experts.reading import english
from reticent.experts.reading.evidence import Evidence
from reticent.experts.reading.result import Doubt

_SAME_TOPIC = 0.45  # the similarity of what is asked to the schema's description


def other_question(evidence: Evidence, used: set[int]) -> Doubt | None:
    """`used` are the words that state the case."""
    clauses, terms, ask = evidence.clauses, evidence.terms, evidence.clauses.ask
    subject = terms.schema.description or terms.schema.label.name
    answers = f"This expert only predicts {subject}, for one case."
    if _is_general(evidence, used):
        return Doubt(f"The question seems to be about the model or about a group. {answers}", withholds=True)
    opens_as_one = clauses.at(ask.start) in english.QUESTION_WORDS
    if not opens_as_one:  # it may be the end of a list with no commas
        ask = range(max((at + 1 for at in ask if at in used), default=ask.start), ask.stop)
    words = [at for at in ask if evidence.is_content(at) and at not in used]
    if not words or not (opens_as_one or clauses.at(ask.stop - 1) == "?"):
        return None
    if any(_names_the_label(evidence, at) for at in clauses.ask if at not in used):
        return None
    around = (at for at in range(words[0] - 1, words[-1] + 2) if at in ask and at not in used)
    (vector,) = terms.embedder.vectors([" ".join(clauses.texts[at] for at in around)])
    if vector @ terms.about_vector >= _SAME_TOPIC:
        return None
    return Doubt(f'"{clauses.quote(ask)}" may ask for something else. {answers}')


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
    general = clauses.find(english.ABOUT_MODELS, ask)
    return any(one[-1] not in used and clauses.at(one[-1]) not in places for one in general)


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
