"""Synthetic questions about synthetic rows, from a schema alone."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from reticent.experts import templates
from reticent.experts.wording import sayings, yes_and_no
from reticent.experts.words import content_words
from reticent.settings.schema import Schema
from reticent.tables.synthetic import random_value

_MOST_STATED = 7  # a pointer looks at a value's surroundings, so short questions teach it long ones
_PLAIN_WORDS = ("case", "record", "noted", "recent", "entry", "listed", "usually", "morning", "friend")


@dataclass(frozen=True)
class Example:
    text: str
    row: dict[str, float | str | None]  # what the text states


class Questions:
    """`related` gives words that may stand for each of the schema's, and `fillers` mean nothing to it."""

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
        self._uses = Counter(value.lower() for feature in features.values() for value in feature.values)
        self._idioms: dict[str, tuple[str, ...]] = {}
        for marks, idioms in templates.IDIOMS.items():
            marked = [name for name in features if features[name].range and self._words[name] & set(marks)]
            if len(marked) == 1:
                self._idioms[marked[0]] = idioms

    def draw(self) -> Example:
        rng, features = self._rng, self._schema.features
        names = rng.sample(list(features), min(len(features), rng.randint(1, _MOST_STATED)))
        row: dict[str, float | str | None] = dict.fromkeys(features)
        listed = rng.choice(templates.FIELDS) if rng.random() < 0.2 else None
        clauses = []
        while names:
            name = names.pop()
            if rng.random() < 0.07:
                clauses.append(self._fill(templates.UNKNOWN, n=self._noun(name)))
                continue
            row[name] = value = random_value(features[name], rng)
            pair = yes_and_no(features[name])
            if pair and names and (other := yes_and_no(features[names[-1]])) and rng.random() < 0.5:
                row[names[-1]] = other[pair.index(str(value))]
                forms = templates.BOTH if value == pair[0] else templates.NEITHER
                clauses.append(self._fill(forms, n=self._noun(name), m=self._noun(names.pop())))
            else:
                clauses.append(self._clause(name, value, listed))
        for _ in range(rng.choice((0, 0, 1, 1, 2))):
            clauses.insert(rng.randint(0, len(clauses)), self._distraction(listed))
        text = clauses[0]
        for clause in clauses[1:]:
            runs_on = not listed and (clause.startswith(("with", "who", "in ")) or rng.random() < 0.04)
            text += (" " if runs_on else rng.choice((", ", "; ") if listed else templates.JOINS)) + clause
        ask = self._fill(templates.ASKS)
        return Example(f"{ask} {text}." if rng.random() < 0.2 else f"{text}. {ask}", row)

    def _clause(self, name: str, value: float | str, listed: str | None) -> str:
        rng, feature, noun = self._rng, self._schema.features[name], self._noun(name)
        pair = yes_and_no(feature)
        said = str(value) if pair else self._value(name, value)
        if listed:
            return self._fill([listed], n=name if rng.random() < 0.7 else noun, v=said)
        if pair:
            stated = templates.YES if value == pair[0] else templates.NO
            return self._fill(stated if rng.random() < 0.8 else templates.STATEMENTS, n=noun, v=said)
        if name in self._idioms and rng.random() < 0.5:
            return self._fill(self._idioms[name], v=said)
        if value in (0, 1) and rng.random() < 0.5:
            return self._fill(templates.ONE if value else templates.ZERO, n=noun)
        distinct = isinstance(value, str) and self._uses[value.lower()] == 1 and value[0].isalpha()
        if distinct and rng.random() < 0.35:
            return self._fill(templates.BARE, v=said)
        if len(parts := noun.split()) > 1 and rng.random() < 0.15:
            cut = rng.randrange(1, len(parts))
            return " ".join([*parts[:cut], said, *parts[cut:]])
        if feature.range and rng.random() < 0.15:
            return self._fill(templates.AMOUNTS, n=noun, v=said)
        if rng.random() < 0.4:
            return self._fill(templates.BEFORE, n=noun, v=said)
        if feature.range and rng.random() < 0.3:
            said = f"${said}" if rng.random() < 0.3 else f"{said} {self._fill(templates.UNITS)}"
        return self._fill(templates.STATEMENTS, n=noun, v=said)

    def _distraction(self, listed: str | None) -> str:
        """An aside, or a fact that belongs to some other table."""
        if self._rng.random() < 0.5:
            return self._fill(templates.ASIDES)
        forms = [listed] if listed else templates.STATEMENTS + templates.BEFORE + templates.NO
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
            if left and not any(left <= others for key, others in self._words.items() if key != name):
                words = kept
        if len(words) > 1 and rng.random() < 0.1:
            words = words[1:] + words[:1]
        return " ".join(map(self._vary, words))

    def _value(self, name: str, value: float | str) -> str:
        rng = self._rng
        if isinstance(value, str):
            ways = sayings(self._schema.features[name], value)
            said = (value if rng.random() < 0.5 else rng.choice(ways)).replace("_", " ")
            if not said.isdecimal():
                return " ".join(map(self._vary, said.split()))
            value = float(said)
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
                case "t":
                    return rng.choice([schema.label.name, schema.description or schema.name])
            return given[match[1]]

        return re.sub(r"\{(\w)\}", blank, self._rng.choice(forms))
