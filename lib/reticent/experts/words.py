"""English for the expert encoder: a text as words and numbers, and the ways to phrase a schema's values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import takewhile
from typing import Literal

from text_to_num import alpha2digit

from reticent.normalization import fold, normalise
from reticent.settings.schema import Feature, in_years

NEGATIONS = frozenset("no not non none never without neither nor false n lacks lacking absent".split())  # noqa: SIM905
# These carry a sentence's structure, and say nothing of which feature is meant.
FUNCTION_WORDS = tuple(
    """a an the of is was are were be been has have had having does did do with and or but in on at for to as
    by from it its their his her they this that who which whose whether if what will would both any also
    about per number how when where why . , : ( ) / ?""".split()  # noqa: SIM905
)

_TOKEN = re.compile(
    r"(?P<day>(?<![0-9])[12][0-9]{3}-[01][0-9]-[0-3][0-9](?![0-9]))"
    r"|(?P<number>(?:(?<![\w.)%-])-\$?|\b(?:minus|negative) \$?)?"
    r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+,[0-9]{1,2}(?![0-9,.]*[0-9])"
    r"|[0-9]+(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+))"
    r"(?:(?P<ordinal>st|nd|rd|th)\b|(?P<exponent>e[-+]?[0-9]{1,2})\b"
    r"|(?P<scale> ?(?:k|grand|thousand|mil|[mb]illion|bn))\b)?"
    r"|(?P<short>\b(?:y/o|y\.o\b\.?|w/o|n/a|p\.a\b\.?|p/a)(?![a-z])"
    r"|\bw/|\bno\.(?= ?[0-9])|\bb\.(?= ?[12][0-9]{3}\b)|#|n['’]t\b|['’]s\b)"
    r"|[^\W\d_](?:(?!n['’]t\b|(?-i:(?<=[a-z])[A-Z][a-z]))[^\W_])*|[.,;:?!=()/$€£%\n]",
    re.IGNORECASE,
)
_SHORT = {"yo": "yo", "wo": "without", "w": "with", "na": "unknown", "pa": "pa", "nt": "not", "s": ""}
_SHORT |= {"no": "number", "": "number", "b": "born"}
_SCALES = dict.fromkeys(("k", "grand", "thousand"), "e3") | {"mil": "e6", "million": "e6"}
_SCALES |= {"bn": "e9", "billion": "e9"}
_PERIODS = ("hour", "day", "week", "month", "year", "hr", "wk", "mo", "yr")
_LONGEST_NUMBER = 12  # in words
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
    # implied: "no children", "a child"
    kind: Literal["word", "cardinal", "ordinal", "implied"] = "word"
    start: int = 0  # where it lies in the tidied text
    end: int = 0

    @property
    def is_numeral(self) -> bool:
        return self.kind in ("cardinal", "ordinal")

    def respelt(self, text: str) -> list["QuestionWord"]:
        """Other words in its place."""
        return [replace(word, start=self.start, end=self.end) for word in split_words(text)]


def tidy(text: str) -> str:
    return "\n".join(filter(None, map(normalise, text.splitlines()))).replace("−", "-")


def split_words(text: str) -> list[QuestionWord]:
    words = [word for match in _TOKEN.finditer(tidy(text).replace("_", " ")) if (word := _word(match)).text]
    words = list(_with_numerals(words))
    for at, word in enumerate(words[:-1]):
        # "$90 a day" counts no day.
        is_period = word.text in ("a", "an") and words[at + 1].text in _PERIODS
        if is_period and _ends_with_an_amount(words[max(at - 3, 0) : at]):
            words[at] = QuestionWord("per", start=word.start, end=word.end)
    return words


def content_words(text: str) -> list[str]:
    """Those of a name or a description that tell it from others. A name such as `A` keeps what it has."""
    words = [word.text for word in split_words(text) if word.text[-1].isalnum()]
    return [word for word in words if word not in FUNCTION_WORDS] or words


def _word(match: re.Match[str]) -> QuestionWord:
    text, (start, end) = match[0].lower(), match.span()
    if match["day"]:
        with suppress(ValueError):
            years = in_years(date.fromisoformat(text))
            return QuestionWord(f"{years:.15g}", years, "cardinal", start, end)
    if (digits := match["number"]) is None or len(digits) > 40:
        text = _SHORT[re.sub("[^a-z]", "", text)] if match["short"] else _SPOKEN.get(text, text)[:40]
        return QuestionWord(text, _IMPLIED.get(text), "implied" if text in _IMPLIED else "word", start, end)
    digits = re.sub(r",(?=[0-9]{1,2}$)", ".", re.sub(r"^[^\W\d]+ ", "-", digits))
    power = match["exponent"] or _SCALES.get((match["scale"] or "").strip().lower(), "")
    number = float(digits.replace(",", "").replace("$", "") + power) + 0.0
    return QuestionWord(f"{number:.15g}", number, "ordinal" if match["ordinal"] else "cardinal", start, end)


def _with_numerals(words: Sequence[QuestionWord]) -> Iterator[QuestionWord]:
    """Joins each number that is written in words, such as "twenty-two", into one numeral."""
    at = 0
    while at < len(words):
        word, count = words[at], 1
        if _is_number_word(word.text):
            run = takewhile(lambda one: _is_number_word(one.text), words[at : at + _LONGEST_NUMBER])
            texts = [one.text for one in run]
            for length in range(len(texts), 0, -1):
                match = _TOKEN.fullmatch(alpha2digit(" ".join(texts[:length]), "en", 0))
                if match and match["number"] and texts[length - 1] not in ("and", "point"):
                    word, count = (
                        replace(_word(match), start=word.start, end=words[at + length - 1].end),
                        length,
                    )
                    break
        yield word
        at += count


def _is_number_word(text: str) -> bool:
    return text in ("and", "point", "minus", "negative") or (
        text.isalpha() and alpha2digit(text, "en", 0) != text
    )


def _ends_with_an_amount(words: Sequence[QuestionWord]) -> bool:
    for word in reversed(words):
        if word.is_numeral or word.text in ("once", "twice"):
            return True
        if not word.text.isalpha() or word.text in ("for", "over", "after", "in", "and", "within", "on"):
            break
    return False


def binary_values(feature: Feature) -> tuple[str, str] | None:
    """(yes, no), for a feature that the pointer network reads from its being named or denied."""
    return None if feature.synonyms else yes_and_no(feature)


def yes_and_no(feature: Feature) -> tuple[str, str] | None:
    """(yes, no) as the feature spells them, if those are its values."""
    spellings = {fold(value): value for value in feature.values}
    for yes, no in _AFFIRMATIONS.items():
        if spellings.keys() == {yes, no}:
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
