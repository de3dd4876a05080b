"""How a schema's features and values may be said in English."""

import re

from reticent.normalization import fold
from reticent.settings.schema import Feature

_AFFIRMATIONS = {"yes": "no", "y": "n", "true": "false", "t": "f", "1": "0"}
# Each begins with the adjective, and ends with the pronoun.
MEN, WOMEN = ("male", "man", "boy", "gentleman", "he"), ("female", "woman", "girl", "lady", "she")


def yes_and_no(feature: Feature) -> tuple[str, str] | None:
    """The two values of a feature that a question states by naming it or denying it."""
    spellings = {fold(value): value for value in feature.values}
    for yes, no in _AFFIRMATIONS.items():
        if spellings.keys() == {yes, no} and not feature.synonyms:
            return spellings[yes], spellings[no]
    return None


def sayings(feature: Feature, value: str) -> list[str]:
    """The value itself comes first."""
    said = [value, *feature.synonyms.get(value, ())]
    folded, others = fold(value), {fold(other) for other in feature.values}
    for words, initial in ((MEN, "m"), (WOMEN, "f")):
        if folded in words[:2] or (folded == initial and others >= {"m", "f"}):
            said += [word for word in words if word not in others]
    denied = re.fullmatch(r"(?:non|un|in|im)[-_ ]?(\w{4,})", folded)
    # "inactive" denies "active", but "industry" denies nothing.
    if denied and (folded.startswith(("non", "un")) or any(one.startswith(denied[1]) for one in others)):
        said += [f"not {denied[1]}", f"non {denied[1]}"]
    return said
