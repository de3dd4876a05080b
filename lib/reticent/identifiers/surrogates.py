"""Made-up values in the form of real ones: a person's lasting surrogates, and an attack's decoys."""

import hmac
import random
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from reticent.identifiers import dates
from reticent.identifiers.patterns import ADDRESS_WORDS
from reticent.identifiers.words import (
    LETTERS,
    TITLES,
    TOKEN,
    Span,
    cased_like,
    disjoint,
    fold_token,
    tokens,
    without_umlauts,
)
from reticent.normalization import fold
from reticent.records.record import Identifier

T = TypeVar("T")

_SHIFTS = range(-334, -31)  # over a month and under a year, so that `March 2019` and `March 3` change too
_DECOY_SHIFTS = [days for days in range(-1095, 1096) if abs(days) % 365 > 1]
_INITIALS = "ABCDEFGHJKLMNPRSTVW"  # each list of names has several that start so
_DOMAINS = ("example.com", "example.org", "example.net")  # reserved, so no mail reaches anyone
_PART = re.compile(rf"(?P<ordinal>\d+(?:st|nd|rd|th)\b)|(?:[A-Za-z]*\d)+[A-Za-z]*|{TOKEN.pattern}")
_APOSTROPHE = re.compile(r"(?<=\b[OD])['’](?=[^\W\d_]{2})", re.IGNORECASE)
_TIME = re.compile(r"[ T,]*(?:\d\d?:\d\d[\d:.]*(?: ?[AaPp][Mm]|Z|[-+][\d:]+)?)?")
_DAY_COUNT = re.compile(r"[1-9]\d{4}(?=(?:\.\d+)?\Z)")  # how a spreadsheet holds a date
_MAX_DATE_LENGTH = 200  # characters; a longer cell lists dates
_COUNTRY = re.compile(r"\+1|\+\d{1,3}(?=\D)|1(?=[-. (])")
_SITE_PREFIX = re.compile(r"[A-Za-z]+(?=(?:\W?\d){4})")


@cache
def _names() -> dict[str, Mapping[str, float]]:
    """Common names in the United States, with their frequencies."""
    from faker.providers.person.en_US import Provider

    return {
        "last": Provider.last_names,
        "female": Provider.first_names_female,
        "male": Provider.first_names_male,
    }


@cache
def _pool(role: str, initial: str = "") -> list[str]:
    return sorted(name for name in _names()[role] if name.startswith(initial) and len(name) > 2)


@cache
def _states() -> Sequence[str]:
    from faker.providers.address.en_US import Provider

    return Provider.states_abbr


def _role(word: str) -> str:
    """The list in which the word is most frequent. One that is in none counts as a last name."""
    return max(_names(), key=lambda role: _names()[role].get(word.title(), 0))


class Surrogates:
    """One person's surrogates. Each is a function of the site's secret, the person and the value alone.

    Names are replaced word by word, and numbers from their last digit on, so that all spellings of one value
    agree. The exception is a word that falls by chance on one of the names in `avoid`: it is drawn again.
    """

    def __init__(self, key: bytes, person: str, day_first: bool = False, avoid: Iterable[str] = ()) -> None:
        # The site's secret also picks the hold-out, so surrogates get a key of their own.
        own = hmac.digest(key, b"\xffsurrogates", "sha256")  # no subject's UTF-8 has this first byte
        self._key = hmac.digest(own, fold(person).encode(), "sha256")
        self._day_first = day_first
        self._avoid = {word for name in avoid for word in tokens(name)}

    def of(self, identifier: Identifier) -> str:
        """A value of the same form, which differs from the original if that has a letter or a digit."""
        value = identifier.value
        new = self._of_kind(identifier)
        return new if tokens(new) != tokens(value) else self._characters(value, keep_zeros=False)

    def pseudonym(self) -> str:
        """Stands for the person, and is long enough that no two people share one."""
        return f"person-{hmac.digest(self._key, b'pseudonym', 'sha256')[:10].hex()}"

    def _of_kind(self, identifier: Identifier) -> str:
        value, kind = identifier.value, identifier.kind
        if kind == "name":
            return self._name(value)
        if kind == "address":
            return self._words(value, ADDRESS_WORDS - self._avoid, states=True)
        if kind == "email" and "@" in value:
            local, _, domain = value.rpartition("@")
            return f"{self._words(local)}@{self._domain(domain)}"
        if kind == "date" and (count := _DAY_COUNT.match(value)):
            return f"{int(count[0]) + self._shift()}{value[count.end() :]}"
        if kind == "date" and len(value) > _MAX_DATE_LENGTH:  # in halves, or each date would be a call deeper
            listed = disjoint(value, (Span(*one.span(), kind) for one in dates.find_dates(value)))
            if len(listed) > 1:
                middle = listed[len(listed) // 2].start
                return self._rest_of_date(value[:middle]) + self._rest_of_date(value[middle:])
        if kind in ("date", "other") and (written := dates.parse(value)):
            before, after = value[: written.start()], value[written.end() :]
            if kind == "date" or not (before or after or value.isdigit()):
                after = after if _TIME.fullmatch(after) else self._rest_of_date(after)
                new = dates.shifted(written, self._shift(), self._day_first)
                return self._rest_of_date(before) + new + after
        if kind == "phone" and (country := _COUNTRY.match(value)):
            return country[0] + self._characters(value[country.end() :])
        if kind == "other" and (" " in value or value.isalpha()) and re.search(r"[^\W\d_]{3}", value):
            return self._words(value)
        return self._code(value)

    def _rest_of_date(self, rest: str) -> str:
        return self.of(Identifier("date", rest)) if TOKEN.search(rest) else rest

    def _name(self, name: str) -> str:
        return self._words(_APOSTROPHE.sub("", name), TITLES)

    def _words(self, value: str, kept: frozenset[str] = frozenset(), states: bool = False) -> str:
        def replace(match: re.Match[str]) -> str:
            part = match[0]
            if fold_token(part) in kept:
                return part
            if match["ordinal"]:
                number = self._characters(part[:-2])
                return number + dates.ordinal_ending(int(number[-2:]))
            if states and part in _states():
                return self._pick([state for state in _states() if state != part], "state", part)
            return self._word(part) if re.fullmatch(LETTERS, part) else self._characters(part)

        return _PART.sub(replace, value)

    def _word(self, written: str) -> str:
        """Its initial depends on the original's alone, so that `A. Abbott` agrees with `Alan Abbott`."""
        word = fold_token(written) or written
        initial = self._pick(_INITIALS.replace(word[0].upper(), ""), "initial", word[0])
        if len(word) == 1:
            return cased_like(written, initial)
        pool, word = _pool(_role(word), initial), without_umlauts(word)
        new = self._pick(pool, "word", word)
        if new.lower() in self._avoid:
            new = self._pick([one for one in pool if one.lower() not in self._avoid] or pool, "word", word)
        return cased_like(written, new)

    def _code(self, value: str) -> str:
        return self._characters(value)

    def _characters(self, value: str, keep_zeros: bool = True) -> str:
        """Each character is drawn by the original's characters from there to the end. The last changes."""
        places = [at for at, character in enumerate(value) if character.isalnum()]
        digits = [at for at in places if value[at].isdigit()]
        while keep_zeros and len(digits) > 1 and value[digits[0]] == "0":  # padding
            places.remove(digits.pop(0))
        new, ending = list(value), b""
        for at in reversed(places):
            old = fold_token(value[at])
            choices = string.digits if value[at].isdigit() else string.ascii_uppercase
            if not ending:
                choices = choices.replace(old.upper(), "")
            ending = hmac.digest(self._key, ending + old.encode(), "sha256")
            drawn = choices[int.from_bytes(ending) % len(choices)]
            if drawn == "0" and at == digits[0]:
                drawn = self._pick("123456789".replace(old, ""), "lead", ending.hex())
            new[at] = cased_like(value[at], drawn)
        return "".join(new)

    def _domain(self, domain: str) -> str:
        return self._pick(_DOMAINS, "domain", domain.lower())

    def _shift(self) -> int:
        return self._pick(_SHIFTS, "shift", "")

    def _pick(self, choices: Sequence[T], purpose: str, value: str) -> T:
        digest = hmac.digest(self._key, f"{purpose}\0{value}".encode(), "sha256")
        return choices[int.from_bytes(digest) % len(choices)]


class _Decoys(Surrogates):
    """Keeps what many people share, such as a mail domain. A model that knows only that must not tell a
    real value from its decoys."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng.randbytes(16), "")
        self._rng = rng
        self._given: set[str] = set()

    def _name(self, name: str) -> str:
        last, comma, given = name.partition(",")
        self._given = set(tokens(given) if comma else tokens(last)[:-1])
        return super()._name(name)

    def _word(self, written: str) -> str:
        word = fold_token(written)
        role = _role(word)
        if word in self._given and role == "last":
            role = self._rng.choice(("female", "male"))
        elif self._given and word not in self._given:
            role = "last"
        return cased_like(written, self._rng.choice(_pool(role))[: 1 if len(word) == 1 else None])

    def _code(self, value: str) -> str:
        prefix = found[0] if (found := _SITE_PREFIX.match(value)) else ""
        return prefix + self._characters(value[len(prefix) :])

    def _domain(self, domain: str) -> str:
        return domain

    def _shift(self) -> int:
        return self._rng.choice(_DECOY_SHIFTS)


def random_decoy(identifier: Identifier, rng: random.Random) -> str:
    """A random value of the same kind and form, and never the same value.

    It keeps a number's leading letters and zeros, a phone's country code and an e-mail address's domain.
    """
    for _ in range(20):
        new = _Decoys(rng)._of_kind(identifier)
        if tokens(new) != tokens(identifier.value):
            return new
    return _Decoys(rng).of(identifier)
