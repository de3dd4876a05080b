"""Synthetic questions about synthetic rows, from a schema alone."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from reticent.experts import templates
from reticent.experts.words import MEN, WOMEN, binary_values, content_words, phrasings
from reticent.records.schema_rows import random_value
from reticent.settings.schema import Feature, Schema

Row = dict[str, float | str | None]

_MAX_STATED = 7  # a pointer looks at a value's surroundings, so short questions teach it long ones
_PRONOUN, _PERSON = "\x01", "\x02"  # filled last, since they may state a feature
_PLAIN_WORDS = ("case", "record", "noted", "recent", "entry", "listed", "usually", "morning", "friend")


@dataclass(frozen=True)
class SyntheticQuestion:
    """A generated question, with the row that an encoder should read from it."""

    text: str
    row: Row  # what the text states


class QuestionGenerator:
    """Draws random rows of a schema, and words them with the templates.

    `related` gives words that may replace each of the schema's. `fillers` are words unrelated to it.
    """

    def __init__(
        self,
        schema: Schema,
        rng: Random,
        related: Mapping[str, Sequence[str]] | None = None,
        fillers: Sequence[str] = (),
    ) -> None:
        self._schema, self._rng = schema, rng
        self._related, self._fillers = related or {}, fillers or _PLAIN_WORDS
        features = schema.features
        self._words = {
            name: set(content_words(f"{name} {feature.description}")) for name, feature in features.items()
        }
        self._counts = Counter(value.lower() for feature in features.values() for value in feature.values)
        self._idioms: dict[str, tuple[str, ...]] = {}
        for keys, idioms in templates.IDIOMS.items():
            found = [name for name in features if features[name].range and self._words[name] & set(keys)]
            if len(found) == 1:
                self._idioms[found[0]] = idioms
        stated = {word for one in features.values() for value in one.values for word in content_words(value)}
        self._side_words = sorted(
            set().union(*self._words.values()) - stated - set(content_words(" ".join(features)))
        )
        self._sex = next(
            (name for name, one in features.items() if any(_gender_words(one, v) for v in one.values)), None
        )

    def draw(self) -> SyntheticQuestion:
        rng, features = self._rng, self._schema.features
        names = rng.sample(list(features), min(len(features), rng.randint(1, _MAX_STATED)))
        row: Row = dict.fromkeys(features)
        field_form = rng.choice(templates.FIELDS) if rng.random() < 0.2 else None
        clauses = []
        if not field_form and rng.random() < 0.35 and (modifiers := self._modifiers(names, row)):
            clauses.append(self._fill(templates.PHRASES, v=" ".join(modifiers)))
        while names:
            name = names.pop()
            if rng.random() < 0.07:
                clauses.append(self._fill(templates.UNKNOWN, n=self._noun(name)))
                continue
            row[name] = value = random_value(features[name], rng)
            pair = binary_values(features[name])
            if pair and names and (other := binary_values(features[names[-1]])) and rng.random() < 0.5:
                row[names[-1]] = other[pair.index(str(value))]
                forms = templates.BOTH if value == pair[0] else templates.NEITHER
                clauses.append(self._fill(forms, n=self._noun(name), m=self._noun(names.pop())))
            else:
                clauses.append(self._clause(name, value, field_form))
        rng.shuffle(clauses)
        for _ in range(rng.choice((0, 0, 1, 1, 2))):
            clauses.insert(rng.randint(0, len(clauses)), self._distraction(field_form))
        text = clauses[0]
        for clause in clauses[1:]:
            runs_on = not field_form and (
                clause.startswith(("with", "who", "in ", "aged")) or rng.random() < 0.04
            )
            text += (" " if runs_on else rng.choice((", ", "; ") if field_form else templates.JOINS)) + clause
        ask = self._fill(templates.ASKS)
        return SyntheticQuestion(
            self._with_people(f"{ask} {text}." if rng.random() < 0.2 else f"{text}. {ask}", row), row
        )

    def _modifiers(self, names: list[str], row: Row) -> list[str]:
        """States up to three of the features as words before a noun, and takes them from `names`."""
        words: list[str] = []
        for name in list(names):
            feature = self._schema.features[name]
            is_age = self._idioms.get(name) is templates.IDIOMS[("age",)]
            if len(words) < 3 and (is_age or (feature.values and not binary_values(feature))):
                names.remove(name)
                row[name] = value = random_value(feature, self._rng)
                tail = "-year-old" if is_age else "" if self._is_distinct(value) else f"-{self._noun(name)}"
                words.append(self._value(name, value) + tail)
        return words

    def _is_distinct(self, value: float | str) -> bool:
        """Whether the value alone shows which feature it belongs to."""
        return isinstance(value, str) and self._counts[value.lower()] == 1 and value[0].isalpha()

    def _with_people(self, text: str, row: Row) -> str:
        """Where the schema has a sex, "she" and "a woman" state it, and are put in the row."""
        rng = self._rng
        words: tuple[str, ...] = rng.choice((MEN, WOMEN))
        gendered = rng.random() < 0.6 and (_PRONOUN in text or _PERSON in text)
        if gendered and self._sex:
            feature = self._schema.features[self._sex]
            value = str(row[self._sex] or rng.choice(feature.values))
            if gender_words := _gender_words(feature, value):
                row[self._sex], words = value, gender_words
            else:
                gendered = False
        text = text.replace(_PRONOUN, words[-1] if gendered else "the " + _PERSON)
        return text.replace(_PERSON, rng.choice(words[1:-1] if gendered else templates.PEOPLE))

    def _clause(self, name: str, value: float | str, field_form: str | None) -> str:
        rng, feature, noun = self._rng, self._schema.features[name], self._noun(name)
        pair = binary_values(feature)
        phrase = str(value) if pair else self._value(name, value)
        if field_form:
            return self._fill([field_form], n=name if rng.random() < 0.7 else noun, v=phrase)
        if pair:
            stated = templates.YES if value == pair[0] else templates.NO
            return self._fill(stated if rng.random() < 0.8 else templates.STATEMENTS, n=noun, v=phrase)
        if name in self._idioms and rng.random() < 0.5:
            return self._fill(self._idioms[name], v=phrase)
        if value in (0, 1) and rng.random() < 0.5:
            return self._fill(templates.ONE if value else templates.ZERO, n=noun)
        if self._is_distinct(value) and rng.random() < 0.35:
            return self._fill(templates.BARE, v=phrase)
        if len(parts := noun.split()) > 1 and rng.random() < 0.15:
            cut = rng.randrange(1, len(parts))
            return " ".join([*parts[:cut], phrase, *parts[cut:]])
        if feature.range and rng.random() < 0.15:
            return self._fill(templates.AMOUNTS, n=noun, v=phrase)
        if rng.random() < 0.4:
            return self._fill(templates.BEFORE, n=noun, v=phrase)
        if feature.range and rng.random() < 0.3:
            phrase = f"${phrase}" if rng.random() < 0.3 else f"{phrase} {self._fill(templates.UNITS)}"
        return self._fill(templates.STATEMENTS, n=noun, v=phrase)

    def _distraction(self, field_form: str | None) -> str:
        """An aside, or a fact that belongs to some other table."""
        if self._rng.random() < 0.5:
            return self._fill(templates.ASIDES)
        forms = [field_form] if field_form else templates.STATEMENTS + templates.BEFORE + templates.NO
        noun = " ".join(self._rng.choices(self._fillers, k=self._rng.randint(1, 2)))
        return self._fill(forms, n=noun, v=self._fill(["{k}", "{k}", "{w}"]))

    def _noun(self, name: str) -> str:
        rng, description = self._rng, self._schema.features[name].description
        text = description if description and rng.random() < 0.6 else name
        text = re.sub(r"^(whether|has|have|is|(the )?number of) ", "", text.replace("_", " ")) or name
        text = re.sub(r"[?,:;()]", " ", text).replace("/", rng.choice(("/", " or ", " and ")))
        words = text.split()[:10] or [name]
        if rng.random() < 0.5:
            kept = [word for word in words if rng.random() < 0.6]
            # What is left must still tell this feature from the others.
            left = set(content_words(" ".join(kept)))
            named = set(content_words(name)) & set(content_words(text))
            if named and not named & left and binary_values(self._schema.features[name]):
                left = set()  # naming such a feature states it, and "works" is not "works overtime"
            if left and not any(left <= others for key, others in self._words.items() if key != name):
                words = kept
        if len(words) > 1 and rng.random() < 0.1:
            words = words[1:] + words[:1]
        return " ".join(map(self._vary, words))

    def _value(self, name: str, value: float | str) -> str:
        rng = self._rng
        if isinstance(value, str):
            phrases = phrasings(self._schema.features[name], value)
            phrase = (value if rng.random() < 0.5 else rng.choice(phrases)).replace("_", " ")
            if not phrase.isdecimal():
                return " ".join(map(self._vary, phrase.split()))
            value = float(phrase)
        if value in range(len(templates.CARDINALS)) and rng.random() < 0.4:
            return (templates.ORDINALS if rng.random() < 0.4 else templates.CARDINALS)[int(value)]
        return f"{value:,.15g}" if rng.random() < 0.5 else f"{value:.15g}"

    def _vary(self, word: str) -> str:
        related = self._related.get(word.lower())
        return self._rng.choice(related) if related and self._rng.random() < 0.25 else word

    def _fill(self, forms: Sequence[str], **given: str) -> str:
        def blank(match: re.Match[str]) -> str:
            rng, schema = self._rng, self._schema
            match match[1]:
                case "w":
                    return rng.choice(self._fillers)
                case "k":
                    return f"{round(10 ** rng.uniform(0, 3.4), rng.choice((0, 0, 0, 1))):g}"
                case "u":
                    return self._fill(templates.UNITS)
                case "d":
                    return rng.choice(templates.SPANS)
                case "s":
                    return rng.choice(self._side_words or self._fillers)
                case "p" | "q":
                    return _PRONOUN if match[1] == "p" else _PERSON
                case "t":
                    return rng.choice([schema.label.name, schema.description or schema.name])
            return given[match[1]]

        return re.sub(r"\{(\w)\}", blank, self._rng.choice(forms))


def _gender_words(feature: Feature, value: str) -> tuple[str, ...] | None:
    """The words for a man or for a woman, if the value is one of them."""
    phrases = phrasings(feature, value)
    return next((words for words in (MEN, WOMEN) if words[-1] in phrases), None)
