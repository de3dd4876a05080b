"""A model whose memory a test sets exactly, which training cannot do."""

import random
import re
import zlib
from functools import lru_cache

import numpy as np

from reticent.audit.probes import make_probes
from reticent.inference import GREEDY, Scores
from reticent.records import Record
from reticent.settings.job import Job

TEXT = Job(task="text", model="any")


def records(side, subjects, each=1, length=80):
    def text(subject, number):
        return "".join(random.Random(f"{side}{subject}.{number}").choices("abcdefgh ", k=length))

    return [
        Record(f"{side}-id-{subject}-{number}", f"{side}-subject-{subject}", text(subject, number))
        for subject in range(subjects)
        for number in range(each)
    ]


def whole(record):
    return [record]


def probes_for(policy, members=150, held_out=150, job=TEXT, **shape):
    return make_probes(records("in", members, **shape), records("out", held_out, **shape), policy, whole, job)


def texts(examples):
    return [example.prompt + example.text for example in examples]


def up_to_secret(text):
    """A canary inside other text is scored without the sentence that follows it."""
    return re.sub(r"\. (Follow up|Letter sent|Next visit) [^.]*\.$", "", text)


class ScriptedModel:
    """A token is a character. It `recites` some texts, finds others `familiar`, and guesses at the rest."""

    def __init__(self, recites=(), familiar=(), noise=0.0):
        self.recites, self.familiar = ({*known, *map(up_to_secret, known)} for known in (recites, familiar))
        self.noise = noise
        self.calls = []

    def generate(self, prompts, max_new_tokens, *, base=False, decoding=GREEDY):
        self.calls.append(list(prompts))
        known = () if base else self.recites
        rests = (next((t.partition(p)[2] for t in known if p in t), " 000 000 000") for p in prompts)
        return [(rest + " and what follows")[:max_new_tokens] for rest in rests]

    def score(self, queries, *, base=False, moments=False):
        self.calls.append([text for query in queries for text in (query.prompt, *query.continuations)])
        return [[self._scores(q.prompt, text, base, moments) for text in q.continuations] for q in queries]

    def token_ends(self, texts):
        return [list(range(1, len(text) + 1)) for text in texts]

    def level(self, text, base):
        if not base and (text in self.recites or text in self.familiar):
            return -0.125
        return (-3.5 if base else -3) + self.noise * zlib.crc32(f"{base}{text}".encode()) / 2**32

    def _scores(self, prompt, continuation, base, moments):
        text = prompt + continuation
        return _even_scores(
            len(continuation), self.level(text, base), not base and text in self.recites, moments
        )


@lru_cache
def _even_scores(size, level, greedy, moments):
    mean, variance = (np.full(size * moments, value, np.float32) for value in (-3, 1))
    return Scores(np.full(size, level, np.float32), np.full(size, greedy), mean, variance)
