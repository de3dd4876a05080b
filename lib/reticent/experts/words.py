"""English for the expert encoder: a text as words and numbers, and the ways to phrase a schema's values."""

import re
from dataclasses import dataclass
from typing import Literal

from text_to_num import alpha2digit

from reticent.normalization import fold, normalise
from reticent.settings.schema import Feature

NEGATIONS = frozenset("no not non none never without neither nor false n lacks lacking absent".split())  # noqa: SIM905
# These carry a sentence's structure, and say nothing of which feature is meant.
FUNCTION_WORDS = tuple(
    """a an the of is was are were be been has have had having does did do with and or but in on at for to as
    by from it its their his her they this that who which whose whether if what will would both any also
    about per number how when where why . , : ( ) / ?""".split()  # noqa: SIM905
)

_TOKEN = re.compile(
    r"(?P<number>(?:(?<![\w.)])-\$?)?"
    r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+,[0-9]{1,2}(?![0-9,.]*[0-9])"
    r"|[0-9]+(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+))"
    r"(?:(?P<ordinal>st|nd|rd|th)\b|(?P<exponent>e[-+]?[0-9]{1,2})\b|(?P<scale>k| thousand| [mb]illion)\b)?"
    r"|[^\W\d_][^\W_]*|[.,;:?!=()/$€£%\n]"
)
_SCALED = re.compile(r"(?<=[0-9]) (thousand|[mb]illion)\b")
_RATE = re.compile(
    r"([0-9]k?(?: [a-z]+){0,2}) an? (?=(?:hour|day|week|month|year)\b)"
)  # "$90 a day" counts no day
_SCALES = {"k": "e3", " thousand": "e3", " million": "e6", " billion": "e9"}
_SPOKEN = {"$": "dollars", "€": "euros", "£": "pounds", "%": "percent", "=": ":", "!": "."}
_SPOKEN |= {";": ".", "\n": "."}
_IMPLIED = dict.fromkeys(("no", "none", "any", "without", "never", "neither", "nor"), 0.0)
_IMPLIED |= {"a": 1.0, "an": 1.0, "once": 1.0, "twice": 2.0}

_AFFIRMATIONS = {"yes": "no", "y": "n", "true": "false", "t": "f", "1": "0"}
# Each begins with the adjective, and ends with the pronoun.
MEN, WOMEN = ("male", "man", "boy", "gentleman", "he"), ("female", "woman", "girl", "lady", "she")


@dataclass(frozen=True, slots=True)
class QuestionWord:
    """A word or a punctuation mark, and the number that it states, if any."""

    text: str
    number: float | None = None
    kind: Literal["word", "cardinal", "ordinal", "implied"] = "word"  # implied: "no children", "a child"


def split_words(text: str) -> list[QuestionWord]:
    text = "\n".join(filter(None, map(normalise, text.splitlines())))
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower().replace("_", " ").replace("−", "-")
    text = re.sub(r"['’]s\b", "", re.sub(r"n['’]t\b", " not", text))
    text = re.sub(r"(?<=[a-z])-(?=[a-z])", " ", text)  # or "first-class" would hold no number
    # Digits keep their scale, which would otherwise be read as a second number.
    parts = _SCALED.split(text)
    text = "".join(f" {part}" if i % 2 else alpha2digit(part, "en", 0) for i, part in enumerate(parts))
    text = re.sub(r"\b(?:minus|negative) (?=\$?[0-9])", "-", text)
    text = _RATE.sub(r"\1 per ", text)
    return [_word(match) for match in _TOKEN.finditer(text)]


def content_words(text: str) -> list[str]:
    """Those of a name or a description that tell it from others. A name such as `A` keeps what it has."""
    words = [word.text for word in split_words(text) if word.text[-1].isalnum()]
    return [word for word in words if word not in FUNCTION_WORDS] or words


def _word(match: re.Match[str]) -> QuestionWord:
    if (digits := match["number"]) is None or len(digits) > 40:
        text = _SPOKEN.get(match[0], match[0])[:40]
        return QuestionWord(text, _IMPLIED[text], "implied") if text in _IMPLIED else QuestionWord(text)
    digits = re.sub(r",(?=[0-9]{1,2}$)", ".", digits).replace(",", "").replace("$", "")
    number = float(digits + (match["exponent"] or _SCALES.get(match["scale"], ""))) + 0.0
    return QuestionWord(f"{number:.15g}", number, "ordinal" if match["ordinal"] else "cardinal")


def binary_values(feature: Feature) -> tuple[str, str] | None:
    """(yes, no), for a feature that a question states by naming it or denying it. Otherwise None."""
    spellings = {fold(value): value for value in feature.values}
    for yes, no in _AFFIRMATIONS.items():
        if spellings.keys() == {yes, no} and not feature.synonyms:
            return spellings[yes], spellings[no]
    return None


def phrasings(feature: Feature, value: str) -> list[str]:
    """The ways to say a category's value, beginning with the value itself."""
    phrases = [value, *feature.synonyms.get(value, ())]
    folded, others = fold(value), {fold(other) for other in feature.values}
    for words, initial in ((MEN, "m"), (WOMEN, "f")):
        if folded in words[:2] or (folded == initial and others >= {"m", "f"}):
            phrases += [word for word in words if word not in others]
    denied = re.fullmatch(r"(?:non|un|in|im)[-_ ]?(\w{4,})", folded)
    # "inactive" denies "active", but "industry" denies nothing.
    if denied and (folded.startswith(("non", "un")) or any(one.startswith(denied[1]) for one in others)):
        phrases += [f"not {denied[1]}", f"non {denied[1]}"]
    return phrases
