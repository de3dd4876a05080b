"""The expert decoder: from an expert's probabilities to embeddings that the frozen LLM reads."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reticent.errors import RunError
from reticent.experts.llm import EMBEDDINGS, FrozenLlm, Prefix
from reticent.progress import Progress

_HIDDEN = 512
_BATCH_SIZE = 8
_STEPS_PER_CHECK = 20
_MAX_CHECKS = 15
_RATE = 1e-3
_MIN_PROBABILITY = 0.9  # the chance, among all tokens, that the LLM must give a label that is certain
_CLOSE_ENOUGH = 0.03  # between any probability that goes in and the one that comes out


class ExpertDecoder(nn.Module):
    """A SwiGLU network from the labels' probabilities to embeddings."""

    scale: Tensor

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        # Linear layers without a bias, stored as [labels, hidden].
        self.gate, self.up = nn.Embedding(labels, _HIDDEN), nn.Embedding(labels, _HIDDEN)
        self.down = nn.Linear(_HIDDEN, EMBEDDINGS * width)
        self.norm = nn.LayerNorm(width)
        self.register_buffer("scale", torch.ones(()))  # of the states at the layer that it enters

    def forward(self, probabilities: Tensor) -> Tensor:
        """[batch, labels] → [batch, EMBEDDINGS, width]."""
        hidden = nn.functional.silu(probabilities @ self.gate.weight) * (probabilities @ self.up.weight)
        embeddings: Tensor = self.norm(self.down(hidden).view(len(hidden), EMBEDDINGS, -1)) * self.scale
        return embeddings


def train_decoder(
    decoder: ExpertDecoder,
    llm: FrozenLlm,
    layer: int,
    tokens: Sequence[int],
    questions: Sequence[str],
    steps: int,
    progress: Progress,
) -> None:
    """Trains the LLM's probabilities of the labels' tokens towards those that the decoder is given.

    It is checked after questions that were kept out of training. Each question is run once, so a step runs
    only the embeddings. After `steps`, it is enough that the LLM says each label that is certain.
    """
    prefixes = []
    for done, question in enumerate(questions):
        progress("reading questions", done, len(questions))
        prefixes.append(llm.prefix(llm.prompt(question)))
    held_out, prefixes = prefixes[:2], prefixes[2:]
    decoder.scale.fill_(llm.scale(layer, llm.prompt(questions[0])))
    rng, labels = np.random.default_rng(0), len(tokens)

    def logprobs(prefix: Prefix, given: Tensor) -> Tensor:
        return llm.logits_after(prefix, decoder(given), layer).log_softmax(dim=1)[:, list(tokens)]

    @torch.no_grad()
    def said(given: Tensor) -> Tensor:
        """[held-out questions, batch, labels]."""
        parts = given.split(_BATCH_SIZE)
        return torch.stack([torch.cat([logprobs(one, part) for part in parts]) for one in held_out]).exp()

    mixed = _probabilities(rng, np.arange(2 * _BATCH_SIZE) % labels, labels)
    groups = math.ceil(labels / _BATCH_SIZE)
    optimizer = torch.optim.Adam(decoder.parameters(), fused=True)
    for check in range(_MAX_CHECKS):
        progress("training the decoder", check, _MAX_CHECKS)
        optimizer.param_groups[0]["lr"] = _RATE * (1 + math.cos(math.pi * check / _MAX_CHECKS)) / 2
        for _ in range(_STEPS_PER_CHECK):
            for leading in np.resize(rng.permutation(labels), (groups, _BATCH_SIZE)):
                given = _probabilities(rng, leading, labels)
                optimizer.zero_grad()
                losses = -(given * logprobs(prefixes[rng.integers(len(prefixes))], given)).sum(dim=1)
                losses.mean().backward()
                nn.utils.clip_grad_norm_(decoder.parameters(), 1.0)
                optimizer.step()
        is_spent = check == _MAX_CHECKS - 1 or (check + 1) * _STEPS_PER_CHECK >= steps
        is_done = is_spent or (said(mixed) - mixed).abs().max() < _CLOSE_ENOUGH
        if is_done and said(torch.eye(labels)).diagonal(dim1=1, dim2=2).min() > _MIN_PROBABILITY:
            decoder.requires_grad_(False).zero_grad()
            return
    raise RunError(f"the LLM did not learn to say the labels from layer {layer}; choose another with --layer")


def _probabilities(rng: np.random.Generator, leading: NDArray[np.int64], labels: int) -> Tensor:
    """[len(leading), labels]: a synthetic expert's output. A quarter are certain of their leading label."""
    rest = rng.dirichlet(np.full(labels, min(1, 2 / labels)), len(leading))
    share = np.where(rng.random(len(leading)) < 0.25, 1, rng.random(len(leading)) ** 2)[:, None]
    return torch.from_numpy(share * np.eye(labels)[leading] + (1 - share) * rest).float()
