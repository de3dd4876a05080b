"""The expert decoder: from an expert's decision to embeddings that the frozen LLM reads."""

import math
from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor, nn

from reticent.errors import RunError
from reticent.experts.llm import EMBEDDINGS, FrozenLlm, Prefix
from reticent.progress import Progress

_HIDDEN = 512
_LABELS_PER_STEP = 8
_STEPS_PER_CHECK = 20
_MAX_CHECKS = 15
_MIN_PROBABILITY = 0.9  # the chance, among all tokens, that the LLM must give the right one


class ExpertDecoder(nn.Module):
    """A SwiGLU network from a label to embeddings.

    It is given the expert's likeliest label, and not its odds, so no wording can tip a close call.
    """

    scale: Tensor

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Embedding(labels, _HIDDEN), nn.Embedding(labels, _HIDDEN)
        self.down = nn.Linear(_HIDDEN, EMBEDDINGS * width)
        self.norm = nn.LayerNorm(width)
        self.register_buffer("scale", torch.ones(()))  # of the states at the layer that it enters

    def forward(self, labels: Tensor) -> Tensor:
        """[batch] → [batch, EMBEDDINGS, width]. An embedding is a linear layer over a one-hot vector."""
        raw = self.down(nn.functional.silu(self.gate(labels)) * self.up(labels))
        embeddings: Tensor = self.norm(raw.view(len(labels), EMBEDDINGS, -1)) * self.scale
        return embeddings


def train_decoder(
    decoder: ExpertDecoder,
    llm: FrozenLlm,
    layer: int,
    tokens: Sequence[int],
    questions: Sequence[str],
    progress: Progress,
) -> None:
    """Trains until the LLM says each label's token after questions that were kept out of training.

    Each question is run once, so a step runs only the embeddings.
    """
    prefixes = []
    for done, question in enumerate(questions):
        progress("reading questions", done, len(questions))
        prefixes.append(llm.prefix(llm.prompt(question)))
    held_out, prefixes = prefixes[:2], prefixes[2:]
    decoder.scale.fill_(llm.scale(layer, llm.prompt(questions[0])))
    rng, targets = Random(0), torch.tensor(tokens)

    def losses(prefix: Prefix, labels: Tensor) -> Tensor:
        logits = llm.logits_after(prefix, decoder(labels), layer)
        return nn.functional.cross_entropy(logits, targets[labels], reduction="none")

    groups = math.ceil(len(tokens) / _LABELS_PER_STEP)
    optimizer = torch.optim.Adam(decoder.parameters(), lr=1e-3, fused=True)
    for check in range(_MAX_CHECKS):
        progress("training the decoder", check, _MAX_CHECKS)
        for _ in range(_STEPS_PER_CHECK):
            for labels in torch.tensor(rng.sample(range(len(tokens)), len(tokens))).chunk(groups):
                optimizer.zero_grad()
                losses(rng.choice(prefixes), labels).mean().backward()
                nn.utils.clip_grad_norm_(decoder.parameters(), 1.0)
                optimizer.step()
        with torch.no_grad():
            all_labels = torch.arange(len(tokens)).chunk(groups)
            if all(
                losses(one, labels).max() < -math.log(_MIN_PROBABILITY)
                for one in held_out
                for labels in all_labels
            ):
                decoder.requires_grad_(False).zero_grad()
                return
    raise RunError(f"the LLM did not learn to say the labels from layer {layer}; choose another with --layer")
