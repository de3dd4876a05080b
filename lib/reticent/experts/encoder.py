"""The expert encoder, from a question's words to a row of the schema, and its training.

The paper regresses each feature from one vector, which blurs numbers and cannot say that one is absent.
This points at the word that states each feature, or at none, so that the value can be copied from there.
It is trained on synthetic questions alone. The `reading` package weighs its choices with English's rules.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.experts.questions import QuestionGenerator, SyntheticQuestion
from reticent.experts.signals import CHANNELS, FORMS, Floats, Matcher, Signals, word_vectors
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.words import QuestionWord, binary_values, split_words
from reticent.progress import Progress
from reticent.settings.schema import Schema

_HIDDEN = 48
_MIN_PADDING = 2

_BATCH_SIZE = 24
_STEPS_PER_DRAW = 8  # drawn together and sorted by length, to spare padding
_ABSENT_PER_QUESTION = 2
_FILLERS = 1500
_RELATED = 0.55


@dataclass(frozen=True)
class Pointing:
    """Where the pointer network expects each feature's value in one question."""

    affirmed: Floats  # [features, words]: the probability that the word states the feature
    denied: Floats  # the same, that it says no to a feature of yes or no
    candidates: NDArray[np.float64]  # as in `Signals`
    similarity: Floats  # [words, the lexicon's terms]


class Pointer(nn.Module):
    """A pointer network that picks, for each feature, the word that states its value.

    All features share its weights, so it learns how English ties a value to a name, whatever the name.
    """

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.forms = nn.Embedding(FORMS, 8, padding_idx=0)
        self.identities = nn.Parameter(torch.zeros(features, 7))
        self.cues = nn.Parameter(torch.zeros(features, width))  # words that the schema did not foresee
        self.context = nn.LSTM(CHANNELS + 16, _HIDDEN, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(2 * _HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 2))

    def forward(self, signals: Sequence[Signals], asked: Sequence[Sequence[int]], binary: Tensor) -> Tensor:
        """[asked features, 1 + 2 · words] log-probabilities: absent, then each word affirmed and denied."""
        length = max(len(one.forms) for one in signals) + _MIN_PADDING
        features = torch.tensor([feature for chosen in asked for feature in chosen])
        channels = np.zeros((len(features), length, CHANNELS), np.float32)
        has_candidate = np.zeros((len(features), length), bool)
        forms = np.zeros((len(signals), length), np.int64)
        vectors = np.zeros((len(signals), length, self.cues.shape[1]), np.float32)
        questions: list[int] = []
        for index, (one, chosen) in enumerate(zip(signals, asked, strict=True)):
            rows, count = slice(len(questions), len(questions) + len(chosen)), len(one.forms)
            channels[rows, :count] = one.channels[list(chosen)]
            has_candidate[rows, :count] = ~np.isnan(one.candidates[list(chosen)])
            forms[index, :count], vectors[index, :count] = one.forms, one.vectors
            questions += [index] * len(chosen)
        real = torch.from_numpy(forms > 0)[questions, :, None]
        inputs = (
            torch.from_numpy(channels),
            self.forms(torch.from_numpy(forms))[questions],
            (torch.from_numpy(vectors) @ self.cues.T)[questions, :, features][:, :, None],
            self.identities[features][:, None] * real,
        )
        states = self.context(torch.cat(inputs, dim=2))[0]
        where = torch.from_numpy(has_candidate)
        logits = torch.full((len(features), length, 2), -1e4)
        logits[where] = 4 * self.head(states[where])
        logits[~binary[features], :, 1] = -1e4
        return nn.functional.pad(logits.flatten(1), (1, 0)).log_softmax(dim=1)


class ExpertEncoder:
    """The trained part of reading a row of one schema out of a question."""

    def __init__(self, schema: Schema, embedder: WordEmbedder) -> None:
        self.schema = schema
        self.matcher = Matcher(schema, embedder)
        self.pointer = Pointer(len(schema.features), embedder.width)

    @torch.no_grad()
    def point(self, words: Sequence[QuestionWord], vectors: Mapping[str, Floats]) -> Pointing:
        """The result depends on this question alone: nothing is batched with it, or kept from it."""
        matcher, count = self.matcher, len(self.schema.features)
        known = matcher.lexicon.look_up(vectors)
        signals = matcher.signals(words, known)
        logprobs = self.pointer([signals], [range(count)], torch.from_numpy(matcher.binary))
        chances = logprobs[:, 1:].exp().view(count, -1, 2)[:, : len(words)].numpy()
        similarity = np.stack([known[word.text][1] for word in words])
        return Pointing(chances[:, :, 0], chances[:, :, 1], signals.candidates, similarity)


def default_steps(features: int) -> int:
    return min(400 + 20 * features, 4000)


def train_encoder(
    encoder: ExpertEncoder,
    embedder: WordEmbedder,
    rewritten: Sequence[SyntheticQuestion],
    steps: int,
    progress: Progress,
) -> None:
    """`rewritten` are questions that a language model rephrased. They fill up to a quarter of a batch."""
    progress("learning the schema's words", 0, 1)
    rng, matcher, pointer = Random(0), encoder.matcher, encoder.pointer
    known = matcher.lexicon.look_up(word_vectors(embedder, embedder.common_words(_FILLERS)))
    fillers = [word for word, (_, similarity) in known.items() if similarity.max() < _RELATED]
    related = _related(matcher, embedder)
    # A word near the schema's may also turn up by chance, and state nothing.
    near = sorted(word for words in related.values() for word in words)
    fillers += rng.choices(near, k=len(fillers) // 15) if near else []
    questions = QuestionGenerator(encoder.schema, rng, related, fillers)
    optimizer = torch.optim.AdamW(pointer.parameters(), weight_decay=0.05)
    binary = torch.from_numpy(matcher.binary)
    batches: list[list[tuple[Signals, SyntheticQuestion]]] = []
    for step in range(steps):
        progress("training the encoder", step, steps)
        if not batches:
            count = _BATCH_SIZE * _STEPS_PER_DRAW
            examples = rng.sample(rewritten, min(len(rewritten) // 8, count // 4) or len(rewritten))
            examples += [questions.draw() for _ in range(count - len(examples))]
            drawn = sorted(_signals(matcher, embedder, examples, known), key=lambda pair: len(pair[0].forms))
            batches = [drawn[i : i + _BATCH_SIZE] for i in range(0, len(drawn), _BATCH_SIZE)]
            rng.shuffle(batches)
        batch = batches.pop()
        asked = [_trained_features(example, rng) for _, example in batch]
        logprobs = pointer([signals for signals, _ in batch], asked, binary)
        targets = _target_mask(matcher, batch, asked, logprobs.shape[1])
        # Any word whose candidate is the true value will do. A writer may have left the value out altogether.
        losses = -logprobs.masked_fill(~targets, -1e4).logsumexp(dim=1)[targets.any(dim=1)]
        optimizer.zero_grad()
        (losses.sum() / len(logprobs)).backward()
        torch.nn.utils.clip_grad_norm_(pointer.parameters(), 1.0)
        rate = min((step + 1) / 20, (1 + math.cos(math.pi * step / steps)) / 2)
        optimizer.param_groups[0]["lr"] = 0.012 * rate
        optimizer.step()
    pointer.requires_grad_(False)


def _related(matcher: Matcher, embedder: WordEmbedder) -> dict[str, list[str]]:
    """For each term, the words that are nearer to it than to any other."""
    terms = matcher.lexicon.terms
    shortlist = {word for term in terms if term.isalpha() for word in embedder.related_words(term, 16)}
    # What a code such as `crit` may have been cut from.
    stems = tuple(term for term in terms if len(term) >= 3)
    shortlist |= set([word for word in embedder.common_words(30_000) if word.startswith(stems)][:2000])
    related: dict[str, list[str]] = {}
    known = matcher.lexicon.look_up(word_vectors(embedder, shortlist - set(terms)))
    for word, (_, similarity) in known.items():
        if similarity.max() >= _RELATED:
            related.setdefault(terms[int(similarity.argmax())], []).append(word)
    return related


def _signals(
    matcher: Matcher,
    embedder: WordEmbedder,
    examples: Sequence[SyntheticQuestion],
    known: dict[str, tuple[Floats, Floats]],
) -> list[tuple[Signals, SyntheticQuestion]]:
    split = [(words, example) for example in examples if (words := split_words(example.text))]
    new = {word.text for words, _ in split for word in words} - known.keys()
    known |= matcher.lexicon.look_up(word_vectors(embedder, new))
    return [(matcher.signals(words, known), example) for words, example in split]


def _trained_features(example: SyntheticQuestion, rng: Random) -> list[int]:
    stated = [index for index, value in enumerate(example.row.values()) if value is not None]
    absent = [index for index in range(len(example.row)) if index not in stated]
    return stated + rng.sample(absent, min(len(absent), _ABSENT_PER_QUESTION))


def _target_mask(
    matcher: Matcher,
    batch: Sequence[tuple[Signals, SyntheticQuestion]],
    asked: Sequence[Sequence[int]],
    width: int,
) -> Tensor:
    targets = np.zeros((sum(map(len, asked)), width), bool)
    rows = iter(targets)
    for (signals, example), chosen in zip(batch, asked, strict=True):
        values = list(example.row.values())
        for column in chosen:
            row, value, feature = next(rows), values[column], matcher.features[column]
            if value is None:
                row[0] = True
            elif pair := binary_values(feature):
                row[1 + 2 * np.flatnonzero(signals.candidates[column] == 0) + pair.index(str(value))] = True
            else:
                candidate = feature.values.index(value) if isinstance(value, str) else value
                row[1 + 2 * np.flatnonzero(signals.candidates[column] == candidate)] = True
    return torch.from_numpy(targets)
