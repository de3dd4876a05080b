"""Long documents from SQuAD, PubMedQA and MedQuAD, with questions whose answers' places in them are known.

Each set has two parts with no document in common: `tuning`, on which the defaults were chosen, and `test`.
"""

import gzip
import json
import random
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar
from xml.etree import ElementTree

from reticent.retrieval import Document

Part = Literal["tuning", "test"]
T = TypeVar("T")

_ABSTRACTS_A_DOCUMENT = 10
_LEAST_WORDS = 1000  # of a MedQuAD topic


@dataclass(frozen=True)
class Question:
    """A question, and the ranges of a document's characters that answer it."""

    text: str
    document: Document
    spans: tuple[tuple[int, int], ...]

    def is_answered_by(self, id: str, passage: str) -> bool:
        """Whether the passage holds half of an answer, or is half made of one."""
        if id != self.document.id:
            return False
        return any(
            2 * (min(end, at.end()) - max(start, at.start())) >= min(end - start, len(passage))
            for at in re.finditer(re.escape(passage), self.document.text)
            for start, end in self.spans
        )


Corpus = tuple[list[Document], list[Question]]


def squad(data: Path, part: Part) -> Corpus:
    """Each article's paragraphs are joined. The answer is the span that people marked."""
    articles = json.loads(gzip.decompress((data / "squad/dev-v1.1.json.gz").read_bytes()))["data"]
    documents, questions = [], []
    for article in _part(articles, part, 10, 38):
        title, paragraphs = article["title"].replace("_", " "), article["paragraphs"]
        document, starts = _joined(title, title, [paragraph["context"] for paragraph in paragraphs])
        documents.append(document)
        for start, paragraph in zip(starts, paragraphs, strict=True):
            for asked in paragraph["qas"]:
                answers = [(start + one["answer_start"], len(one["text"])) for one in asked["answers"]]
                questions.append(
                    Question(asked["question"], document, tuple((at, at + n) for at, n in answers))
                )
    return documents, questions


def pubmedqa(data: Path, part: Part) -> Corpus:
    """Ten abstracts are joined, without their titles. The answer is an abstract's conclusion."""
    abstracts = json.loads(gzip.decompress((data / "pubmedqa/ori_pqal.json.gz").read_bytes())).values()
    chosen, documents, questions = _part(list(abstracts), part, 200, 500), [], []
    for first in range(0, len(chosen), _ABSTRACTS_A_DOCUMENT):
        group = chosen[first : first + _ABSTRACTS_A_DOCUMENT]
        texts = ["\n".join([*one["CONTEXTS"], one["LONG_ANSWER"]]) for one in group]
        document, starts = _joined(f"abstracts-{first}", "", texts)
        documents.append(document)
        for one, start, text in zip(group, starts, texts, strict=True):
            end = start + len(text)
            questions.append(Question(one["QUESTION"], document, ((end - len(one["LONG_ANSWER"]), end),)))
    return documents, questions


def medquad(data: Path, part: Part) -> Corpus:
    """A topic's answers are joined, without their questions, so all its passages are about one disease."""
    topics: dict[str, list[tuple[str, str]]] = {}
    with tarfile.open(data / "medquad/MedQuAD.tar.gz") as archive:
        for member in archive:
            if member.name.endswith(".xml") and (file := archive.extractfile(member)):
                root = ElementTree.parse(file).getroot()
                pairs = [
                    (pair.findtext("Question", ""), " ".join(pair.findtext("Answer", "").split()))
                    for pair in root.iterfind("QAPairs/QAPair")
                ]
                pairs = [pair for pair in pairs if pair[1]]
                if len(pairs) >= 4 and sum(len(answer.split()) for _, answer in pairs) >= _LEAST_WORDS:
                    topics.setdefault(root.findtext("Focus", "").strip().lower(), pairs)
    documents, questions = [], []
    for topic in _part(sorted(filter(None, topics)), part, 25, 60):
        document, starts = _joined(topic, topic, [answer for _, answer in topics[topic]])
        documents.append(document)
        spans: dict[str, list[tuple[int, int]]] = {}
        for (question, answer), start in zip(topics[topic], starts, strict=True):
            spans.setdefault(question, []).append((start, start + len(answer)))
        questions += [Question(question, document, tuple(own)) for question, own in spans.items()]
    return documents, questions


SETS: dict[str, Callable[[Path, Part], Corpus]] = {"SQuAD": squad, "PubMedQA": pubmedqa, "MedQuAD": medquad}


def _part(items: list[T], part: Part, tuning: int, test: int) -> list[T]:
    shuffled = random.Random(0).sample(items, tuning + test)
    return shuffled[:tuning] if part == "tuning" else shuffled[tuning:]


def _joined(id: str, title: str, paragraphs: list[str]) -> tuple[Document, list[int]]:
    """The document, and where each paragraph starts in it."""
    starts = [0]
    for paragraph in paragraphs:
        starts.append(starts[-1] + len(paragraph) + 2)
    return Document(id, "\n\n".join(paragraphs), frozenset({"public"}), title), starts[:-1]
