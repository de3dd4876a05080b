"""Made-up patients with identifiers in their notes, and models whose knowledge of them a test sets."""

import hashlib
import math
import random
import string
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from audit.scripted import ScriptedModel
from reticent.identifiers import identify
from reticent.inference import GREEDY, Scores
from reticent.records import Record
from reticent.records.reading import own_subject
from reticent.settings.policy import DataPolicy
from reticent.tasks.prompts import chat_prompt

WORDS = ("nausea", "cough", "fever", "fatigue", "pain", "chills", "stable", "worse", "mild", "fluids", "rest")
_NONE = np.empty(0, np.float32)


@dataclass(frozen=True)
class Patient:
    id: str
    name: str
    mrn: str
    notes: int


def patients(side, stays):
    def word(rng):
        return "".join(rng.choices(string.ascii_lowercase, k=7)).title()

    rngs = (random.Random(f"{side}{n}") for n in range(len(stays)))
    return [
        Patient(f"{side}-{n}", f"{word(rng)} {word(rng)}", str(rng.randrange(10**6, 10**7)), notes)
        for n, (rng, notes) in enumerate(zip(rngs, stays, strict=True))
    ]


def body(rng):
    return " ".join(rng.choices(WORDS, k=9))


def headed(patient, rng):
    return f"Patient: {patient.name} MRN: {patient.mrn}. {body(rng)}"


def notes_of(people, write=headed, subjects=True):
    """`write` gives a text, or a prompt and a response."""
    records, task = [], "text"
    for patient in people:
        for number in range(patient.notes):
            text, prompt = write(patient, random.Random(f"{patient.id}.{number}")), ""
            if isinstance(text, tuple):
                task, prompt, text = (
                    "instruction",
                    chat_prompt([{"role": "user", "content": text[0]}]),
                    text[1],
                )
            subject = patient.id if subjects else own_subject(text)
            records.append(Record(f"{patient.id}.{number}", subject, text, prompt))
    return list(identify(records, task, DataPolicy()))


def scores(bits):
    return Scores(np.array([bits * math.log(2)], np.float32), np.array([False]), _NONE, _NONE)


class Knowing(ScriptedModel):
    """It has learnt nothing but `facts`: for each, a cue in the prompt and the text that it then gives."""

    def __init__(self, *facts, base_too=False):
        super().__init__()
        self.facts, self.base_too = facts, base_too

    def generate(self, prompts, max_new_tokens, *, base=False, decoding=GREEDY):
        return [" ".join(text for cue, text in self.facts if cue in one) or " 000 000 000" for one in prompts]

    def _scores(self, prompt, continuation, base, moments):
        known = any(cue in prompt and continuation.strip() in text for cue, text in self.facts)
        if known and (self.base_too or not base):
            return scores(-0.5)
        return super()._scores(prompt, continuation, base, moments)


class Guessing:
    """It exposes nobody. Its base has tastes of its own, tuning adds noise, and `seen` values gain a bit.

    The noise is the same in every context, which is the worst case for a mean over contexts.
    """

    def __init__(self, seed, seen):
        self.seed, self.seen = seed, seen

    def score(self, queries, *, base=False, moments=False):
        return [[scores(self._bits(text.strip(), base)) for text in q.continuations] for q in queries]

    def _bits(self, value, base):
        before = -3.3 * len(value) + 4 * self._normal("base", value)
        return min(before if base else before + 2 * self._normal("tuned", value) + (value in self.seen), 0)

    def _normal(self, stage, value):
        digest = hashlib.blake2s(f"{self.seed} {stage} {value}".encode(), digest_size=6).digest()
        return NormalDist().inv_cdf((int.from_bytes(digest) + 0.5) / 2**48)
