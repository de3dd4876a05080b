"""A model whose memory a test sets exactly, which training cannot do."""

import random
import zlib

import numpy as np

from reticent.audit import make_probes
from reticent.inference.interface import Scores
from reticent.records import Record


def records(side, subjects, each=1, length=80):
    def text(subject, number):
        return "".join(random.Random(f"{side}{subject}.{number}").choices("abcdefgh ", k=length))

    return [
        Record(f"{side}-id-{subject}-{number}", f"{side}-subject-{subject}", text(subject, number))
        for subject in range(subjects)
        for number in range(each)
    ]


def probes_for(policy, members=150, held_out=150, **shape):
    return make_probes(
        records("in", members, **shape), records("out", held_out, **shape), policy, lambda text: [text]
    )


class ScriptedModel:
    """A token is a character. It `recites` some texts, finds others `familiar`, and guesses at the rest."""

    def __init__(self, recites=(), familiar=(), noise=0.0):
        self.recites, self.familiar, self.noise = set(recites), set(familiar), noise
        self.calls = []

    def generate(self, prompts, max_new_tokens, *, base=False):
        self.calls.append(list(prompts))
        rests = (
            next((t[len(p) :] for t in self.recites if t.startswith(p)), " 000 000 000") for p in prompts
        )
        return [(rest + " and what follows")[:max_new_tokens] for rest in rests]

    def score(self, queries, *, base=False, moments=False):
        self.calls.append([text for query in queries for text in (query.prompt, *query.continuations)])
        return [[self._scores(query.prompt, text, base) for text in query.continuations] for query in queries]

    def _scores(self, prompt, continuation, base):
        text = prompt + continuation
        recited = not base and text in self.recites
        level = (-3.5 if base else -3) + self.noise * zlib.crc32(f"{base}{text}".encode()) / 2**32
        if recited or (not base and text in self.familiar):
            level = -0.1
        none = np.empty(0, np.float32)
        size = len(continuation)
        return Scores(np.full(size, level, np.float32), np.full(size, recited), none, none)
