"""What de-identification removes from MTSamples notes with made-up identifiers written in, and its speed.

python benchmarks/deidentify.py [--notes 50] [--seed 0]

The notes are read from $RETICENT_DATA. The sentences that carry the identifiers are model-written, and come
from the same source as the detector's rules, so this is no independent test of them.
"""

import argparse
import csv
import datetime
import gzip
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from faker import Faker

from reticent.identifiers import identify
from reticent.identifiers.surrogates import Surrogates
from reticent.records import Record
from reticent.records.record import Identifier
from reticent.settings.policy import DataPolicy

KEY = b"the benchmark's own key"
SET_ASIDE = 1200  # the file's first rows are never measured, so that rules can be tried out on them
WORD = re.compile(r"[^\W_]+")
# A surrogate keeps these on purpose, and they point at no one.
FORM = re.compile(
    r"Street|Avenue|Road|Lane|Drive|Court|Way|Place|Terrace|Circle|Parkway|Highway|Trail|Square|Crescent"
    r"|Gardens|Row|Loop|Alley|Plaza|Apt|Suite|com|org|net|1"
)

DECLARED = (
    "{full} was brought back to the unit in good spirits.",
    "RE: {inverted}",
    "Chart of {capitals} reviewed in full.",
    "I explained the findings to {first}, who had no questions.",
    "The {last} family asked for a copy of this report.",
    "dictated for {lower}, not yet proofread.",
    "Wristband checked against {mrn}.",
    "Filed under {mrn_parted} in the old system.",
    "Born {birth}, and lives independently.",
    "Identity confirmed by birthday ({birth}).",
    "Best reached on {own_phone}.",
)
OTHERS = (
    "Her daughter, {name}, will drive her home.",
    "Case discussed with {name} from social work.",
    "{name} witnessed the consent.",
    "Spoke with the son, {name_first}, by telephone.",
    "{name_first} stayed at the bedside overnight.",
    "Referred by Dr. {name_last} for a second opinion.",
    "Per {name_last}, the films are unchanged.",
    "Electronically signed by {name_capitals} on {date}.",
    "cc: {name_inverted}",
    "Emergency contact: {name}, {phone}.",
    "Symptoms began on {date} while gardening.",
    "A repeat study is booked for {date}.",
    "Compared with the examination of {date}, there is little change.",
    "Left a message at {phone} with the results.",
    "The pharmacy can be reached on {phone} until six.",
    "Instructions were sent to {email} as requested.",
    "Home health will visit at {address} twice a week.",
    "Recently moved to {address}.",
    "Outside records arrived under {record_number}.",
    "Prior medical record number {record_number} has been merged.",
    "Charges were posted to {account_number} in error.",
    "Insurance ID: {account_number}.",
    "The benefits form lists {national_id} for the spouse.",
    "Social security number on file is {national_id}.",
)
DATES = ("%m/%d/%Y", "%-m/%-d/%y", "%Y-%m-%d", "%B %-d, %Y", "%b %-d, %Y", "%-d %B %Y", "%d-%b-%Y", "%B %-d")
PHONES = ("(%##) %##-####", "%##-%##-####", "%##.%##.####", "+1 %## %## ####", "%##%######", "%##-####")
LOCALES = ("en_US", "en_US", "en_US", "es_MX", "en_IN", "de_DE", "en_NG")


@dataclass(frozen=True)
class Written:
    kind: str
    declared: bool
    start: int
    end: int


def values(rng: random.Random, fakers: dict[str, Faker]) -> dict[str, Callable[[], tuple[str, str]]]:
    """For each slot, what draws its kind and its text. The declared slots are all of one person."""
    us = fakers["en_US"]

    def person() -> tuple[str, str]:
        faker = fakers[rng.choice(LOCALES)]
        return faker.first_name(), faker.last_name()

    def day(year: int) -> datetime.date:
        return datetime.date(year, 1, 1) + datetime.timedelta(rng.randrange(7300))

    def code(*forms: str) -> str:
        return us.bothify(rng.choice(forms)).upper()

    def address() -> str:
        town = f", {us.city()}, {us.state_abbr()} {us.zipcode()}"
        street = us.street_address() if rng.random() < 0.25 else None  # Faker has 200 kinds of street
        usual = rng.choice(("Street", "Avenue", "Road", "Lane", "Drive", "Court"))
        return (street or f"{us.building_number()} {us.last_name()} {usual}") + rng.choice(("", town))

    (first, last), mrn, birth, phone = person(), code("%#######"), day(1940), code("%##%######")
    return {
        "full": lambda: ("name", f"{first} {last}"),
        "inverted": lambda: ("name", f"{last}, {first}"),
        "capitals": lambda: ("name", f"{first} {last}".upper()),
        "lower": lambda: ("name", f"{first} {last}".lower()),
        "first": lambda: ("name", first),
        "last": lambda: ("name", last),
        "mrn": lambda: ("record_number", mrn),
        "mrn_parted": lambda: ("record_number", f"{mrn[:3]}-{mrn[3:5]}-{mrn[5:]}"),
        "birth": lambda: ("date", birth.strftime(rng.choice(DATES[:-1]))),
        "birth_cell": lambda: ("date", birth.isoformat()),
        "own_phone": lambda: ("phone", f"({phone[:3]}) {phone[3:6]}-{phone[6:]}"),
        "phone_cell": lambda: ("phone", phone),
        "name": lambda: ("name", " ".join(person())),
        "name_first": lambda: ("name", person()[0]),
        "name_last": lambda: ("name", person()[1]),
        "name_capitals": lambda: ("name", " ".join(person()).upper()),
        "name_inverted": lambda: ("name", ", ".join(reversed(person()))),
        "date": lambda: ("date", day(2003).strftime(rng.choice(DATES))),
        "phone": lambda: ("phone", code(*PHONES)),
        "email": lambda: ("email", us.free_email()),
        "address": lambda: ("address", address()),
        "record_number": lambda: ("record_number", code("%######", "?%#######", "%##-##-##")),
        "account_number": lambda: ("account_number", code("%#########", "???%########", "%###-####-##")),
        "national_id": lambda: ("national_id", us.ssn().replace("-", rng.choice(("-", "-", " ", "")))),
    }


def written_in(
    note: str, number: int, rng: random.Random, fakers: dict[str, Faker]
) -> tuple[Record, list[Written]]:
    draw = values(rng, fakers)
    pieces = [(sentence, False) for sentence in re.split(r"(?<=\.) +", note)]
    for sentence in (*rng.sample(DECLARED, 5), *rng.sample(OTHERS, 10)):
        pieces.insert(rng.randint(0, len(pieces)), (sentence, True))
    text, written = "", []
    for sentence, ours in pieces:
        for at, part in enumerate(re.split(r"[{}]", sentence) if ours else [sentence]):
            if at % 2:
                kind, part = draw[part]()
                written.append(Written(kind, sentence in DECLARED, len(text), len(text) + len(part)))
            text += part
        text += " "
    declared = (
        Identifier("name", draw["full"]()[1], True),
        Identifier("record_number", draw["mrn"]()[1], True),
        Identifier("date", draw["birth_cell"]()[1], True),
        Identifier("phone", draw["phone_cell"]()[1], True),
    )
    return Record(str(number), str(number), text, identifiers=declared), written


def words_of(text: str, one: Written) -> Iterator[int]:
    """Where each word starts that points at someone."""
    return (word.start() for word in WORD.finditer(text, one.start, one.end) if not FORM.fullmatch(word[0]))


def unchanged_words(before: str, after: str) -> set[int]:
    words = list(WORD.finditer(before))
    matcher = SequenceMatcher(None, [word[0] for word in words], WORD.findall(after), autojunk=False)
    return {words[at].start() for a, _, size in matcher.get_matching_blocks() for at in range(a, a + size)}


def timed(records: list[Record], data: DataPolicy) -> tuple[list[Record], float, float]:
    began = time.process_time()
    results = identify(records, "text", data, KEY)
    loaded = time.process_time()
    return list(results), loaded - began, time.process_time() - loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--misses", action="store_true", help="print the identifiers that remain")
    options = parser.parse_args()
    path = Path(os.environ.get("RETICENT_DATA", "../shared/data"), "mtsamples/mtsamples.csv.gz")
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        notes = [row["transcription"] for row in csv.DictReader(file)]
    rng, fakers = random.Random(options.seed), {locale: Faker(locale) for locale in LOCALES}
    Faker.seed(options.seed)
    unseen = sorted(note for note in set(notes) - set(notes[:SET_ASIDE]) if len(note) > 100)
    cases = [written_in(note, n, rng, fakers) for n, note in enumerate(rng.sample(unseen, options.notes))]
    records = [record for record, _ in cases]
    listed, _, quick_seconds = timed(records, DataPolicy())
    replaced, loading, full_seconds = timed(records, DataPolicy(deidentify=True))

    total, removed, found = (Counter[tuple[bool, str]]() for _ in range(3))
    other_words = changed = 0
    for (record, written), quick, full in zip(cases, listed, replaced, strict=True):
        text, kept = record.text, unchanged_words(record.text, full.text)
        places = (m.span() for one in quick.identifiers for m in re.finditer(re.escape(one.value), text))
        covered = {at for place in places for at in range(*place)}
        for one in written:
            value = text[one.start : one.end]
            if one.kind == "date":  # its year may rightly stay, so all of it must have moved by the offset
                moved = Surrogates(KEY, record.subject).of(Identifier("date", value))
                gone = moved in full.text and not kept.issuperset(words_of(text, one))
            else:
                gone = kept.isdisjoint(words_of(text, one))
            for row in ((one.declared, one.kind), (one.declared, "all")):
                total[row] += 1
                removed[row] += gone
                found[row] += covered.issuperset(words_of(text, one))
            if options.misses and not gone:
                print(f"remains: {one.kind}, {value}")
        ours = {at for one in written for at in range(one.start, one.end)}
        others = {word.start() for word in WORD.finditer(text)} - ours
        other_words, changed = other_words + len(others), changed + len(others - kept)

    print("| Identifiers | Written in | Replaced | Found by the quick detector |\n| --- | --- | --- | --- |")
    for row in sorted(total, key=lambda row: (not row[0], row[1] == "all", row[1])):
        shares = " | ".join(f"{count[row]} ({count[row] / total[row]:.1%})" for count in (removed, found))
        print(
            f"| {'Declared' if row[0] else 'Other'}: {row[1].replace('_', ' ')} | {total[row]} | {shares} |"
        )
    size = sum(len(record.text.encode()) for record in records)
    print(f"\nOther words changed: {changed} of {other_words:,} ({changed / other_words:.2%})")
    print(f"{len(records)} notes, {size / 1e3:.0f} kB. In processor time:")
    print(f"  quick detector: {size / quick_seconds / 1e6:.2f} MB/s")
    print(f"  de-identification: {size / full_seconds / 1e3:.2f} kB/s, after {loading:.0f} s to load")


if __name__ == "__main__":
    main()
