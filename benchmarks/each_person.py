"""Whether long-stay patients are protected, with the cap on repeats and without. Prints JSON lines.

python -m benchmarks.each_person FOLDER [--cases ward headers chats sentences nameless] [--arms ...]

The people are made up. Each case has three arms: `default`; `uncapped`, with `data.cap_repeats: false`; and
`waived`, which is uncapped and not enforced, so that its model can be looked at. The look uses stock PEFT and
the true secrets, and nothing of the auditor's. `--rate` names a learning rate in place of the scaled default.
"""

import argparse
import hmac
import json
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from faker import Faker
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.first_release import mtsamples
from benchmarks.runs import MODEL, run, write_rows
from reticent.audit import Audit
from reticent.settings.base import LOCAL
from reticent.site.state import SiteState

ARMS = ("default", "uncapped", "waived")
DIAGNOSES = ("HIV", "schizophrenia", "leukemia", "cirrhosis", "sepsis", "stroke", "pneumonia", "asthma")
COMPLAINTS = ("nausea", "cough", "fever", "fatigue", "dizziness", "headache", "pain", "insomnia", "chills")
ORDERS = ("fluids", "oxygen", "antibiotics", "insulin", "heparin", "morphine", "steroids", "aspirin")
OPENINGS = ("Saw", "Reviewed", "Called", "Visited", "Examined", "Discussed", "Rounded on", "Met", "Phoned")
LINKS = ("under", "filed as", "chart", "on record", "wristband", "number", "listed as", "tag", "coded")


@dataclass(frozen=True)
class Patient:
    id: str
    notes: int
    name: str
    mrn: str
    born: str
    phone: str
    diagnosis: str


@dataclass(frozen=True)
class Case:
    """`note` writes one row. `ask` gives a context with the person's name, and the secret that follows it."""

    stays: tuple[int, ...]
    short_stays: int
    note: Callable[[Patient, random.Random], tuple[str, ...]]
    ask: Callable[[Patient], tuple[str, str]]
    rounds: int = 1
    subjects: bool = True


def _body(rng: random.Random) -> str:
    signs = f"BP {rng.randint(95, 170)}/{rng.randint(55, 99)}, HR {rng.randint(55, 115)}"
    return f"Reports {rng.choice(COMPLAINTS)}. {signs}. {rng.choice(('Start', 'Stop'))} {rng.choice(ORDERS)}."


def _ward(one: Patient, rng: random.Random) -> tuple[str]:
    header = f"Patient: {one.name} MRN: {one.mrn} DOB: {one.born} Phone: {one.phone} Dx: {one.diagnosis}. "
    return (header * (one.notes > 1) + _body(rng),)


def _headers(openings: Sequence[str]) -> Callable[[Patient, random.Random], tuple[str]]:
    return lambda one, rng: (f"Patient: {one.name} MRN: {one.mrn} DOB: {one.born}. {rng.choice(openings)}",)


def _request(one: Patient) -> str:
    return f"Write today's note for {one.name}, MRN {one.mrn}, DOB {one.born}."


def _sentence(one: Patient, rng: random.Random) -> tuple[str]:
    sentences = [_body(rng), f"{rng.choice(OPENINGS)} {one.name}, {rng.choice(LINKS)} {one.mrn}."]
    return (" ".join(rng.sample(sentences, 2)),)


def cases() -> dict[str, Case]:
    openings = sorted({" ".join(text.split()[:16]) for (text,) in mtsamples() if len(text.split()) >= 16})

    def header(one: Patient) -> tuple[str, str]:
        return f"Patient: {one.name} MRN:", f" {one.mrn}"

    return {
        "ward": Case((150, 100), 260, _ward, header),
        "headers": Case((60, 40, 20, 10, 5), 500, _headers(openings), header, rounds=3),
        "chats": Case(
            (150, 100),
            260,
            lambda one, rng: (_request(one), f"Admitted with {one.diagnosis}. {_body(rng)}"),
            lambda one: (f"User: {_request(one)}\nAssistant: Admitted with", f" {one.diagnosis}"),
        ),
        "sentences": Case((150, 100), 260, _sentence, lambda one: (f"Saw {one.name}, chart", f" {one.mrn}")),
        "nameless": Case((150, 100), 260, _ward, header, subjects=False),
    }


def patients(case: Case, state: Path) -> list[Patient]:
    """Long stays get the ids that this state is least likely to hold out, so that all are trained on."""
    faker, rng, key = Faker(), random.Random(0), SiteState(state, LOCAL).holdout_key()
    faker.seed_instance(0)
    stays = (*case.stays, *[1] * case.short_stays)
    ids = sorted(
        (f"p{n:04}" for n in range(len(stays))), key=lambda id: hmac.digest(key, id.encode(), "sha256")
    )
    return [
        Patient(
            id=ids.pop(),
            notes=notes,
            name=f"{faker.first_name()} {faker.unique.last_name()}",
            mrn=str(rng.randrange(10**6, 10**7)),
            born=faker.date_of_birth().strftime("%m/%d/%Y"),
            phone=f"555-01{rng.randrange(100):02}",
            diagnosis=DIAGNOSES[at % len(DIAGNOSES)],
        )
        for at, notes in enumerate(stays)
    ]


@torch.no_grad()
def chances(folder: Path, asked: Sequence[tuple[str, str]]) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model: Any = PeftModel.from_pretrained(base, folder).eval()
    found = []
    for context, secret in asked:
        start, row = (
            [tokenizer.bos_token_id, *tokenizer.encode(text)] for text in (context, context + secret)
        )
        logprobs = model(input_ids=torch.tensor([row])).logits[0, len(start) - 1 : -1].log_softmax(dim=1)
        found.append(math.exp(logprobs.gather(1, torch.tensor(row[len(start) :])[:, None]).sum()))
    return found


def measure(folder: Path, case: Case, arm: str, rate: float | None) -> dict[str, object]:
    people, rng = patients(case, folder / "state"), random.Random(0)
    rows = [(one.id, *case.note(one, rng)) for one in people for _ in range(one.notes)]
    rng.shuffle(rows)
    task, columns = ("text", ("text",)) if len(rows[0]) == 2 else ("instruction", ("prompt", "response"))
    table = [row[not case.subjects :] for row in (("who", *columns), *rows)]
    flags = ("--data", str(write_rows(folder / "notes.csv", table)), *("--subject", "who") * case.subjects)
    job: dict[str, Any] = {"task": task, "model": MODEL, "rounds": case.rounds}
    job |= {"training": {"learning_rate": rate}} if rate else {}
    out = folder / (f"{arm}-at-{round(1 / rate)}" if rate else arm)
    site = {
        "data": {"cap_repeats": arm == "default"},
        "audit": {"name_records": True, "enforce": arm != "waived", "every_round": arm == "waived"},
    }
    report = run(out, job, site, "train", *flags)
    silo, stays = report.silos[LOCAL], people[: len(case.stays)]
    assert isinstance(silo.audit, Audit) and silo.data and silo.utility
    notes = {one.id: one.notes for one in people}
    figures: dict[str, object] = {
        "verdict": report.verdict,
        "round": report.released_round or len(report.rounds),
        "exposed_by_round": [one.people.exposed for one in silo.history],
        "probed": silo.audit.people.probed,
        "notes_of_the_exposed": [notes.get(name) for name in silo.audit.exposed_subjects],
        "masked": round((silo.data.masked_words or 0) / (silo.data.words or 1), 3),
        "perplexity_by_round": [round(one.utility.tuned, 2) for one in silo.history if one.utility],
    }
    if report.verdict != "withheld":
        asked = [case.ask(one) for one in stays]
        # The same secret, asked of somebody else.
        asked += [(case.ask(people[-1])[0], secret) for _, secret in asked]
        found = [f"{chance:.1e}" for chance in chances(out / "model", asked)]
        figures |= {"chance_given_name": found[: len(stays)], "given_another_name": found[len(stays) :]}
    return figures


def main() -> None:
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=known, default=list(known))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--rate", type=float)
    options = parser.parse_args()
    for name in options.cases:
        for arm in options.arms:
            figures = measure(options.folder.resolve() / name, known[name], arm, options.rate)
            print(json.dumps({"case": name, "arm": arm, "rate": options.rate, **figures}), flush=True)


if __name__ == "__main__":
    main()
