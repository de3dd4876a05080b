"""Names that a title or a label gives away. Other capitalised words are left to the NER model."""

import re
from collections.abc import Iterator

from reticent.identifiers.spans import Span
from reticent.identifiers.words import NOT_NAMES, PARTICLES, TITLES

CAPITAL = f"[{''.join(filter(str.isupper, map(chr, range(0x530))))}]"  # Latin, Greek and Cyrillic
_NAME_WORD = (
    rf"(?:{CAPITAL}\.|{CAPITAL}[^\W\d_]{{0,30}}(?:(?:-|['’](?![sS]\b))[^\W\d_]{{1,30}}){{0,2}}(?!\w))"
)
_NEXT_WORD = re.compile(
    rf"(?P<gap>(?:, ?| )?(?:(?:{'|'.join(sorted(PARTICLES))}) ){{0,2}})(?P<word>{_NAME_WORD})"
)
_WORDS_BEFORE_LABEL = re.compile(
    rf"(?<![\w'’-])(?:{_NAME_WORD},? ){{1,3}}{_NAME_WORD}(?=[,;]? {{0,2}}[(|-]? ?\Z)"
)
_DIAGNOSIS = re.compile(r"(?i:dx|diagnosis|problem|procedure): ?\Z")
_AFTER_LABEL = r"[\"*]{0,2} ?:[ \t\"*]{0,8}"
_TITLE = re.compile(r"M(?<!\wM)(?:(?:rs?|s|x|RS)\.? |(?:rs?|s)\.|iss )")
_STAFF_TITLE = re.compile(r"\b(?:Dr|DR|Prof|Doctor|Professor|Nurse|MR(?=\.))(?:\.? |\.)")
_PATIENT_LABEL = re.compile(rf"(?:Patient|PATIENT|patient|Pt|Customer|Client){_AFTER_LABEL}")
_NAME_LABEL = re.compile(rf"(?:Name|NAME|name){_AFTER_LABEL}")
_WHOSE = re.compile(r"([A-Za-z]+)(?:['’][sS])?[ _]\Z")
_PEOPLE = {"patient", "pt", "customer", "client", "member", "full", "first", "last", "given", "family"}
_THINGS = {"drug", "brand", "generic", "medication", "procedure", "test", "file", "product", "study"}
_THINGS |= {"company", "restaurant", "hospital", "disease", "operation", "trade", "plan"}
_MAX_NAME_WORDS = 4  # words


def labelled_names(text: str) -> Iterator[Span]:
    for title in _TITLE.finditer(text):
        yield from _name_at(text, title.end(), min_words=1, inverted=False)
    for label in _PATIENT_LABEL.finditer(text):  # in a dialogue, one capitalised word only starts a sentence
        yield from _name_at(text, label.end(), min_words=2, inverted=True)
    for label in _NAME_LABEL.finditer(text):
        before = _WHOSE.search(text, max(label.start() - 20, 0), label.start())
        whose = before[1].lower() if before else ""
        if whose in _PEOPLE or (label[0][0] == "N" and whose not in _THINGS):
            yield from _name_at(text, label.end(), min_words=1, inverted=True)


def staff_names(text: str) -> Iterator[Span]:
    for title in _STAFF_TITLE.finditer(text):
        yield from _name_at(text, title.end(), min_words=1, inverted=False)


def name_before(text: str, label: int) -> Iterator[Span]:
    """The capitalised words that a labelled identifier follows, as in `for Alan Abbott, MRN 4821937`."""
    if run := _WORDS_BEFORE_LABEL.search(text, max(label - 100, 0), label):
        words = list(_NEXT_WORD.finditer(text, *run.span()))
        first = max((at + 1 for at, word in enumerate(words) if not _may_be_name(word["word"])), default=0)
        if len(words) - first >= 2 and not _DIAGNOSIS.search(text, max(run.start() - 12, 0), run.start()):
            yield Span(words[first].start("word"), run.end(), "name")


def _may_be_name(word: str) -> bool:
    word = word.lower().replace("’", "'")
    return word not in NOT_NAMES and word not in TITLES


def _name_at(text: str, start: int, *, min_words: int, inverted: bool) -> Iterator[Span]:
    """`inverted` allows `Abbott, Alan`."""
    words: list[re.Match[str]] = []
    while len(words) < _MAX_NAME_WORDS and (
        word := _NEXT_WORD.match(text, words[-1].end() if words else start)
    ):
        comma = "," in word["gap"] and not (inverted and len(words) == 1)
        next_label = len(words) >= min_words and text.startswith(":", word.end())
        if comma or next_label or not _may_be_name(word["word"]):
            break
        words.append(word)
    while words and words[-1]["word"] in ("I", "A"):
        words.pop()
    if len(words) >= min_words and any(len(word["word"].rstrip(".")) > 1 for word in words):
        yield Span(start, words[-1].end(), "name")
