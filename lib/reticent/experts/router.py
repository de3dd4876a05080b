"""A frozen LLM with its experts: each question goes to one of them, or to none."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from reticent.errors import InputError, NotFoundError
from reticent.experts.answers import ExpertAnswer, Provenance
from reticent.experts.attachment import Attachment
from reticent.experts.encoder import Reading
from reticent.experts.llm import FrozenLlm, Question
from reticent.experts.signals import word_vectors
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import split_words
from reticent.tables.expert import Expert

MAX_CHARACTERS = 8000
MAX_WORDS = 2000  # marks count too; an encoder's memory grows with words times features

_READINGS_AT_ONCE = 2
_ON_TOPIC = 0.65
_SURE = 0.8
_TOPIC_WORTH = 1.5  # in features read


@dataclass(frozen=True)
class LoadedExpert:
    expert: Expert
    attachment: Attachment
    provenance: Provenance


class ExpertRouter:
    """Safe to share between threads. To change the experts, assign `seats` anew: a question sees one set."""

    def __init__(self, llm: FrozenLlm, embedder: WordEmbedder, seats: Sequence[LoadedExpert] = ()) -> None:
        self.llm, self.embedder = llm, embedder
        self._reading = threading.Semaphore(_READINGS_AT_ONCE)
        self.seats: Mapping[str, LoadedExpert] = {seat.provenance.name: seat for seat in seats}
        if len(self.seats) < len(seats):
            raise InputError("two experts have one name; give each schema a name of its own")

    def ask(self, question: Question, *, expert: str | None = None, max_new_tokens: int = 64) -> ExpertAnswer:
        return self.consult(question, expert) or ExpertAnswer(self.llm.reply(question, max_new_tokens))

    def consult(self, question: Question, expert: str | None = None) -> ExpertAnswer | None:
        """None if it is for no expert. Of a chat, experts read the last user turn, and the LLM all."""
        if (routed := self.route(_last_turn(question), expert)) is None:
            return None
        seat, reading = routed
        labels, attachment = seat.expert.schema.label.values, seat.attachment
        (decision,) = seat.expert.predict([reading.features])
        embeddings = attachment.decoder(torch.tensor([labels.index(decision)]))
        logits = self.llm.logits(self.llm.prompt(question), embeddings, attachment.layer)
        label = labels[int(logits[list(attachment.tokens)].argmax())]
        return ExpertAnswer(label, seat.provenance, reading.features)

    def route(self, question: str, expert: str | None = None) -> tuple[LoadedExpert, Reading] | None:
        """Each encoder reads the question, so experts that were attached apart need no training together."""
        seats = self.seats
        if expert and expert not in seats:
            raise NotFoundError(f"no such expert; the experts are: {', '.join(seats) or 'none'}")
        if len(question) > MAX_CHARACTERS:
            raise InputError(f"a question may have {MAX_CHARACTERS:,} characters; shorten it")
        if not seats:
            return None
        words = split_words(self.llm.mapped(question))
        if len(words) > MAX_WORDS:
            raise InputError(f"a question may have {MAX_WORDS:,} words and marks; shorten it")
        readers = [seats[name] for name in ([expert] if expert else sorted(seats))]
        with self._reading:
            vectors = word_vectors(self.embedder, [word.text for word in words])
            readings = [(seat, seat.attachment.encoder.read(words, vectors)) for seat in readers]
        if expert:
            return readings[0]
        claims = [(seat, reading) for seat, reading in readings if _claims(reading)]
        return max(claims, key=lambda claim: _strength(claim[1]), default=None)


def _claims(reading: Reading) -> bool:
    """It asks about the label and gives something to go on, or else it gives most of a row."""
    read = sum(value is not None for value in reading.features.values())
    if read and reading.topic >= _ON_TOPIC and reading.evidence >= _SURE:
        return True
    return read >= max(2, len(reading.features) / 2)


def _strength(reading: Reading) -> float:
    return reading.evidence + _TOPIC_WORTH * (reading.topic >= _ON_TOPIC)


def _last_turn(question: Question) -> str:
    if isinstance(question, str):
        return question
    return next((turn["content"] for turn in reversed(question) if turn["role"] == "user"), "")
