"""The model-written English from which synthetic questions are made. It is the same for every table.

{n} names a feature, {v} is its value, {u} a unit, {w} any word, {k} any number, and {t} the schema's topic.
{d} is a span of time, {s} a word from a description, {p} a pronoun, and {q} a noun for a person.
"""


def _each(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split("|"))


FIELDS = _each("{n}: {v} | {n} = {v} | {n} {v} | {n} is {v} | {n} ({v}) | {n}={v} | {n} - {v}")
STATEMENTS = _each(
    """the {n} is {v} | the {n} was {v} | their {n} is {v} | its {n} is about {v} | his {n} was {v}
    | her {n} are {v} | a {n} of {v} | has a {n} of {v} | with a {n} of {v} | with {n} {v} | {n} at {v}
    | the {n} {w} {v} | the {n} is {w} as {v} | the {n} {w} is {v} | the {n} {w} at {v} | {n} {w} of {v}
    | the {n} of the {w} is {v} | the {n} for this {w} was {w} to be {v} | whose {n} is {v} | {n} of {v}
    | as for {n}, it is {v} | for {n}, {v} | {v} for {n} | {v} as the {n} | {v} is the {n} | {v} in {n}
    | the {n}, {w}, is {v} | the {n} has been {w} {v} | the {n} is in a {v} {w} | {w} {n} {w} {v}
    | the {n} {w} {w} {w} {v} | the {n} {w} {w} to {v} | {v} is {w} for the {n}"""
)
BEFORE = _each(
    """{v} {n} | has {v} {n} | with {v} {n} | had {v} {n} | there are {v} {n} | {w} {v} {n} | {v} {w} {n}
    | {w} with {v} {n} | {w} in {v} {n} | in the {v} {n} | {v}-{n} {w} | they have {v} {n} {w} | a {v} {n}
    | {p} {w} {v} {n} | {w} a {v} {n} {w} that {w} | {w} {w} {v} {w} {w} {n}"""
)
AMOUNTS = _each("{v} {u} of {n} | {v} {u} {n} | {w} {v} {u} of {n} | {v} {u} in {n} | {n} {v} {u}")
BARE = _each(
    """is {v} | a {v} {w} | they are {v} | {v} | {w} as a {v} | {w} in {v} | was {w} by {v} | a {v}
    | this {w} is {v} | who is {v} | {w} on a {v} {w} | it was a {v} | {w} {v} | a {v} {q} | {p} is {v}"""
)
# Before a noun, with no word between: "a married 40-year-old second-class passenger".
PHRASES = _each(
    """a {v} {q} | a {v} {w} | this {v} {q} | {p} was a {v} {w} | the {w} is a {v} {q} | an {v}
    | {w} a {v} {w}"""
)
ZERO = _each(
    """no {n} | has no {n} | with no {n} | without {n} | without any {n} | did not have any {n}
    | zero {n} | there were no {n} | {n}: none | never {n} | no {w} {n}"""
)
ONE = _each("a {n} | with a {n} | has a {n} | one {n} | {w} by a {n} | {n} once | only one {n}")
YES = _each(
    """has {n} | has a {n} | with {n} | with a {n} | is {n} | is a {n} | does have a {n} | {w} a {n}
    | there is {n} | {n} is present | is in {n} | {n} | they have {w} a {n} | {n}: yes | {n} is true
    | has {w} {w} a {n} | also {w} a {n} | {p} {w} {n} | a {n} is {w} | {w} {w} of {n}"""
)
NO = _each(
    """no {n} | has no {n} | with no {n} | without {n} | without a {n} | is not {n} | is not a {n} | not {n}
    | doesn't have a {n} | does not {w} any {n} | has never {n} | never had {n} | there is no {n} | non-{n}
    | {n} is absent | {w} no {n} | is not in {n} | has not {w} a {n} | {n}: no | {n} is false | {n}: none
    | has not {w} {w} a {n} | didn't {w} {w} any {n} | never {w} {w} {n} | {p} does not {w} the {n}
    | no {n} is {w} | no {w} of a {n} | no {w} {n}"""
)
BOTH = _each("both {n} and {m} | has a {n} and a {m} | has {n} and {m}")
NEITHER = _each("neither {n} nor {m} | has no {n} or {m} | neither a {n} nor a {m} | not have a {n} or a {m}")
UNKNOWN = _each(
    """the {n} is unknown | {n}: unknown | the {n} was not recorded | we do not know the {n} | {n}: n/a
    | the {n} is missing | no information on {n} | {n} not given | the {n} is not known | {n}: ?"""
)
UNITS = _each(
    "{w} | {w} | % | kg | mg/L | g/dm^3 | g per litre | units | points | times | {w} per {w} | a {d}"
)
JOINS = (", ", ", ", ", ", ". ", ". ", " and ", " and ", ", and ", "; ", " but ", ", while ", "\n")
ASIDES = _each(
    """I have a question | Thanks for your help | The {w} {w} a {w} {w} | It was {w} in {k} | Here is a {w}
    | My {w} has {k} {w} | We {w} for {k} {w} | I {w} this at {k} {w} | The {w} was not {w} | No {w} {w}
    | This is {w} number {k} | One of the {w} is {w} | First, a {w} | It may {w} {w} | There are {k} {w} here
    | A {w} {w} the {w} of a {w} {k} {w} ago | Consider the following {w} | I am {w} about {t}
    | It is {w} in {k} {d}s | The {w} {w} {k} {d}s ago | They {s} in the {w} | The {q} {w} a {w}
    | This one is {w}"""
)
ASKS = _each(
    """Can you tell me {t}? | What is the {t}? | Predict {t}. | {t}? | Will they {t}? | Was it a {t} or not?
    | What do you expect? | Please estimate the {t} of this {w}. | How would the {w} be {w}?
    | Did this {w} {t}? | Is it {w} that the {t}? | On a scale of {k} to {k}, what is the {t}?
    | Will {p} {t}? | Would such a {q} {w}?"""
)
# Amounts that English states without naming them, by the words that mark such a feature.
IDIOMS = {
    ("age",): _each(
        """{v} years old | aged {v} | is {v} years old | a {v}-year-old {w} | {v} years of age | at age {v}
        | a {v} year old | was {v} years old | a {v}-year-old | {p} is {v} | {p} was {v}
        | a {q} of {v} | a {q}, {v}, {w} | {w} {w}, {v}, is {w} | the {q} is {v} | a {w} aged {v}"""
    ),
    ("price", "cost", "fare", "fee", "charge", "charges", "payment", "rent"): _each(
        "paid ${v} | paid {v} for the {w} | {w} cost {v} dollars | paying £{v} | a ${v} {w} | who paid {v}"
    ),
    ("income", "salary", "wage", "earnings"): _each(
        "earns ${v} | makes ${v} a {d} | making {v} dollars a year | earning {v}"
    ),
    ("duration", "length"): _each("lasted {v} {u} | the {w} took {v} {u} | lasting {v} {u} | {v} {u} long"),
    ("weight", "mass"): _each("weighs {v} {u} | weighing {v} {u} | weighed {v}"),
    ("height",): _each("is {v} {u} tall | {v} {u} high | standing {v} {u}"),
}
SPANS = _each("minute | hour | day | week | month | year")
PEOPLE = _each("person | individual | customer | patient | applicant | someone")
CARDINALS = _each("zero | one | two | three | four | five | six | seven | eight | nine | ten")
ORDINALS = _each("0th | first | second | third | fourth | fifth | sixth | seventh | eighth | ninth | tenth")
