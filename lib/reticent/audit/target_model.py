"""Puts questions to a model in small batches, and lets no malformed answer through to the statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeVar

import numpy as np

from reticent.audit.stats.bounds import ALPHA
from reticent.errors import ProtocolError
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import Inference, Query, Scores
from reticent.progress import Progress

# A call is then a few seconds' work on a CPU, and far below gRPC's limit on a message.
BATCH_CHARACTERS = 4000
BATCH_QUESTIONS = 50

_ROUNDING = 1e-3  # by which a log-probability may exceed 0
# The least mean change of a token's log-probability, in nats: about a hundred times float32's rounding.
_LEAST_CHANGE = 1e-3

Question = TypeVar("Question", str, Query)
Answer = TypeVar("Answer")
BaseScores = dict[Query, list[Scores]]


class AnswerError(ProtocolError):
    """The model's answers cannot be evidence of anything."""


@dataclass(frozen=True)
class ModelAccess:
    """What the audit can ask of a model. One that Reticent trained offers everything."""

    scores: bool = True
    # What answers when `base` is asked for: the model before tuning, some other model, or nothing.
    reference: Literal["base", "other", "none"] = "base"
    bare: bool = False  # it was trained on texts with no begin token


FULL_ACCESS = ModelAccess()


@dataclass(frozen=True)
class Scored:
    """One continuation, as the model and its reference score it."""

    text: str
    tuned: Scores
    base: Scores | None


@dataclass(frozen=True)
class TargetModel:
    """The model under attack. It is asked each question once, and attacks and stages share the answer."""

    inference: Inference
    progress: Progress
    alpha: float = ALPHA  # the chance that each bound is wrong
    access: ModelAccess = FULL_ACCESS
    base_scores: BaseScores = field(default_factory=dict, repr=False)
    _scores: dict[tuple[bool, bool], BaseScores] = field(default_factory=dict, repr=False)
    _texts: dict[tuple[int, bool, Decoding], dict[str, str]] = field(default_factory=dict, repr=False)

    def generate(
        self,
        stage: str,
        prompts: Sequence[str],
        count: int,
        *,
        base: bool = False,
        decoding: Decoding = GREEDY,
    ) -> list[str]:
        call = partial(self.inference.generate, max_new_tokens=count, base=base, decoding=decoding)
        return self._ask(stage, prompts, len, call, self._texts.setdefault((count, base, decoding), {}))

    def score(
        self, stage: str, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        def call(batch: Sequence[Query]) -> list[list[Scores]]:
            answers = self.inference.score(batch, base=base, moments=moments)
            for query, answer in zip(batch, answers, strict=False):
                _check_scores(query, answer)
            return answers

        known = self.base_scores if base and not moments else self._scores.setdefault((base, moments), {})
        return self._ask(stage, queries, _size, call, known)

    def score_both(self, stage: str, queries: Sequence[Query], *, moments: bool = False) -> list[Scored]:
        """Scores queries of one continuation each, with the model and with its reference.

        They are asked shortest first, which saves padding and says nothing of which are members.
        """
        order = sorted(range(len(queries)), key=lambda i: (_size(queries[i]), *vars(queries[i]).values()))
        asked = [queries[i] for i in order]
        tuned = [scores for (scores,) in self.score(stage, asked, moments=moments)]
        base: Sequence[Scores | None] = [None] * len(asked)
        if self.access.reference != "none":
            base = [scores for (scores,) in self.score(f"{stage} (base model)", asked, base=True)]
            self._require_change(list(zip(tuned, base, strict=True)))
        scored = {i: Scored(queries[i].continuations[0], tuned[at], base[at]) for at, i in enumerate(order)}
        return [scored[i] for i in range(len(queries))]

    def _require_change(self, pairs: Sequence[tuple[Scores, Scores]]) -> None:
        if any(len(ours.logprobs) != len(theirs.logprobs) for ours, theirs in pairs):
            if self.access.reference == "other":
                return
            raise AnswerError("the model and its base scored different tokens")
        # Weights scaled down until rounding hides them would look clean, and anyone could scale them up.
        changes = [np.abs(ours.logprobs - theirs.logprobs) for ours, theirs in pairs]
        if sum(map(np.sum, changes)) < _LEAST_CHANGE * sum(map(len, changes)):
            raise AnswerError(
                "the model answers as its base does, so its answers cannot show what its weights hold; "
                "raise the job's `alpha` or learning rate"
            )

    def _ask(
        self,
        stage: str,
        questions: Sequence[Question],
        size: Callable[[Question], int],
        call: Callable[[Sequence[Question]], list[Answer]],
        known: dict[Question, Answer],
    ) -> list[Answer]:
        new, done = [question for question in dict.fromkeys(questions) if question not in known], 0
        if new:
            self.progress(stage, 0, len(new))
        for batch in _batches(new, size):
            replies = call(batch)
            if len(replies) != len(batch):
                raise AnswerError("the model gave the wrong number of answers")
            known.update(zip(batch, replies, strict=True))
            self.progress(stage, done := done + len(batch), len(new))
        return [known[question] for question in questions]


def _check_scores(query: Query, answer: Sequence[Scores]) -> None:
    if len(answer) != len(query.continuations):
        raise AnswerError("the model gave the wrong number of answers")
    if any(one.logprobs.ndim != 1 or one.greedy.shape != one.logprobs.shape for one in answer):
        raise AnswerError("the model left tokens unscored")
    logprobs = np.concatenate([one.logprobs for one in answer])
    if not (np.isfinite(logprobs) & (logprobs <= _ROUNDING)).all():
        raise AnswerError("the model gave scores that are not finite log-probabilities")


def log_likelihood(scores: Scores) -> float:
    if not len(scores.logprobs):
        raise AnswerError("the model left tokens unscored")
    return float(scores.logprobs.sum(dtype=np.float64))


def _size(query: Query) -> int:
    return len(query.prompt) + sum(map(len, query.continuations))


def _batches(questions: Sequence[Question], size: Callable[[Question], int]) -> Iterator[list[Question]]:
    batch: list[Question] = []
    characters = 0
    for question in questions:
        if batch and (characters + size(question) > BATCH_CHARACTERS or len(batch) == BATCH_QUESTIONS):
            yield batch
            batch, characters = [], 0
        batch.append(question)
        characters += size(question)
    if batch:
        yield batch
