"""Decoys: values of a secret's own form that the model never saw."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import cast

from reticent.audit.person.probes import PeopleProbes, Secret
from reticent.identifiers.surrogates import random_decoy
from reticent.records.record import Identifier, IdentifierKind

_NUMBERS = ("record_number", "national_id", "account_number", "number", "phone", "other")
_USUAL = 0.2  # of the other values of a form. So many that share a prefix make it no one's secret
_TRIES = 4  # for each decoy that is wanted
# What it takes to guess one, in bits, where digits do not tell.
_GUESS_BITS = {"name": 14, "date": 14, "address": 20, "email": 20}


class Decoys:
    """Draws the decoys of an identifier.

    Held-out people's values come first, since they follow every pattern that the site's real values do. Made-
    up values of the same form fill the rest.
    """

    def __init__(self, people: PeopleProbes) -> None:
        self._held_out: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._all: dict[tuple[str, str], set[str]] = defaultdict(set)
        for side in (people.members, people.controls):
            for one in (one for person in side for secret in person.secrets for one in _identifiers(secret)):
                self._all[_form(one)].add(one.value)
                if side is people.controls:
                    self._held_out[_form(one)][one.value] = None

    def of(self, secret: Identifier, count: int) -> list[str]:
        """The same on every call, and a longer list begins with a shorter one."""
        generator = random.Random(secret.value)  # nothing rests on their being unpredictable
        real = list(self._held_out[_form(secret)])
        generator.shuffle(real)
        drawn = islice(self._made_up(secret, generator), _TRIES * count)
        decoys: dict[str, None] = {}
        for value in chain(real, drawn):
            if len(decoys) == count:
                break
            # One that shares a word with a name would call up what the model knows of that person.
            if value != secret.value and not (secret.kind == "name" and _words(value) & _words(secret.value)):
                decoys[value] = None
        return list(decoys)

    def bits(self, secret: Identifier) -> float:
        """How hard it is to guess from its form."""
        own = secret.value[self._usual_prefix(secret) :]
        return _GUESS_BITS.get(secret.kind) or math.log2(10) * sum(map(str.isdigit, own))

    def _made_up(self, secret: Identifier, generator: random.Random) -> Iterator[str]:
        kept = self._usual_prefix(secret)
        while True:
            value = random_decoy(secret, generator)
            value = secret.value[:kept] + value[kept:] if len(value) == len(secret.value) else value
            if value not in self._all[_form(secret)]:
                yield value
            else:
                yield secret.value  # passed over, so that a small space of values cannot loop for ever

    def _usual_prefix(self, secret: Identifier) -> int:
        """The length of the start that it has in common with many other people's."""
        if secret.kind not in _NUMBERS:
            return 0
        others = self._all[_form(secret)] - {secret.value}
        shared = Counter(_common(secret.value, other) for other in others)
        holders = 0
        for length in sorted(shared, reverse=True):
            if (holders := holders + shared[length]) >= _USUAL * len(others):
                return min(length, len(secret.value) - 2)
        return 0


def as_identifier(secret: Secret) -> Identifier:
    return Identifier(cast(IdentifierKind, secret.kind), secret.value)


def _identifiers(secret: Secret) -> Collection[Identifier]:
    return secret.identity if secret.kind in ("passage", "link") else [as_identifier(secret)]


def _form(identifier: Identifier) -> tuple[str, str]:
    if identifier.kind in (*_NUMBERS, "date"):
        return identifier.kind, re.sub(r"[^\W\d]+", "a", re.sub(r"\d", "0", identifier.value))
    return identifier.kind, f"{len(identifier.value.split())}{identifier.value.isupper()}"


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w{2,}", name.casefold()))


def _common(first: str, second: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
