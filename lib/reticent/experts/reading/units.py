"""Units of measure: how they are written, which one a feature is in, and conversion between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pint

from reticent.experts.words import split_words
from reticent.settings.schema import Feature

CURRENCIES = ("dollar", "euro", "sterling")

# Only these are units. To pint, so are "a", "in", "at" and "are". A spelling may have two meanings.
_SPELLINGS = {
    "second": "seconds sec secs",
    "minute": "minutes minute min mins",
    "hour": "hours hour hrs hr h",
    "day": "days day d nights night",
    "week": "weeks week wks wk w",
    "fortnight": "fortnights fortnight",
    "month": "months month mths mth mos mo m",
    "year": "years year yrs yr y annum",
    "kilogram": "kilograms kilogram kilos kilo kgs kg",
    "gram": "grams gram g",
    "milligram": "milligrams mg",
    "microgram": "micrograms mcg ug μg",
    "pound": "pounds pound lbs lb",
    "ounce": "ounces oz",
    "stone": "stone",
    "metric_ton": "tonnes tonne",
    "kilometer": "kilometres kilometers kilometre kilometer kms km",
    "meter": "metres meters metre meter m",
    "centimeter": "centimetres centimeters cm",
    "millimeter": "millimetres millimeters mm",
    "mile": "miles mile mi",
    "foot": "feet foot ft",
    "inch": "inches inch",
    "meter**2": "sqm m2 squaremetres squaremeters squaremetre squaremeter",
    "foot**2": "sqft ft2 squarefeet squarefoot",
    "acre": "acres acre",
    "hectare": "hectares hectare",
    "liter": "litres liters litre liter l",
    "deciliter": "dl",
    "milliliter": "ml cc cm3",
    "gallon": "gallons gallon",
    "millimole": "mmol millimol millimoles",
    "micromole": "umol μmol micromol micromoles",
    "mmHg": "mmhg",
    "kilopascal": "kpa",
    "psi": "psi",
    "degC": "celsius c",
    "degF": "fahrenheit f",
    "mph": "mph",
    "kph": "kph kmh",
    "megabyte": "megabytes mb",
    "gigabyte": "gigabytes gigs gb",
    "terabyte": "terabytes tb",
    "kilowatt_hour": "kwh",
    "percent": "percent pct",
    "dollar": "dollars dollar usd bucks",
    "euro": "euros euro eur",
    "sterling": "pounds pound gbp quid",
}
UNITS: dict[str, tuple[str, ...]] = {
    word: tuple(unit for unit, words in _SPELLINGS.items() if word in words.split())
    for word in " ".join(_SPELLINGS.values()).split()
}
RATES = {"hourly": "hour", "daily": "day", "weekly": "week", "pw": "week", "monthly": "month", "pcm": "month"}
RATES |= {"pm": "month", "quarterly": "quarter"} | dict.fromkeys(
    ("yearly", "annual", "annually", "pa"), "year"
)
RATES |= dict.fromkeys(("fortnightly", "biweekly"), "fortnight")
PER = ("per", "/", "each", "every", "a", "an")
_SMALL_MASSES = ("microgram", "milligram", "gram")
# As pay is reckoned. A rate by the hour or the day depends on how many of them are worked.
_IN_A_YEAR = {"week": 52, "fortnight": 26, "month": 12, "quarter": 4, "year": 1}


@dataclass(frozen=True)
class Unit:
    """Such as dollars per month. Either part may be unstated."""

    base: str | None = None
    per: str | None = None

    def __str__(self) -> str:
        base = _SPELLINGS[self.base].split()[0] if self.base else "an amount"
        return f"{base} per {self.per}" if self.per else base


def unit_of(name: str, feature: Feature) -> Unit:
    """From the words of its name, such as `weight_kg`, or of its description, such as "in dollars a year"."""
    base = per = None
    named, described = ([word.text for word in split_words(text)] for text in (name, feature.description))
    for words in (named, described):
        for at, word in enumerate(words):
            before = words[at - 1] if at else ""
            per = per or RATES.get(word)
            if word not in UNITS or (at and words[at - 1][0].isdigit()):
                continue
            if before + word in UNITS and before in ("square", "sq"):
                word, before = before + word, words[at - 2] if at > 1 else ""
            if before in PER:
                per = per or UNITS[word][0]
            elif before in ("in", "(") or (len(word) > 1 and (words is named or word.endswith("s"))):
                is_weight = any(one.startswith(("weigh", "mass")) for one in named + described)
                base = base or UNITS[word][0 if is_weight else -1]
    return Unit(base, per)


@cache
def dimension(unit: str | None) -> str:
    """Such as `[time]`."""
    if unit is None or unit in CURRENCIES:
        return "[money]" if unit else ""
    return str(_registry().Unit(unit).dimensionality) if unit != "percent" else "[share]"


@cache
def _registry() -> pint.UnitRegistry[Any]:
    return pint.UnitRegistry()


def rescaled(number: float, source: str, target: str) -> float:
    """Between units of one dimension, other than money."""
    return float(_registry().Quantity(number, source).to(target).magnitude)


def converted(number: float, source: Unit, target: Unit) -> float | None:
    """None if no exact conversion exists. What either leaves unstated is taken to agree."""
    result = number
    if source.per and (source.base, target.base) == ("day", "hour"):
        return None  # "3 days a week" are not 72 hours
    if source.per and not is_period(source.per) and target.base and not source.base:
        return None  # per litre, but of an unknown unit
    if source.base and target.base and source.base != target.base:
        if dimension(source.base) != dimension(target.base) or source.base in CURRENCIES:
            return None
        result = rescaled(result, source.base, target.base)
    if source.per and target.per and source.per != target.per:
        if source.per in _IN_A_YEAR and target.per in _IN_A_YEAR:
            result *= _IN_A_YEAR[source.per] / _IN_A_YEAR[target.per]
        elif not (is_period(source.per) or is_period(target.per)) and dimension(source.per) == dimension(
            target.per
        ):
            result *= rescaled(1, target.per, source.per)
        else:
            return None
    if result in (number, 0):
        return result
    return round(result, max(1, 2 - math.floor(math.log10(abs(result)))))


def other_readings(number: float, unit: str) -> list[float]:
    """The same amount in each other unit in which a table might hold it."""
    others = {one for one in _SPELLINGS if one != unit and dimension(one) == dimension(unit)}
    if unit in _SMALL_MASSES:
        others -= {"ounce", "pound", "stone"}
    return [rescaled(number, unit, one) for one in others]


def is_period(unit: str | None) -> bool:
    return unit == "quarter" or dimension(unit) == "[time]"


def first_rate(words: Sequence[str]) -> str | None:
    return next((RATES[word] for word in words if word in RATES), None)
