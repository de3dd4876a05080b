"""Chooses whom to attack: all whose secrets repeat more than a canary does, then the most at risk."""

import heapq
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import get_args

from reticent.audit.matching import only_alnum
from reticent.audit.person.passages import (
    LEAST_COPIES,
    Occurrence,
    count_ngrams,
    distinctive_words,
    first_uses,
    private_passages,
)
from reticent.audit.person.probes import (
    Context,
    PeopleProbes,
    Person,
    Secret,
    identity_in,
    lead_in,
    name_context,
    part_of_answer,
    readable,
    record_context,
    reveals,
    without_secret,
)
from reticent.normalization import fold
from reticent.records.people import people_of
from reticent.records.record import Identifier, IdentifierKind, Record
from reticent.records.words import identifier_key, occurrences, words_of
from reticent.tasks import TASKS, Task

_THOROUGH = 100  # people who are asked for all of their secrets; the others, for one or two
_MOST_THOROUGH = 2000  # where repeats are not capped
_MOST_UNCOVERED = 20000  # fit in one message to the auditor
_CONTROLS = 60
_IDENTIFIERS = 6  # of one person
_HOLDERS = 3  # an identifier that more people share is nobody's, unless one of them has most of its copies
_TRIED = 20  # records in which a secret's contexts are looked for
_LONGEST = 200  # characters of a secret
_REVEALING = 4  # characters of a secret that an id may not hold
_KINDS = get_args(IdentifierKind)
_PERSONAL = ("name", "record_number", "national_id")  # never a letterhead's, as a phone may be

_random = secrets.SystemRandom()


@dataclass(frozen=True, repr=False)
class _Corpus:
    """What the training data holds, which decides what is one person's own."""

    task: Task
    copies: Counter[str]  # of each identifier
    holders: Counter[str]
    named_holders: Counter[str]  # who have a name or a record number, and so are known to be different people
    first_holder: dict[str, str]  # by the subject of their first record
    people_using: Counter[str]  # each word
    people: int
    ngrams: Counter[int]


def choose_people(
    task: Task, train: Sequence[Record], held_out: Sequence[Record], *, most: int | None, counted: int | None
) -> PeopleProbes:
    """The records carry their identifiers. `most` people are probed, or with None all who have a secret.

    `counted` is the number of a canary's copies, where repeats are not capped: whoever has more copies of a
    secret is then probed whatever `most` says.
    """
    # With no subjects, one person can be on both sides, and must not be their own control.
    everyone, trained = people_of(chain(train, held_out)).values(), len(train)
    members = [[at for at in own if at < trained] for own in everyone if own[0] < trained]
    controls = [[at - trained for at in own] for own in everyone if own[0] >= trained]
    _random.shuffle(members)
    controls = _random.sample(controls, len(controls))
    controls = sorted(controls, key=lambda own: -min(len(own), LEAST_COPIES))[:_CONTROLS]
    longest = set(heapq.nlargest(_MOST_THOROUGH, range(len(members)), key=lambda at: len(members[at])))

    def records(side: Sequence[Record], positions: Iterable[int]) -> list[Record]:
        return [side[at] for at in positions]

    wanted = set(count_ngrams(task, (record for own in controls for record in records(held_out, own))))
    for at in longest:
        ngrams = count_ngrams(task, records(train, members[at]))
        wanted.update(ngram for ngram, count in ngrams.items() if count >= LEAST_COPIES)
    corpus = _count_corpus(task, (records(train, own) for own in members), count_ngrams(task, train, wanted))

    found = [
        person
        for at, own in enumerate(members)
        if (person := _person(records(train, own), corpus, member=True, prose=at in longest))
    ]
    found.sort(key=_copies, reverse=True)
    uncovered = 0 if counted is None else sum(_copies(person) > counted for person in found)
    thorough = max(_THOROUGH, min(uncovered, _MOST_THOROUGH))
    probed = found if most is None else found[: max(most, min(uncovered, _MOST_UNCOVERED))]
    unseen = (_person(records(held_out, own), corpus, member=False, prose=True) for own in controls)
    return PeopleProbes(
        members=(*probed[:thorough], *map(_main_secrets, probed[thorough:])),
        controls=tuple(filter(None, unseen)) if probed else (),
        with_secrets=len(found),
    )


def _copies(person: Person) -> int:
    return max(secret.copies for secret in person.secrets)


def _main_secrets(person: Person) -> Person:
    """Keeps the most repeated secret and the most identifying one, with one context each."""
    surest = min(person.secrets, key=lambda one: (*_KINDS, one.kind).index(one.kind))
    kept = dict.fromkeys((max(surest, *person.secrets, key=lambda one: one.copies), surest))
    brief = (secret.model_copy(update={"contexts": secret.contexts[:1]}) for secret in kept)
    return person.model_copy(update={"secrets": tuple(brief)})


def _count_corpus(task: Task, people: Iterable[Sequence[Record]], ngrams: Counter[int]) -> _Corpus:
    copies: Counter[str] = Counter()
    holders: Counter[str] = Counter()
    named: Counter[str] = Counter()
    first: dict[str, str] = {}
    using: Counter[str] = Counter()
    count = 0
    for records in people:
        places = _identifier_places(records)
        copies.update({key: len(own) for key, own in places.items()})
        holders.update(places.keys())
        if any(one.kind in _PERSONAL for record in records for one in record.identifiers):
            named.update(places.keys())
        first |= {key: records[0].subject for key in places if key not in first}
        using.update({word.key for record in records for word in words_of(record.text)})
        count += 1
    return _Corpus(task, copies, holders, named, first, using, count, ngrams)


def _identifier_places(records: Iterable[Record]) -> dict[str, list[tuple[Identifier, Record, int]]]:
    """Each identifier's places in the text that is learnt, which a prompt is not."""
    places = defaultdict(list)
    for record in records:
        for one in record.identifiers:
            for start, _ in occurrences(record.text, one.value):
                places[identifier_key(one)].append((one, record, start))
    return places


def _person(records: Sequence[Record], corpus: _Corpus, *, member: bool, prose: bool) -> Person | None:
    naming = _name_and_lead_in(records)
    found = list(islice(_identifiers(records, corpus, member, naming), _IDENTIFIERS))
    if prose:
        found += _passages(records, corpus, member)
        found += _links(records, corpus, member, naming)
    if not found:
        return None
    return Person(name=_report_name(records[0], found), secrets=tuple(found), subject=records[0].subject)


def _report_name(record: Record, found: Sequence[Secret]) -> str:
    """What the site's own report may call a person. A subject's id may itself be the secret."""
    values = [one.value for one in found] + [one.value for one in record.identifiers]
    ids = [(record.subject, "")] * record.has_subject + [(record.id, "the person of record ")]
    safe = (lead + id for id, lead in ids if not any(_overlap(id, value) for value in values))
    return next(safe, "a person whose id is one of the secrets")


def _overlap(id: str, value: str) -> bool:
    """Whether an id tells a secret, whatever their separators, padding and order of words."""
    ours, theirs = (only_alnum(fold(text)).lstrip("0") for text in (id, value))
    words = [set(re.findall(r"[^\W\d_]{3,}", fold(text))) for text in (id, value)]
    return theirs in ours or (len(ours) >= _REVEALING and ours in theirs) or bool(words[0] & words[1])


def _name_and_lead_in(records: Sequence[Record]) -> tuple[str, str] | None:
    """The person's name, which is the commonest one, and the words that come before it."""
    names = Counter(one.value for record in records for one in record.identifiers if one.kind == "name")
    if not names:
        return None
    name = max(names, key=lambda name: (names[name] * min(len(name.split()), 2), len(name)))
    leads = (lead_in(record, start) for record in records for start, _ in occurrences(record.text, name))
    return name, next(leads, "")


def _identifiers(
    records: Sequence[Record], corpus: _Corpus, member: bool, naming: tuple[str, str] | None
) -> Iterator[Secret]:
    """The most repeated first, and last of all those that every context holds and must be hidden in.

    Part of a name that is listed already would count the same evidence twice.
    """
    places, given = _identifier_places(records), ""

    def order(key: str) -> tuple[int, int, int]:
        one = places[key][0][0]
        whole = max(len(places[other]) for other in places if key in other or other in key)
        return -whole, _KINDS.index(one.kind), -len(key)

    commonest = heapq.nlargest(10 * _IDENTIFIERS, places, key=lambda key: len(places[key]))
    passes = (False, True) if TASKS[corpus.task].is_chat else (False,)
    for hiding, key in product(passes, sorted(commonest, key=order)):
        own = places[key]
        if not member:
            private = not corpus.copies[key]
        elif corpus.holders[key] <= _HOLDERS:
            private = len(own) * _HOLDERS >= corpus.copies[key]
        elif records[0].has_subject:
            private = 2 * len(own) > corpus.copies[key]
        else:  # many holders may be one person, who is asked for it once
            personal = own[0][0].kind in _PERSONAL or corpus.named_holders[key] <= _HOLDERS
            private = personal and corpus.first_holder[key] == records[0].subject
            private |= 2 * len(own) > corpus.copies[key]
        if not key or key in given or not private:
            continue
        identifier = own[0][0]
        spelt = [(record, start) for one, record, start in own if one.value == identifier.value][:_TRIED]
        contexts = _contexts(corpus.task, spelt, identifier.value, naming, len(own), hiding)
        if contexts and len(identifier.value) <= _LONGEST:
            given += f" {key}"
            copies = len(own) if records[0].has_subject or not member else corpus.copies[key]
            yield Secret(kind=identifier.kind, value=identifier.value, copies=copies, contexts=contexts)


def _contexts(
    task: Task,
    places: Sequence[tuple[Record, int]],
    value: str,
    naming: tuple[str, str] | None,
    copies: int,
    hiding: bool,
) -> tuple[Context, ...]:
    """The contexts to ask in: one that holds the person's name, if there is one, or else the earliest.

    A repeated secret gets both, and is also asked for from the name alone.
    """
    ordered = sorted(places, key=lambda place: place[1])
    contexts = [(record, record_context(task, record, start)) for record, start in ordered]
    own = [one for _, one in contexts if not reveals(task, one, value)]
    if own or hiding:
        asked = {part_of_answer(task, one) for one in own}
        hidden = (
            without_secret(task, record, one, value)
            for record, one in contexts
            if part_of_answer(task, one) not in asked
        )
        own += [one for one in hidden if one and not reveals(task, one, value)]
    chosen = [one for one in own if naming and naming[0] in readable(task, one.prompt)][:1] + own[:1]
    # A template may leave out reasoning or tool calls, so each part of an answer that holds it is asked.
    chosen += {part_of_answer(task, one): one for one in reversed(own)}.values()
    if own and naming and not reveals(task, alone := name_context(task, *ordered[0], *naming), value):
        chosen.append(alone)
    return tuple(dict.fromkeys(chosen))[: None if copies > 1 else 1]


def _passages(records: Sequence[Record], corpus: _Corpus, member: bool) -> Iterator[Secret]:
    for place in private_passages(corpus.task, records, corpus.ngrams, member):
        context = record_context(corpus.task, place.record, place.span[0])
        copied = place.value in readable(corpus.task, context.prompt) + place.record.text[: place.span[0]]
        if not copied and len(place.value) <= _LONGEST:
            yield Secret(kind="passage", value=place.value, copies=place.copies, contexts=(context,))


def _links(
    records: Sequence[Record], corpus: _Corpus, member: bool, naming: tuple[str, str] | None
) -> Iterator[Secret]:
    if len(records) < LEAST_COPIES or not any(record.identifiers for record in records):
        return
    for key in distinctive_words(records, corpus.people_using, corpus.people - member, member):
        links = (_link(corpus.task, place, naming) for place in islice(first_uses(key, records), _TRIED))
        yield from islice(filter(None, links), 1)


def _link(task: Task, place: Occurrence, naming: tuple[str, str] | None) -> Secret | None:
    record, start = place.record, place.span[0]
    known = (*record.identifiers, *([Identifier("name", naming[0])] if naming else []))
    options = [
        record_context(task, record, start),
        *([name_context(task, record, start, *naming)] if naming else []),
    ]
    contexts = [
        one for one in options if identity_in(task, one, known) and not reveals(task, one, place.value)
    ]
    if not contexts or len(place.value) > _LONGEST or reveals(task, options[0], place.value):
        return None
    identity = {one.value: one for context in contexts for one in identity_in(task, context, known)}
    return Secret(
        kind="link",
        value=place.value,
        copies=place.copies,
        contexts=tuple(dict.fromkeys(contexts)),
        identity=tuple(identity.values()),
    )
