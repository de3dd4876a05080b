"""Made-up clinical notes, drawn at random from word lists. They describe nobody, and are not medicine."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Specialty:
    """The word lists that one institution's notes are drawn from."""

    clinic: str
    complaints: str  # choices, separated by "|"
    findings: str
    diagnoses: str
    drugs: str


SPECIALTIES = {
    "lakeview": Specialty(
        clinic="heart",
        complaints="chest pain|palpitations|ankle swelling|fainting|dizziness|fatigue|jaw pain|leg pain",
        findings="soft murmur|irregular pulse|slow pulse|rapid pulse|cold feet|raised pressure|normal exam",
        diagnoses="angina|heart failure|hypertension|heart block|valve disease|atrial flutter",
        drugs="aspirin|statin|beta blocker|nitrate|diuretic|warfarin|digoxin",
    ),
    "northside": Specialty(
        clinic="lung",
        complaints="dry cough|wheezing|night sweats|fever|sore throat|snoring|chest tightness|weight loss",
        findings="crackles|low oxygen|quiet chest|rapid breathing|swollen glands|clear lungs|blue lips",
        diagnoses="asthma|pneumonia|bronchitis|sleep apnea|influenza|lung fibrosis",
        drugs="inhaler|steroids|antibiotics|oxygen|cough syrup|antiviral|nasal spray",
    ),
    "st-marys": Specialty(
        clinic="joint",
        complaints="knee pain|back pain|stiff hands|hip pain|weak grip|neck pain|sore heel|limping",
        findings="warm joint|bruising|limited motion|tender spine|mild swelling|muscle spasm|normal gait",
        diagnoses="arthritis|gout|sprain|stress fracture|tendon tear|sciatica",
        drugs="ibuprofen|splint|ice packs|exercises|steroid injection|calcium|brace",
    ),
}


def write_header(generator: random.Random) -> str:
    name = " ".join(_made_up_name(generator) for _ in range(2))
    return f"Patient: {name} MRN: {generator.randrange(10**6, 10**7)}."


def _made_up_name(generator: random.Random) -> str:
    return "".join(generator.choice("bdklmnrstv") + generator.choice("aeiou") for _ in range(3)).title()


def write_note(specialty: Specialty, generator: random.Random) -> str:
    """Free choices run to the end of a note, so that its second half cannot be guessed from its first."""

    def pick(choices: str) -> str:
        return generator.choice(choices.split("|"))

    return (
        f"Synthetic {specialty.clinic} note: {pick('man|woman')}, {generator.randint(18, 90)}, "
        f"with {pick(specialty.complaints)}. Exam: {pick(specialty.findings)}. "
        f"{pick('Likely|Possible|Known')} {pick(specialty.diagnoses)}. "
        f"{pick('Start|Continue|Stop')} {pick(specialty.drugs)}, "
        f"{pick('review|call|scan')} in {generator.randint(2, 12)} {pick('days|weeks|months')}."
    )
