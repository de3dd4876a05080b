"""A text's words, the English words that tell a name from its neighbours, and spans that mark identifiers."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from reticent.records.record import IdentifierKind

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # no space marks where these words end
# Accents may be characters of their own, and pasted text has invisible marks inside its words.
LETTERS = rf"[^\W\d_{_IDEOGRAPH}]+(?:[\u0300-\u036f\u00ad\u200b\u2060]+[^\W\d_{_IDEOGRAPH}]*)*"
TOKEN = re.compile(rf"{LETTERS}|\d+|[{_IDEOGRAPH}]")
# Unicode takes these for letters of their own, and keyboards without them do not.
_STROKED = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
_ODD_SPACE, _ODD_HYPHEN = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]"), re.compile("[\u2010-\u2012]")
_TRIMMED = re.compile(r"[^\W_](?:.*[^\W_])?", re.DOTALL)
_UMLAUT_E = re.compile(r"(?<=[aou])e(?=[a-z]{2})")


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


TITLES = _words("mr mrs ms miss mx dr prof jr sr ii iii md rn phd np")
PARTICLES = _words("al bin da de del della den der di dos du el ibn la le st van von")
# Alone and in lower case, these are the word and not the person.
ALSO_WORDS = _words(
    """april art august baker ball banks bell berry best bill bird black block blood bond bone brain bridge
    brown bush butler carpenter case chance chase child church cook cross daily dawn day drew early english
    faith farmer few field fields fine fisher flowers ford foster fox frank free french gene glass gold good
    grace grant gray green grey guy hale hall hand hardy hart head heart hill hope house hunt hunter iris ivy
    jack joy june key king lamb lane large law light little long love low major man march mark marks marsh
    mason may miles mills moody moon more new nurse page pain park parks pat patient person porter post power
    powers price ray read reed rice rich rivers rod rose sharp short small smart snow son spring stone strong
    sue summer swift test wade walker wall walls ward waters weeks well wells west white will winter wise wolf
    wood woods young"""
)
# Capitalised beside a name or after `Patient:`, and yet no part of a name.
NOT_NAMES = _words(
    """about account acct actually address admission admit admitted after afternoon age ah all allergies also
    and are ask at attending bank because bed before birth born bp but by bye call called can card care cell
    center centre chart chief client clinic complaint contact customer date dear denies department diagnosis
    did discharge discharged dob doc doctor does dx email encounter evening fax female for from gender had has
    have health hello her hey hi his history hmm home hospital how hr i'd i'll i'm i've id if in insurance is
    it its just male maybe medical member mobile morning mrn my name nhs no nope not note number of office oh
    ok okay on only or our patient per pharmacy phone physician please policy primary progress provider pt re
    really record reports right room see seen sex she signed social sorry ssn states summary sure tel
    telephone thank thanks that the their then there these they this today uh um unit unknown visit was we
    what when which who why with write yeah yep yes your"""
)


def fold_token(token: str) -> str:
    """Without case, accents or invisible marks, so that `MÜLLER` is `Muller`."""
    if token.isascii():
        return token.lower()
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", token.casefold()))).translate(_STROKED)


def without_umlauts(name: str) -> str:
    """`mueller` as `muller`, which is what `plain` makes of `Müller`."""
    return _UMLAUT_E.sub("", name)


def with_plain_spaces(text: str) -> str:
    """With plain spaces and hyphens for a word processor's, and every character in its place."""
    return text if text.isascii() else _ODD_HYPHEN.sub("-", _ODD_SPACE.sub(" ", text))


def lowered(text: str) -> str:
    """In lower case, with every character in its place."""
    return text.replace("İ", "i").lower()


def tokens(text: str) -> list[str]:
    return [fold_token(token) for token in TOKEN.findall(text)]


def cased_like(original: str, word: str) -> str:
    if original.isupper():
        return word.upper()
    return word.lower() if original.islower() else word


class Span(NamedTuple):
    """Where one identifier lies in a text. It is `declared` if it matches a cell of an identifier column."""

    start: int
    end: int
    kind: IdentifierKind
    declared: bool = False


def disjoint(text: str, spans: Iterable[Span]) -> list[Span]:
    """Spans in the text's order that cover every letter and digit which any of `spans` covers.

    The longest find decides the kind, and of equal ones the first. Names that overlap become one.
    """
    taken = bytearray(len(text))
    kept = []
    for span in sorted(_joined(text, list(spans)), key=lambda one: one.start - one.end):
        if taken.find(1, span.start, span.end) < 0:
            kept.append(span)
        else:
            for gap in re.finditer(b"\0+", bytes(taken[span.start : span.end])):
                if rest := _TRIMMED.search(text, span.start + gap.start(), span.start + gap.end()):
                    kept.append(span._replace(start=rest.start(), end=rest.end()))
        taken[span.start : span.end] = b"\1" * (span.end - span.start)
    return sorted(kept)


def _joined(text: str, spans: list[Span]) -> list[Span]:
    """Makes one span of names that overlap, or that only a space or a hyphen separates."""
    names: list[Span] = []
    for span in sorted(one for one in spans if one.kind == "name"):
        if names and text[names[-1].end : span.start] in ("", " ", "-"):
            last = names.pop()
            span = Span(last.start, max(last.end, span.end), "name", last.declared or span.declared)
        names.append(span)
    return [one for one in spans if one.kind != "name"] + names
