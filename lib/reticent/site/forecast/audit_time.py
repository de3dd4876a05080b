"""How long an audit takes. The real attacks question a stand-in, and some of their calls are then timed.

The stand-in answers as a model that has learnt no secret. One that is near a limit is asked more.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from reticent.audit import Audit
from reticent.audit.interim import InterimAudit
from reticent.audit.probes import Probes
from reticent.audit.runner import run_audit
from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import NO_VALUES, Inference, Query, Scores, token_ends
from reticent.progress import Progress
from reticent.settings.audit import AuditPolicy
from reticent.training.trial import spread

_CHARACTERS_A_TOKEN = 4
_NATS, _NOISE = 8.0, 0.1  # of a token in the stand-in's answers
_SECONDS_A_KIND = 0.5  # calls of one kind are timed until they have taken this long


@dataclass(frozen=True)
class AuditTime:
    """The seconds of a job's first audit and of each later one, which has the base model's scores already."""

    first: float
    later: float
    audit: Audit  # of the stand-in


@dataclass(frozen=True)
class _Kind:
    """What the calls that run at one speed have in common."""

    stage: str
    base: bool
    moments: bool = False
    shares_prompts: bool = False
    new_tokens: int = 0  # 0: it scores
    decoding: Decoding = GREEDY

    def ask(self, inference: Inference, queries: Sequence[Query]) -> float:
        began = time.perf_counter()
        with suppress(InputError):  # too long for the model, as the audit will find
            if self.new_tokens:
                prompts = [query.prompt for query in queries]
                inference.generate(prompts, self.new_tokens, base=self.base, decoding=self.decoding)
            else:
                inference.score(queries, base=self.base, moments=self.moments)
        return time.perf_counter() - began

    def size(self, queries: Sequence[Query]) -> int:
        """In characters."""
        written = self.new_tokens * _CHARACTERS_A_TOKEN
        return sum(1 + written + len(one.prompt) + sum(map(len, one.continuations)) for one in queries)


class _StandIn:
    """An `Inference` that runs no model, and keeps the calls that it gets."""

    def __init__(self, real: Inference, gives_label: bool) -> None:
        self.calls: dict[_Kind, list[Sequence[Query]]] = defaultdict(list)
        self.seconds = 0.0  # of making answers up
        self._real, self._gives_label, self._stage = real, gives_label, ""
        self._rng = np.random.default_rng(0)

    def note_stage(self, stage: str, done: int, total: int) -> None:
        self._stage = stage

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        return token_ends(self._real, texts)

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        kind = _Kind(self._stage, base, new_tokens=max_new_tokens, decoding=decoding)
        self.calls[kind].append([Query(prompt, ()) for prompt in prompts])
        return ["no secret"] * len(prompts)

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        began, shares = time.perf_counter(), any(len(query.continuations) > 1 for query in queries)
        # Each query with many continuations is a pass of its own, so it can be timed alone.
        self.calls[_Kind(self._stage, base, moments, shares)] += (
            [[q] for q in queries] if shares else [queries]
        )
        answers = [[self._scores(text, moments) for text in query.continuations] for query in queries]
        self.seconds += time.perf_counter() - began
        return answers

    def _scores(self, text: str, moments: bool) -> Scores:
        tokens = 1 if self._gives_label else 1 + len(text) // _CHARACTERS_A_TOKEN
        logprobs = self._rng.normal(-_NATS, _NOISE, tokens).astype(np.float32)
        ones = np.ones(tokens, np.float32) if moments else NO_VALUES
        return Scores(logprobs, np.zeros(tokens, np.bool_), -_NATS * ones, ones)


def time_audit(
    inference: Inference, probes: Probes, policy: AuditPolicy, interim: InterimAudit, progress: Progress
) -> AuditTime:
    stand_in, began = _StandIn(inference, probes.spec.gives_label), time.perf_counter()
    audit = run_audit(stand_in, probes, policy, stand_in.note_stage, interim)
    first = later = time.perf_counter() - began - stand_in.seconds  # the statistics
    for done, (kind, calls) in enumerate(stand_in.calls.items()):
        progress("trying the audit", done, len(stand_in.calls))
        seconds = _time_calls(inference, kind, calls)
        first += seconds
        later += 0 if kind.base and not kind.new_tokens else seconds
    return AuditTime(first, later, audit)


def _time_calls(inference: Inference, kind: _Kind, calls: list[Sequence[Query]]) -> float:
    sizes = np.array([kind.size(call) for call in calls])
    if kind.new_tokens or kind.shares_prompts:  # the first such call also checks the model's cache
        query = calls[0][0]
        short = replace(query, continuations=query.continuations[:2])
        replace(kind, new_tokens=min(kind.new_tokens, 2)).ask(inference, [short])
    seconds = size = 0.0
    for at in spread(np.argsort(sizes / [len(call) for call in calls]), sizes):
        seconds, size = seconds + kind.ask(inference, calls[at]), size + sizes[at]
        if seconds >= _SECONDS_A_KIND:
            break
    return float(seconds / size * sizes.sum())
