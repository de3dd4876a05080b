"""The ways in which English states an age without naming it."""

from datetime import date

from reticent.experts.reading import english
from reticent.experts.reading.evidence import Evidence
from reticent.experts.reading.quantities import Quantity
from reticent.experts.reading.units import Unit

_OLDEST = 120


def age_from_birth(evidence: Evidence, quantity: Quantity) -> tuple[float, range] | None:
    """For "born in 1985": the age that is reached this year, and the words."""
    age = date.today().year - int(quantity.number)
    for at in range(max(quantity.at - 3, 0), quantity.at) if 0 <= age <= _OLDEST else ():
        if evidence.clauses.texts[at] in ("born", "dob", "birth"):
            return float(age), range(at, quantity.span.stop)
    return None


def age_evidence(evidence: Evidence, quantity: Quantity) -> float:
    """A score: high for "a man of 40", "she is 34" and "F/29", and negative for "for 20 years"."""
    clauses, span = evidence.clauses, quantity.span
    clause = clauses.clause(quantity.at)
    before, after = (clauses.at(at) if at in clause else "" for at in (span.start - 1, span.stop))
    if after == "old" or (after, clauses.at(span.stop + 1)) == ("of", "age"):
        return 2.5
    is_years = quantity.units[0] == Unit("year")
    if not (quantity.is_bare or is_years) or after == "ago" or clauses.words[quantity.at].kind == "ordinal":
        return -2.0
    if before in ("aged", "age") or age_from_birth(evidence, quantity) is not None:
        return 0.5
    subject = span.start - 1
    while subject in clause and clauses.at(subject) in english.BEFORE_AN_AGE:
        subject -= 1
    who = clauses.at(subject) if subject in clause else ""
    is_person = who in english.PEOPLE | english.RELATIVES | {
        "he",
        "she",
        "him",
        "her",
        "i",
        "they",
        "who",
        "and",
    }
    counts = span.stop in clause and evidence.is_content(span.stop) and span.stop not in evidence.taken
    counts &= not (counts and who in english.PEOPLE and evidence.is_unknown(span.stop))
    if after in english.PEOPLE or (
        is_person and not counts and not (is_years and after in ("with", "at", "in", "of"))
    ):
        return 1.7
    if is_years and (before in english.BEFORE_A_DURATION or after):
        return -1.0
    if not counts and quantity.number % 1 == 0 and (not who or subject in evidence.taken):
        return 1.5 if not who or not is_years else 0.5
    is_named = who and clauses.quote(range(subject, subject + 1)).istitle() and before in ("is", "was")
    return 1.5 if is_named and evidence.names[subject].max() < 0.5 else -0.5 * is_years
