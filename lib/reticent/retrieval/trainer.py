"""The `retrieval_qa` task. It sees an index as a caller with no groups does, so only its public passages."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.errors import InputError, RunError
from reticent.evaluation.answers import exact_match
from reticent.evaluation.result import Utility
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import Inference, Query, Scores
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.records import Record
from reticent.retrieval.answering import ANSWER_TOKENS, Answerer
from reticent.retrieval.encoder import DualEncoder
from reticent.retrieval.index import Index
from reticent.retrieval.limits import MAX_QUERY
from reticent.retrieval.reader.raffle import MANIFEST, RaffleManifest, RaffleReader
from reticent.settings.job import Job
from reticent.tasks.prompts import read_texts, texts_prompt
from reticent.training.loop import train_round
from reticent.training.objective import Objective, flat_weights, load_weights, numbered
from reticent.training.omissions import Omission
from reticent.training.sequences import LongRecords
from reticent.training.steps import ObserveStep, unobserved
from reticent.training.trainer import TrainingStats, require_same


@dataclass(frozen=True, repr=False)
class QaExamples:
    """Questions with their answers. Passages are retrieved at each step, since the query encoder changes."""

    questions: list[str]
    answers: list[list[str]]  # the first is trained on, and any is right
    subjects: NDArray[np.int64]
    truncated_records: int
    split_records: int = 0
    longest: int = 0

    @property
    def omissions(self) -> dict[Omission, int]:
        return {Omission.QUESTION: self.truncated_records}


def distillation_loss(teacher: Tensor, query: Tensor, passages: Tensor, temperature: float) -> Tensor:
    """Perplexity distillation (Izacard et al., 2022): KL(teacher ‖ student) over the retrieved passages.

    `teacher` [k] is the answer's mean log-likelihood given each passage alone. The student's is q·p/√d.
    """
    student = passages @ query / math.sqrt(len(query))
    target, predicted = ((scores / temperature).log_softmax(dim=0) for scores in (teacher, student))
    return nn.functional.kl_div(predicted, target, reduction="sum", log_target=True)


class RetrievalTrainer:
    """Trains a reader on answers, and its query encoder by distillation from the reader."""

    def __init__(self, job: Job, index: Path | None) -> None:
        if index is None:
            raise InputError("retrieval_qa needs the site's index; give --index, or the data set's `index`")
        if job.training.precision == "bf16":
            raise InputError("retrieval_qa trains in fp32; leave out training.precision")
        self._job, self.max_length = job, job.max_length_within(None)
        self._index = Index(index, method="exact")
        self._encoder = encoder = DualEncoder(job.retrieval.encoder, like=self._index.binding)
        self._index.use(encoder)  # the job's copy is safe here, since training adds no passage
        if not self._index.public_neighbours(encoder.queries(["?"])[0], 1)[0]:
            raise InputError("the site's index has no public passage, and training reads no other; add some")
        self._model = RaffleReader(job.model, job.revision)
        trained = encoder if job.retrieval.train_query_encoder and job.retrieval.passages else None
        self._model.adapt(job.method, job.seed, encoder.binding.digest, trained)
        self.identity, self.save = self._model.identity, self._model.save
        self._parameters = [p for adapter in self._model.adapters for p in adapter.parameters.values()]
        self._answerer = Answerer(self._index, self._model, k=job.retrieval.passages, who="training")
        self._version = 0  # rises whenever the weights change

    def weights(self) -> NDArray[np.float32]:
        with self._model.lock:
            return flat_weights(self._parameters)

    def load(self, weights: NDArray[np.floating]) -> None:
        with self._model.lock:
            self._version += load_weights(self._parameters, weights)

    def go_on_from(self, folder: Path) -> None:
        earlier, own = RaffleManifest.read(folder / MANIFEST), self._model.manifest
        assert earlier is not None
        require_same(
            method=(earlier.method, own.method),
            retrieval=(earlier.trained_query_encoder, own.trained_query_encoder),
        )
        with self._model.lock:
            self._model.restore(folder)
            self._version += 1

    def encode(self, records: Iterable[Record], long_records: LongRecords, folder: Path) -> QaExamples:
        """A question and its answer are never split: what is too long is cut."""
        listed = list(records)
        return QaExamples(
            [_question(record.prompt) for record in listed],
            [read_texts(record.text) for record in listed],
            numbered([record.subject for record in listed]),
            sum(self.trained_parts(record, long_records) != [record] for record in listed),
        )

    def trained_parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        tokenizer = self._model.fusion.tokenizer
        question = tokenizer.prefix(_question(record.prompt), self.max_length // 2)
        answer = tokenizer.prefix(_first_text(record.text), ANSWER_TOKENS)
        if (question, answer) == (_first_text(record.prompt), _first_text(record.text)):
            return [record]
        return [replace(record, prompt=texts_prompt(question), text=texts_prompt(answer))]

    def counts_in_loss(self, record: Record) -> bool:
        return True

    def train(
        self,
        examples: QaExamples,
        round_number: int,
        progress: Progress,
        *,
        mechanism: Mechanism | None = None,
        validation: QaExamples | None = None,
        observe: ObserveStep = unobserved,
        checkpoints: Path | None = None,
    ) -> TrainingStats:
        objective = self._objective(examples, distil=True)
        held_out = None if validation is None else lambda: self._mean_loss(validation)
        with self._model.lock:
            self._version += 1
            return train_round(
                objective,
                self._job,
                round_number,
                progress,
                mechanism=mechanism,
                validation=held_out,
                observe=observe,
                checkpoints=checkpoints,
            )

    def utility(self, examples: QaExamples, progress: Progress) -> Utility | None:
        if not (count := len(examples.questions)):
            return None
        correct = {True: 0, False: 0}
        for number, (question, golds) in enumerate(zip(examples.questions, examples.answers, strict=True)):
            progress("evaluating", number, count)
            for base in correct:
                correct[base] += exact_match(self._answerer.ask([question], base=base)[0].text, golds)
        return Utility(
            metric="exact_match", base=correct[True] / count, tuned=correct[False] / count, tokens=count
        )

    def inference(self) -> Inference:
        version = self._version

        def current() -> Answerer:
            if self._version != version:
                raise RunError("the weights have changed since this inference began; start another")
            return self._answerer

        return _RecordInference(current)

    def _objective(self, examples: QaExamples, *, distil: bool) -> Objective:
        fusion, count = self._model.fusion, len(examples.questions)
        targets = [
            fusion.target(fusion.tokenizer.prefix(golds[0], ANSWER_TOKENS)) for golds in examples.answers
        ]

        def losses(indices: Sequence[int]) -> Tensor:
            questions = [examples.questions[i] for i in indices]
            return self._losses(questions, [targets[i] for i in indices], distil=distil)

        return Objective(
            nn.ModuleList([fusion.model, self._encoder.query.model]),
            losses,
            np.arange(count),
            examples.subjects,
            lengths=np.full(count, max(1, self._job.retrieval.passages) * self.max_length),
            terms=np.array([len(target) for target in targets]),
        )

    def _losses(self, questions: list[str], targets: list[list[int]], *, distil: bool) -> Tensor:
        """[questions], each summed over its target's tokens."""
        fusion, settings, limit = self._model.fusion, self._job.retrieval, self.max_length
        if not settings.passages:
            alone = fusion.encode_batch(questions, [[] for _ in questions], limit)
            return -fusion.log_likelihoods([state for (state,) in alone], targets)
        queries = self._encoder.query_batch(questions)
        found = [self._index.public_neighbours(q, settings.passages) for q in queries.detach().cpu().numpy()]
        states = fusion.encode_batch(questions, [passages for passages, _ in found], limit)
        losses = -fusion.log_likelihoods([torch.cat(own) for own in states], targets)
        if not (distil and settings.train_query_encoder):
            return losses
        with torch.no_grad():
            repeated = [target for own, target in zip(states, targets, strict=True) for _ in own]
            sums = fusion.log_likelihoods([state for own in states for state in own], repeated)
        distillation = [
            distillation_loss(teacher / len(target), query, query.new_tensor(keys), settings.temperature)
            for teacher, target, query, (_, keys) in zip(
                sums.split([len(own) for own in states]), targets, queries, found, strict=True
            )
        ]
        return losses + torch.stack(distillation)

    @torch.no_grad()
    def _mean_loss(self, examples: QaExamples) -> float:
        return self._objective(examples, distil=False).mean_loss(self._job.training.pass_tokens)


@dataclass(frozen=True)
class _RecordInference:
    """Unwraps prompts and continuations, which a record holds as lists of texts."""

    answerer: Callable[[], Answerer]

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        questions = [_question(prompt) for prompt in prompts]
        return self.answerer().generate(questions, max_new_tokens, base=base, decoding=decoding)

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        asked = [
            Query(_question(query.prompt), tuple(map(_first_text, query.continuations))) for query in queries
        ]
        return self.answerer().score(asked, base=base)


def _question(prompt: str) -> str:
    return _first_text(prompt)[:MAX_QUERY]


def _first_text(text: str) -> str:
    if not (texts := read_texts(text)):
        raise InputError("a question or its answer is an empty list; give one text or more")
    return texts[0]
