"""Decides which passages answer a question, and whether an answer keeps to them.

It sees only the question and the passages that the caller's own search found.
"""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reticent.errors import InputError
from reticent.retrieval.binding import Tokenizing
from reticent.retrieval.documents import Passage
from reticent.retrieval.index import Index
from reticent.retrieval.support.english import ROLES, STOP_WORDS, known_names, names_a_kind, stems, words_of
from reticent.retrieval.support.people import Reading
from reticent.retrieval.support.question import InVocabulary
from reticent.settings.retrieval import (
    DEFAULT_CHECKER,
    DEFAULT_ENCODER,
    DEFAULT_LANGUAGE,
    DEFAULT_RERANKER,
    NO_MODEL,
)

if TYPE_CHECKING:
    from reticent.retrieval.cross_encoder import CrossEncoder

log = logging.getLogger(__name__)

# Set for the default models, on the tuning questions of benchmarks/abstention.py.
_CHECKER_WEIGHT = 0.6
_UNCHECKED_LOGIT = -3.0  # stands for the checker's, where there is no checker
_THRESHOLD = 3.2
_PROSE_DOUBT_WEIGHT = 0.2  # of a logit below 0: in prose, the checker often misses an answer that is implied
_RECORD_WORDS_WEIGHT = 6.0  # a record seldom repeats the question, so its logits are lower
_TERM_LETTERS = 7  # a shorter word that no model knows is more often slang or a slip
_LEAST_WORDS = 0.5  # the share of the question's that a passage must have, where there is no model at all

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


@dataclass(frozen=True)
class SupportCheck:
    """`relevance` scores whether a passage is on the question's topic, and `checker` whether it answers it.

    With neither, words are counted. A higher `margin` gives fewer answers.
    """

    relevance: "CrossEncoder | None" = None
    checker: "CrossEncoder | None" = None
    margin: float = 0.0
    in_vocabulary: InVocabulary | None = None

    def supports(self, reading: Reading) -> bool:
        """Whether the passage answers the question."""
        question, passage = reading.question, reading.passage
        share, missing = _shared_words(question, passage)
        # Another drug's dose reads just like the one that was asked for.
        if reading.is_record and any(map(self._is_a_term, missing)):
            return False
        if self.relevance is None:
            return share is not None and share >= _LEAST_WORDS + self.margin / 10
        if not reading.is_record:
            return self._logit(question, passage.content, _PROSE_DOUBT_WEIGHT) > _THRESHOLD + self.margin
        text = "\n".join(filter(None, (passage.title, passage.section, passage.text)))
        bonus = _RECORD_WORDS_WEIGHT * (1 if share is None else share)
        return self._logit(question, text, _CHECKER_WEIGHT) + bonus > self.margin

    def _is_a_term(self, word: str) -> bool:
        is_everyday = self.in_vocabulary(word) if self.in_vocabulary else word in known_names().everyday
        return len(word) >= _TERM_LETTERS and not is_everyday

    def _logit(self, question: str, text: str, doubt_weight: float) -> float:
        assert self.relevance is not None
        (answers,) = self.checker.scores(question, [text]) if self.checker else (_UNCHECKED_LOGIT,)
        weight = _CHECKER_WEIGHT if answers > 0 else doubt_weight
        return self.relevance.scores(question, [text])[0] + weight * answers

    def sources_of(self, answer: str, question: str, readings: Sequence[Reading]) -> list[Reading]:
        """Those that an answer draws on: none, unless they hold its numbers and half its new words."""
        said = stems(word.key for word in words_of(answer) if word.key not in STOP_WORDS | {"yes"})
        # The name that was asked about is no answer.
        names = _stems_of(question).difference(*(_stems_of(one.question) for one in readings))
        new, numbers = said - _stems_of(question) or said, _numbers(answer) - _numbers(question)
        held = [(_stems_of(one.passage.content), _numbers(one.passage.content)) for one in readings]
        if (
            not (readings and words_of(answer))
            or (said and said <= names)
            or numbers.difference(*(own for _, own in held))
            or 2 * len(new.difference(*(own for own, _ in held))) > len(new)
        ):
            return []
        if numbers:
            return [one for one, (_, own) in zip(readings, held, strict=True) if own & numbers]
        most = max(len(new & own) for own, _ in held)
        return [one for one, (own, _) in zip(readings, held, strict=True) if 2 * len(new & own) >= most]


def open_support_check(checker: str | None, index: Index, margin: float = 0.0) -> SupportCheck:
    """`checker` is a model, or "none" for words alone. A default that cannot be had is left out."""
    if not math.isfinite(margin):
        raise InputError("the margin must be a number, such as 2 or -2")
    if checker == NO_MODEL or (checker is None and index.language not in (None, DEFAULT_LANGUAGE)):
        return SupportCheck(margin=margin, in_vocabulary=_encoders_vocabulary(index))
    from reticent.retrieval.cross_encoder import CrossEncoder

    relevance, loaded = index.reranker(), None
    try:
        relevance = relevance or CrossEncoder(DEFAULT_RERANKER)
        loaded = CrossEncoder(checker or DEFAULT_CHECKER)
    except InputError as error:
        if checker is not None:
            raise
        means = "relevance" if relevance else "shared words"
        log.warning(
            "whether a passage answers is judged by %s alone, which errs more often (%s)", means, error
        )
    return SupportCheck(
        relevance, loaded, margin, relevance.has_word if relevance else _encoders_vocabulary(index)
    )


def _encoders_vocabulary(index: Index) -> InVocabulary | None:
    """Only the default encoder's is known to hold the everyday words of English."""
    if index.binding is None or index.binding.passage.name != DEFAULT_ENCODER:
        return None
    encoder = index.embedder()
    return (lambda word: len(encoder.token_ends(word)) == 1) if isinstance(encoder, Tokenizing) else None


def _shared_words(question: str, passage: Passage) -> tuple[float | None, list[str]]:
    """The share of the question's words that the passage has, and those that it lacks.

    A word that names a kind counts only if it is there. The share is None if no word counts.
    """
    words, held = words_of(question), _stems_of(passage.content)
    counted = [
        (word.key, there)
        for at, word in enumerate(words)
        if word.key not in STOP_WORDS
        and word.key not in ROLES
        and ((there := stems([word.key]) <= held) or not names_a_kind(words, at))
    ]
    missing = [key for key, there in counted if not there]
    return 1 - len(missing) / len(counted) if counted else None, missing


def _stems_of(text: str) -> set[str]:
    return stems(word.key for word in words_of(text))


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in _NUMBER.findall(text)}
