"""A frozen LLM with its experts: each question goes to one of them, or to none."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from reticent.errors import InputError, NotFoundError
from reticent.experts.answers import ExpertAnswer, Provenance, answer_for
from reticent.experts.attachment import FOLDER, Attachment, AttachmentManifest
from reticent.experts.llm import FrozenLlm, Question
from reticent.experts.reading.chat import read_chat
from reticent.experts.reading.result import Reading
from reticent.experts.released import expert_of
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import split_words
from reticent.release.evidence import Release
from reticent.tables.expert import Expert
from reticent.tables.prediction import Threshold
from reticent.tasks.chats import Message

MAX_CHARACTERS = 8000
MAX_WORDS = 2000  # marks count too; an encoder's memory grows with words times features
MAX_TURNS = 16  # of the user, that are read as one case

_CONCURRENT_READS = 2
_MANY_VALUES = 4
_TOPIC_WEIGHT = 1.5  # in features read


@dataclass(frozen=True)
class LoadedExpert:
    """An expert that is ready to answer through one LLM."""

    expert: Expert
    attachment: Attachment
    provenance: Provenance


class ExpertRouter:
    """Answers each question with the expert that it is about, or else with the LLM alone.

    Safe to share between threads. To change the experts, assign `experts` anew, so that a question sees
    one whole set of them.
    """

    def __init__(self, llm: FrozenLlm, embedder: WordEmbedder, experts: Sequence[LoadedExpert] = ()) -> None:
        self.llm, self.embedder = llm, embedder
        self._read_slots = threading.Semaphore(_CONCURRENT_READS)
        self.experts: Mapping[str, LoadedExpert] = {loaded.provenance.name: loaded for loaded in experts}
        if len(self.experts) < len(experts):
            raise InputError("two experts have one name; give each schema a name of its own")

    def ask(
        self,
        question: str,
        *,
        expert: str | None = None,
        max_new_tokens: int = 64,
        history: Sequence[str] = (),
        threshold: Threshold | None = None,
    ) -> ExpertAnswer:
        """`history` has the earlier questions of the same chat."""
        chat = chat_of(question, history)
        answer = self.consult(chat, expert, threshold)
        return answer or ExpertAnswer.unclaimed(self.llm.reply(question, max_new_tokens))

    def consult(
        self, question: Question, expert: str | None = None, threshold: Threshold | None = None
    ) -> ExpertAnswer | None:
        """An expert's answer, or None. In a chat, experts read the user's turns, and the LLM the last."""
        if (routed := self.route(question, expert)) is None:
            return None
        loaded, reading = routed
        answer = answer_for(loaded.expert, loaded.provenance, reading, threshold)
        if answer.label is None or not loaded.attachment.takes_probabilities:
            return answer
        given = list(answer.probabilities.values())
        said = loaded.attachment.llm_probabilities(self.llm, _user_turns(question)[-1], given)
        return replace(answer, llm_probabilities=dict(zip(answer.probabilities, said, strict=True)))

    def route(self, question: Question, expert: str | None = None) -> tuple[LoadedExpert, Reading] | None:
        """Every expert's encoder reads the question, so there is no routing network to train."""
        experts, turns = self.experts, _user_turns(question)
        if expert and expert not in experts:
            raise NotFoundError(f"no such expert; the experts are: {', '.join(experts) or 'none'}")
        if len(turns[-1]) > MAX_CHARACTERS:
            raise InputError(f"a question may have {MAX_CHARACTERS:,} characters; shorten it")
        if not experts:
            return None
        latest = self._latest(turns)
        read = partial(read_chat, turns=latest, is_cut=len(latest) < len(turns))
        asked = [experts[name] for name in ([expert] if expert else sorted(experts))]
        with self._read_slots:
            readings = [(loaded, read(loaded.attachment.reader)) for loaded in asked]
        if expert:
            return readings[0]
        relevant = [(loaded, reading) for loaded, reading in readings if _is_relevant(reading)]
        return max(relevant, key=lambda pair: _relevance(pair[1]), default=None)

    def _latest(self, turns: Sequence[str]) -> list[str]:
        """As many of the last turns as keep, together, within the limits of one question."""
        kept: list[str] = []
        characters = words = 0
        for turn in reversed(turns[-MAX_TURNS:]):
            if (characters := characters + len(turn)) > MAX_CHARACTERS:
                break
            text = self.llm.map_tokens(turn)
            if (words := words + len(split_words(text))) > MAX_WORDS:
                break
            kept.insert(0, text)
        if not kept:
            raise InputError(f"a question may have {MAX_WORDS:,} words and marks; shorten it")
        return kept


def chat_of(question: str, history: Sequence[str]) -> Question:
    return [Message(role="user", content=turn) for turn in (*history, question)] if history else question


def _is_relevant(reading: Reading) -> bool:
    """Whether the question asks about the label and states a feature, or else states much of a row."""
    if reading.on_topic and reading.evidence >= (1 if reading.off_topic else 0.5):
        return True
    return reading.evidence >= max(2, min(len(reading.features) / 2 - 0.5, _MANY_VALUES))


def _relevance(reading: Reading) -> float:
    return reading.evidence + _TOPIC_WEIGHT * reading.on_topic


def _user_turns(question: Question) -> list[str]:
    if isinstance(question, str):
        return [question]
    return [turn["content"] for turn in question if turn["role"] == "user"] or [""]


def open_router(releases: Sequence[Release], *, model: str | None, encoder: str | None) -> ExpertRouter:
    """`model` and `encoder` say where those lie now, if not where they did at attaching."""
    experts, runs = [expert_of(one) for one in releases], [one.folder.parent for one in releases]
    terms, *_ = [AttachmentManifest.of(run / FOLDER) for run in runs]
    llm = FrozenLlm(model) if model else FrozenLlm(terms.llm.name, terms.llm.revision or None)
    embedder = (
        WordEmbedder(encoder) if encoder else WordEmbedder(terms.encoder.name, terms.encoder.revision or None)
    )
    loaded = [
        LoadedExpert(expert, Attachment.read(run / FOLDER, expert.schema, llm, embedder), provenance)
        for run, (expert, provenance) in zip(runs, experts, strict=True)
    ]
    return ExpertRouter(llm, embedder, loaded)
