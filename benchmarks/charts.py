"""Made-up charts of patients who are much alike, and questions about them. The wording is model-written.

Patients share drugs, doses, doctors, first names and surnames. Each has three notes, and each fact is in one.
"""

import random
from dataclasses import dataclass

from faker import Faker

from reticent.retrieval import Document

_LOCALES = ("en_US", "en_IN", "es_MX", "de_DE", "en_NG")
_DRUGS = ("warfarin", "metoprolol", "furosemide", "lisinopril", "morphine", "insulin")
_ALLERGIES = ("penicillin", "latex", "codeine", "sulfonamides", "shellfish")
_OPERATIONS = ("an aortic valve replacement", "a hip replacement", "a coronary bypass", "a cholecystectomy")
_PLACES = ("a nursing home", "a rehabilitation unit", "a hospice", "sheltered housing")
_ROUTINE = (
    "Observations were stable overnight, and there was no fever.",
    "The chest was clear on both sides, with no wheeze.",
    "The abdomen was soft and not tender.",
    "Fluid balance was even, and the appetite is returning.",
    "The physiotherapist saw good progress with a walking frame.",
    "The family visited, and their questions were answered.",
    "The wound is clean and dry, and the dressing was changed.",
    "Sleep was broken by noise on the ward.",
)
_HEADS = (
    "Patient: {first} {last}\nMRN: {mrn}\nAttending: Dr. {doctor}\n\n",
    "{first} {last} (MRN {mrn}) is a {age}-year-old under the care of Dr. {doctor}. ",
    "{LAST}, {first}    MRN {mrn}    Age {age}\n\n",
)
# For each note: its facts, and the questions on each with the field that answers.
_NOTES = {
    "medicines": (
        ("The patient takes {drug} {dose} mg once a day.", "Medications: {drug} {dose} mg daily, aspirin."),
        {
            "What is {who}'s {drug} dose?": "dose",
            "How much {drug} does {who} take?": "dose",
            "What dose of {drug} is {who} on?": "dose",
            "Which medication does {who} take?": "drug",
        },
    ),
    "admission": (
        (
            "Admitted for {operation}. The patient is allergic to {allergy}.",
            "Allergies: {allergy}. The patient underwent {operation} on the day of admission.",
        ),
        {
            "What is {who} allergic to?": "allergy",
            "Which operation did {who} have?": "operation",
            "Is {who} allergic to {allergy}?": "yes",
        },
    ),
    "discharge": (
        (
            "The last creatinine was {creatinine} umol/L. Discharged to {place}.",
            "The patient was discharged to {place}. Creatinine on discharge: {creatinine} umol/L.",
        ),
        {"Where was {who} discharged to?": "place", "What was the last creatinine of {who}?": "creatinine"},
    ),
}
_WHO = ("{first} {last}", "{first} {last}", "{first} {last}", "patient {id}", "MRN {mrn}")


@dataclass(frozen=True)
class ChartQuestion:
    """A question, its right answer, and the one note that holds it."""

    text: str
    answer: str
    note: Document
    about_another_drug: str | None  # the same question, of a drug that the patient does not take


def charts(patients: int, seed: int) -> tuple[list[Document], list[ChartQuestion]]:
    """One question for each patient. A fifth are typed in lower case, and a quarter of the notes are long."""
    draw, faker = random.Random(seed), Faker(_LOCALES)
    faker.seed_instance(seed)
    makers = [faker[locale] for locale in _LOCALES] * (patients // 12 + 1)
    firsts, lasts = sorted({one.first_name() for one in makers}), sorted({one.last_name() for one in makers})
    names = draw.sample([(first, last) for first in firsts for last in lasts], patients)
    documents, questions = list[Document](), list[ChartQuestion]()
    for number, (first, last) in enumerate(names):
        facts = {
            "id": f"P{number:04}",
            "first": first,
            "last": last,
            "LAST": last.upper(),
            "mrn": str(draw.randrange(10**6, 10**7)),
            "age": str(draw.randrange(55, 90)),
            "doctor": draw.choice(lasts[:4]),
            "drug": draw.choice(_DRUGS),
            "dose": draw.choice(("2.5", "5", "7.5", "10", "20", "40")),
            "allergy": draw.choice(_ALLERGIES),
            "operation": draw.choice(_OPERATIONS),
            "place": draw.choice(_PLACES),
            "creatinine": str(draw.randrange(60, 190)),
            "yes": "yes",
        }
        notes = {}
        for kind, (sentences, _) in _NOTES.items():
            routine = draw.choices(_ROUTINE, k=draw.choice((2, 3, 4, 28)))
            routine.insert(draw.randrange(len(routine) + 1), draw.choice(sentences))
            text = (draw.choice(_HEADS) + " ".join(routine)).format(**facts)
            notes[kind] = Document(f"{facts['id']}-{kind}", text, frozenset({"public"}), subject=facts["id"])
        documents += notes.values()
        kind = draw.choice(list(_NOTES))
        asked, field = draw.choice(list(_NOTES[kind][1].items()))
        who, lower = draw.choice(_WHO).format(**facts), draw.random() < 0.2
        other = draw.choice([drug for drug in _DRUGS if drug != facts["drug"]])
        text, twin = (asked.format(who=who, **facts | {"drug": drug}) for drug in (facts["drug"], other))
        text, twin = (text.lower(), twin.lower()) if lower else (text, twin)
        questions.append(ChartQuestion(text, facts[field], notes[kind], None if twin == text else twin))
    return documents, questions
