"""The expert encoder: from a question's words to a row of the schema.

The paper regresses each feature from one vector, which blurs numbers and cannot say that one is absent.
This points at the word that states each feature, or at none, and copies the value from there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from reticent.experts.signals import CHANNELS, FORMS, Floats, Matcher, Signals
from reticent.experts.word_embedder import WordEmbedder
from reticent.experts.wording import yes_and_no
from reticent.experts.words import QuestionWord
from reticent.settings.schema import Schema

_HIDDEN = 48
_LEAST_PADDING = 2


@dataclass(frozen=True)
class Reading:
    features: dict[str, float | str | None]
    evidence: float  # the sum of the confidences in the features that were read
    topic: float


class Pointer(nn.Module):
    """One network for all features, so that it learns how English ties a value to a name, and not a name."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.forms = nn.Embedding(FORMS, 8, padding_idx=0)
        self.identities = nn.Parameter(torch.zeros(features, 7))
        self.cues = nn.Parameter(torch.zeros(features, width))  # words that the schema did not foresee
        self.context = nn.LSTM(CHANNELS + 16, _HIDDEN, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(2 * _HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 2))

    def forward(self, signals: Sequence[Signals], asked: Sequence[Sequence[int]], binary: Tensor) -> Tensor:
        """[asked features, 1 + 2 · words] log-probabilities: absent, then each word affirmed and denied."""
        length = max(len(one.forms) for one in signals) + _LEAST_PADDING
        features = torch.tensor([feature for chosen in asked for feature in chosen])
        channels = np.zeros((len(features), length, CHANNELS), np.float32)
        offered = np.zeros((len(features), length), bool)
        forms = np.zeros((len(signals), length), np.int64)
        vectors = np.zeros((len(signals), length, self.cues.shape[1]), np.float32)
        questions: list[int] = []
        for place, (one, chosen) in enumerate(zip(signals, asked, strict=True)):
            rows, count = slice(len(questions), len(questions) + len(chosen)), len(one.forms)
            channels[rows, :count] = one.channels[list(chosen)]
            offered[rows, :count] = ~np.isnan(one.offers[list(chosen)])
            forms[place, :count], vectors[place, :count] = one.forms, one.vectors
            questions += [place] * len(chosen)
        real = torch.from_numpy(forms > 0)[questions, :, None]
        inputs = (
            torch.from_numpy(channels),
            self.forms(torch.from_numpy(forms))[questions],
            (torch.from_numpy(vectors) @ self.cues.T)[questions, :, features][:, :, None],
            self.identities[features][:, None] * real,
        )
        states = self.context(torch.cat(inputs, dim=2))[0]
        where = torch.from_numpy(offered)
        logits = torch.full((len(features), length, 2), -1e4)
        logits[where] = 4 * self.head(states[where])
        logits[~binary[features], :, 1] = -1e4
        return nn.functional.pad(logits.flatten(1), (1, 0)).log_softmax(dim=1)


class ExpertEncoder:
    def __init__(self, schema: Schema, embedder: WordEmbedder) -> None:
        self.schema = schema
        self.matcher = Matcher(schema, embedder)
        self.pointer = Pointer(len(schema.features), embedder.width)

    @torch.no_grad()
    def read(self, words: Sequence[QuestionWord], vectors: Mapping[str, Floats]) -> Reading:
        """Of this question alone: nothing is batched with it, or kept from it."""
        features: dict[str, float | str | None] = dict.fromkeys(self.schema.features)
        if not words:
            return Reading(features, 0, 0)
        matcher, names = self.matcher, list(features)
        signals = matcher.signals(words, matcher.lexicon.look_up(vectors))
        logprobs = self.pointer([signals], [range(len(names))], torch.from_numpy(matcher.binary)).numpy()
        odds = logprobs[:, 1:] - logprobs[:, :1]
        taken: set[int] = set()
        evidence = 0.0
        # From the surest claim down. A word states one feature, but "no" may deny several.
        claims = sorted(np.argwhere(odds > 0).tolist(), key=lambda claim: -odds[claim[0], claim[1]])
        for owner, choice in claims:
            (place, denied), feature = divmod(choice, 2), matcher.features[owner]
            if features[names[owner]] is not None or place in taken:
                continue
            offer = float(signals.offers[owner, place])
            if pair := yes_and_no(feature):
                features[names[owner]] = pair[denied]
            else:
                features[names[owner]] = feature.values[int(offer)] if feature.values else offer
                if (words[place].kind, offer) != ("implied", 0):
                    taken.add(place)
            evidence += 1 - float(np.exp(logprobs[owner, 0]))
        return Reading(features, evidence, signals.topic)
