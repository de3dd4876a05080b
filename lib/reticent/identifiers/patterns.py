"""The quick detector: identifiers that their form, a title or a label gives away. It needs no model."""

import re
from collections.abc import Iterable, Iterator

from reticent.identifiers.dates import find_dates
from reticent.identifiers.words import NOT_NAMES, PARTICLES, TITLES, Span, lowered, with_plain_spaces
from reticent.records.record import IdentifierKind
from reticent.settings.policy import SitePattern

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

_STREETS = (
    "Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Way|Place|Pl|Terrace|Ter|Circle"
    "|Cir|Parkway|Pkwy|Highway|Hwy|Trail|Square|Crescent|Close|Gardens|Row|Loop|Alley|Plaza"
)
_UNITS = "Apt|Apartment|Suite|Ste|Unit|Flat"
ADDRESS_WORDS = frozenset(f"{_STREETS}|{_UNITS}|N|S|E|W|NE|NW|SE|SW|P|O|PO|Box".lower().split("|"))

_WORD = rf"{CAPITAL}[\w'’-]{{0,30}}"
_POSTCODE = r"(?:[A-Z]{2},? \d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})\b"
_TOWN = rf"(?:,?\s(?:{_WORD}\.?,? ){{1,3}}(?:{_POSTCODE}|\d{{5}}\b))?"
# In capitals, ST, CT and DR are more often medicine than streets. `Dr. Smith` is no drive.
_STREET = rf"(?:{_STREETS}|STREET|AVENUE|AVE|ROAD|RD|BLVD|LANE|DRIVE|(?:ST|DR)(?=,))"
_STREET = rf"(?!Dr\.? {CAPITAL}[a-z]){_STREET}\b"
_ADDRESS = (
    rf"\d{{1,5}}[A-Za-z]? (?:(?:[NSEW]\.|{_WORD}|\d{{1,3}}(?:st|nd|rd|th)) ){{1,4}}{_STREET}"
    rf"(?: [NS][EW]\b)?(?:\.?,? (?:(?i:{_UNITS})\.? #?|#)(?:\d\w{{0,4}}|[A-Z]\d*)\b)?(?:\.?(?=,))?{_TOWN}"
)
_NOT_A_QUANTITY = (
    r"(?![.,]\d|\d| ?(?:%|/\w*[lL]\b|/mm|(?i:mg|mcg|ml|cc|g|kg|units?|iu|u|cfu|copies|cells|colonies"
    r"|platelets|dollars|euros|pounds|usd|eur|gbp|people|cases)\b))"
)
_NO_DATE = r"(?!\d\d?[-.]\d\d?[-.]\d{4}|\d{4}-\d\d-\d\d)"
_PHONE = (
    r"(?:\+\d{1,3}[-. ]?)?(?:\(\d{1,5}\)[-. ]?)?\d{2,}"
    rf"(?:[-.]\d{{2,}}| {_NO_DATE}\d{{2,}}(?![\d/])){{0,4}}"
)
_CODE = (
    r"(?:\d{3,4}(?: \d{2,4}){2,3}(?![\d/-])|(?:[A-Z]{1,4}[- ](?=\d))?[A-Za-z]{0,6}\d[A-Za-z\d]*"
    r"(?:[-./][A-Za-z]{0,4}\d[A-Za-z\d]*|-[A-Z]{1,3}\b){0,6})"
)

# Each is tried where a number starts, so that a text is scanned once for all of them.
_NUMBER_START = re.compile(r"[\d(+](?<!\d\d)(?=[\d()./ -]{6}|\d{5}|\d{0,4}[A-Za-z]? [^a-z])")
_BY_FORM: tuple[tuple[IdentifierKind, re.Pattern[str]], ...] = (
    ("national_id", re.compile(r"(?<![\w-])\d{3}-\d\d-\d{4}(?!-?\d)")),
    ("phone", re.compile(r"(?<![\w.-])(?:\+?1[-. ]?)?(?:\(\d{3}\)[- ]?|\d{3}[-./ ])\d{3}[-. ]\d{4}(?!-?\d)")),
    ("phone", re.compile(r"(?<![\w+])\+\d(?:[-. ]?\(?\d\)?){7,14}(?!\d)")),
    ("phone", re.compile(r"(?<![\w.-])0\d{2,4} \d{3,4} ?\d{3,4}(?!\d)")),
    # 500-1000 is a range, and so is nearly every other such pair that ends in 0.
    ("phone", re.compile(rf"(?<![\w.$£€-])[2-9]\d\d-(?:0\d{{3}}|\d{{3}}[1-9])(?!-\d){_NOT_A_QUANTITY}")),
    ("address", re.compile(rf"(?<![\w./-]){_ADDRESS}")),
    ("account_number", re.compile(r"(?<![\w-])(?!(?:19|20)\d\d)\d{4}([- ])\d{4}\1\d{4}\1\d{4}(?!\d)")),
    (
        "number",
        re.compile(rf"(?<![$£€¥])(?<![$£€¥] )(?<!\d[.,])(?!\d{{1,3}}0{{4,}}\b)\d{{6,}}{_NOT_A_QUANTITY}"),
    ),
)
_EMAIL = re.compile(r"(?<![\w.%+-])\w[\w.%+'-]{0,63}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,6}")

_NUMBER = r"(?: ?(?:number|num|no|nr|id)\b\.?| ?#)"
_LABELS: dict[IdentifierKind, tuple[str, str]] = {
    "record_number": (
        rf"mrn{_NUMBER}?|medical record{_NUMBER}?"
        rf"|(?:mr|record|chart|patient|hospital|encounter|visit|accession|specimen|customer){_NUMBER}",
        _CODE,
    ),
    "national_id": (
        rf"(?:ssn|social security|nhs|passport){_NUMBER}?|(?:national|tax|licen[cs]e){_NUMBER}",
        _CODE,
    ),
    "account_number": (
        rf"(?:acct\.?|account|iban){_NUMBER}?|(?:policy|member|insurance|claim|card|subscriber){_NUMBER}",
        _CODE,
    ),
    "phone": (rf"(?:phone|telephone|tel\.?|fax|mobile|pager){_NUMBER}?|cell(?=:)", _PHONE),
    "date": (r"dob|d\.o\.b\.?|date of birth|birth ?date", r"\d{8}\b|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(?=\w)"),
}
_MIN_LENGTH = {"phone": 5, "account_number": 4, "national_id": 4, "record_number": 3, "date": 0}
_LABELLED = re.compile(
    r"\b(?:"
    + "|".join(
        rf"(?i:{label})(?![a-z])[\"*]{{0,2}}(?: is| was| of)?[\s:=#\"*-]{{0,6}}(?P<{kind}>{value})"
        for kind, (label, value) in _LABELS.items()
    )
    + ")"
)
# How each label starts, in lower case. Scanning for this is far quicker than for the labels.
_LABEL_START = re.compile(
    r"mr|medical r|record|chart|(?:patient|hospital) ?[#ni]|encounter|visit|acc|specimen|customer|ssn"
    r"|social s|nhs|passport|national|tax|licen|iban|policy|member|insurance|claim|card\b|subscriber|phone"
    r"|tel|fax|mobile|pager|cell:|dob|d\.o|date of b|birth"
)
_BOX = re.compile(rf"P\.? ?O\.? (?:Box|BOX) \d+{_TOWN}")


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


def find_by_patterns(text: str, site: Iterable[SitePattern]) -> Iterator[Span]:
    """The finds may overlap. Of two with the same extent, the surer comes first."""
    for own in site:
        for match in re.finditer(own.regex, text):
            start, end = match.span("value" if "value" in match.re.groupindex else 0)
            if any(map(str.isalnum, text[start:end])):
                yield Span(start, end, own.kind)
    text = with_plain_spaces(text)
    if "@" in text:
        yield from (Span(*match.span(), "email") for match in _EMAIL.finditer(text))
    yield from _labelled(text)
    yield from (Span(*match.span(), "date") for match in find_dates(text))
    yield from (Span(*match.span(), "address") for match in _BOX.finditer(text))
    for number in _NUMBER_START.finditer(text):
        for kind, form in _BY_FORM:
            if found := form.match(text, number.start()):
                yield Span(*found.span(), kind)


def _labelled(text: str) -> Iterator[Span]:
    starts = (start.start() for start in _LABEL_START.finditer(lowered(text)))
    for match in filter(None, (_LABELLED.match(text, start) for start in starts)):
        kind = next(kind for kind in _LABELS if match[kind] is not None)
        if len(match[kind]) >= _MIN_LENGTH[kind]:
            if match[kind]:
                yield Span(*match.span(kind), kind)
            yield from name_before(text, match.start())
