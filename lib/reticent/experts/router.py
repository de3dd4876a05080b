"""A frozen LLM with its experts: each question goes to one of them, or to none."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from reticent.errors import InputError, NotFoundError
from reticent.experts.answers import ExpertAnswer, Provenance
from reticent.experts.attachment import FOLDER, Attachment, AttachmentManifest
from reticent.experts.encoder import ExtractedRow
from reticent.experts.llm import FrozenLlm, Question
from reticent.experts.released import expert_of
from reticent.experts.signals import word_vectors
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import split_words
from reticent.release.evidence import Release
from reticent.tables.expert import Expert

MAX_CHARACTERS = 8000
MAX_WORDS = 2000  # marks count too; an encoder's memory grows with words times features

_CONCURRENT_READS = 2
_ON_TOPIC = 0.65
_MIN_EVIDENCE = 0.8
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

    def ask(self, question: Question, *, expert: str | None = None, max_new_tokens: int = 64) -> ExpertAnswer:
        return self.consult(question, expert) or ExpertAnswer(self.llm.reply(question, max_new_tokens))

    def consult(self, question: Question, expert: str | None = None) -> ExpertAnswer | None:
        """An expert's answer, or None. In a chat, experts read the last user turn, and the LLM all turns."""
        if (routed := self.route(_last_turn(question), expert)) is None:
            return None
        loaded, row = routed
        labels, attachment = loaded.expert.schema.label.values, loaded.attachment
        (decision,) = loaded.expert.predict([row.features])
        embeddings = attachment.decoder(torch.tensor([labels.index(decision)]))
        logits = self.llm.logits(self.llm.prompt(question), embeddings, attachment.layer)
        label = labels[int(logits[list(attachment.tokens)].argmax())]
        return ExpertAnswer(label, loaded.provenance, row.features)

    def route(self, question: str, expert: str | None = None) -> tuple[LoadedExpert, ExtractedRow] | None:
        """Every expert's encoder reads the question, so there is no routing network to train."""
        experts = self.experts
        if expert and expert not in experts:
            raise NotFoundError(f"no such expert; the experts are: {', '.join(experts) or 'none'}")
        if len(question) > MAX_CHARACTERS:
            raise InputError(f"a question may have {MAX_CHARACTERS:,} characters; shorten it")
        if not experts:
            return None
        words = split_words(self.llm.map_tokens(question))
        if len(words) > MAX_WORDS:
            raise InputError(f"a question may have {MAX_WORDS:,} words and marks; shorten it")
        asked = [experts[name] for name in ([expert] if expert else sorted(experts))]
        with self._read_slots:
            vectors = word_vectors(self.embedder, [word.text for word in words])
            rows = [(loaded, loaded.attachment.encoder.read(words, vectors)) for loaded in asked]
        if expert:
            return rows[0]
        relevant = [(loaded, row) for loaded, row in rows if _is_relevant(row)]
        return max(relevant, key=lambda pair: _relevance(pair[1]), default=None)


def _is_relevant(row: ExtractedRow) -> bool:
    """Whether the question asks about the label and states a feature, or else states half a row."""
    read = sum(value is not None for value in row.features.values())
    if read and row.topic >= _ON_TOPIC and row.evidence >= _MIN_EVIDENCE:
        return True
    return read >= max(2, len(row.features) / 2)


def _relevance(row: ExtractedRow) -> float:
    return row.evidence + _TOPIC_WEIGHT * (row.topic >= _ON_TOPIC)


def _last_turn(question: Question) -> str:
    if isinstance(question, str):
        return question
    return next((turn["content"] for turn in reversed(question) if turn["role"] == "user"), "")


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
