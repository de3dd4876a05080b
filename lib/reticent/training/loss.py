"""Each token's cross-entropy, without ever holding a whole batch's logits."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from reticent.models.causal import MICRO_BATCH_LOGITS, CausalModel, Head
from reticent.models.packing import packed_states
from reticent.models.padding import pad
from reticent.models.weights.frozen import stored_of
from reticent.models.weights.products import matmul, widened_blocks
from reticent.training.precision import autocast
from reticent.training.sequences import COUNTED, TokenRow

# Positions and tokens of the vocabulary whose logits are held at once. A CPU's should stay in its cache.
_POSITIONS, _VOCABULARY = 2048, {"cpu": 1024, "cuda": 16384}
# A CPU compiles and keeps a bf16 kernel for each shape that it meets, so shapes are rounded up to a few.
_WIDTH_STEP, _TOKEN_STEP = 8, 32


def fusable_head(model: CausalModel) -> Head | None:
    """The head, unless it is trained."""
    trained = model.head is not None and any(p.requires_grad for p in model.head.linear.parameters())
    return None if trained else model.head


class TokenLoss:
    """A language model's loss for each token. A batch's mean would couple the records in it.

    With `packed`, it must be called within `packing(model)`.
    """

    def __init__(self, model: CausalModel, dtype: torch.dtype, *, packed: bool = False) -> None:
        self._model, self._dtype, self._packed = model, dtype, packed
        self._rounds = dtype != torch.float32 and model.device.type == "cpu"
        self._head = None if (head := fusable_head(model)) is None else _FrozenHead(head, dtype)

    def __call__(self, rows: Sequence[TokenRow]) -> Tensor:
        """[rows, width], in nats, and 0 for each token that does not count."""
        device, lengths = self._model.device, torch.tensor([len(row.tokens) for row in rows])
        # Indices are found on the CPU, so that a GPU never has to report back in the middle of a pass.
        marks, _ = pad([row.loss_mask for row in rows], lengths.device)
        row_of, place = (marks == COUNTED).nonzero(as_tuple=True)
        targets = pad([row.tokens for row in rows], lengths.device)[0][row_of, place].to(device)
        with autocast(self._dtype, device):
            states, width = self._states([[row.begin, *row.tokens[:-1]] for row in rows])
        starts = torch.arange(len(rows)) * width if width else lengths.cumsum(0) - lengths
        losses = self._losses(states.index_select(0, (starts[row_of] + place).to(device)), targets)
        return losses.new_zeros(marks.shape).index_put((row_of.to(device), place.to(device)), losses)

    def of_rows(self, rows: Sequence[TokenRow]) -> Tensor:
        return self(rows).sum(dim=1)

    def _states(self, rows: list[list[int]]) -> tuple[Tensor, int]:
        """[positions, width], and the length that each row is padded to, or 0 if they are packed."""
        if self._packed:
            spare = -sum(map(len, rows)) % _TOKEN_STEP if self._rounds else 0
            return packed_states(self._model, [*rows, *[[0] * spare] * bool(spare)]), 0
        width = max(map(len, rows))
        if self._rounds:
            width = min(width + -width % _WIDTH_STEP, self._model.positions or width + _WIDTH_STEP)
        return self._model.states(pad(rows, self._model.device, width)[0]).flatten(0, 1), width

    def _losses(self, states: Tensor, targets: Tensor) -> Tensor:
        if self._head is not None:
            losses: Tensor = _FusedLoss.apply(states, targets, self._head, _TOKEN_STEP if self._rounds else 1)
            return losses
        positions = max(1, MICRO_BATCH_LOGITS // self._model.vocabulary)
        if len(states) <= positions:
            return self._unfused(states, targets)
        parts = zip(states.split(positions), targets.split(positions), strict=True)
        return torch.cat([checkpoint(self._unfused, *part, use_reentrant=False) for part in parts])

    def _unfused(self, states: Tensor, targets: Tensor) -> Tensor:
        with autocast(self._dtype, states.device):
            logits = self._model.logits(states)
        return functional.cross_entropy(logits.float(), targets, reduction="none")


class _FrozenHead:
    """With logits z = f(W·h + b) and W frozen, the loss has the gradient Wᵀ·((softmax(z) − onehot)·f′) in h.

    One pass over W gives both, as in flash attention. The target's own term is kept apart, in fp32: near
    certainty the gradient would otherwise be the difference of two rounded numbers.
    """

    def __init__(self, head: Head, dtype: torch.dtype) -> None:
        self._head, self._dtype = head, dtype

    def loss_and_gradient(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """states [rows, width], targets [rows] → [rows], [rows, width]."""
        head, narrow, start = self._head, states.to(self._dtype), 0
        most = states.new_full((len(states), 1), torch.finfo(torch.float32).min, dtype=torch.float32)
        total, others = torch.zeros_like(most), torch.zeros_like(states, dtype=torch.float32)
        for transposed, block in self._blocks(narrow):
            logits = self._logits(matmul(narrow, transposed).float(), slice(start, start + len(block)))
            slopes = self._slopes(logits)
            place = targets[:, None] - start
            is_here = (place >= 0) & (place < len(block))
            logits.scatter_add_(1, place.clamp(0, len(block) - 1), torch.where(is_here, -torch.inf, 0.0))
            before, most = most, torch.maximum(most, logits.amax(dim=1, keepdim=True))
            weights, shrink = logits.sub_(most).exp_(), (before - most).exp_()
            total = total * shrink + weights.sum(dim=1, keepdim=True)
            weights = weights if slopes is None else weights.mul_(slopes)
            if self._dtype == torch.float32:
                matmul(weights, block, others.mul_(shrink))
            else:
                others.mul_(shrink).add_(weights.to(self._dtype) @ block)
            start += len(block)
        own = functional.embedding(targets, head.linear.weight) - self._centre
        logit = self._logits((states * own).sum(dim=1, keepdim=True), targets[:, None])
        if (slopes := self._slopes(logit)) is not None:
            own = own * slopes
        odds = total.log() + most - logit  # against the target
        gradient = (others / total - own) * (odds.sigmoid() * head.scale)
        return functional.softplus(odds[:, 0]), gradient

    def _logits(self, outputs: Tensor, tokens: slice | Tensor) -> Tensor:
        bias = self._head.linear.bias
        return self._head.transformed(outputs if bias is None else outputs.add_(bias[tokens]))

    def _slopes(self, logits: Tensor) -> Tensor | None:
        return None if self._head.cap is None else 1 - (logits / self._head.cap).square_()

    def _blocks(self, like: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Each block of rows of W, transposed and as it is."""
        if self._is_rounded:
            return self._rounded
        blocks = widened_blocks(stored_of(self._head.linear.weight), like, _VOCABULARY[like.device.type])
        return ((block.T, block) for block in blocks)

    @property
    def _is_rounded(self) -> bool:
        return self._dtype not in (torch.float32, stored_of(self._head.linear.weight).dtype)

    @cached_property
    def _centre(self) -> Tensor | float:
        """Softmax ignores a shift of all logits. GPT-2's lie near -100, where bf16 steps by 0.5."""
        if not self._is_rounded or self._head.cap is not None:
            return 0.0
        weight = self._head.linear.weight
        return stored_of(weight).read().mean(dim=0).to(weight.device).float()

    @cached_property
    def _rounded(self) -> list[tuple[Tensor, Tensor]]:
        device = self._head.linear.weight.device
        blocks = stored_of(self._head.linear.weight).blocks(_VOCABULARY[device.type])
        rounded = ((block.to(device).float() - self._centre).to(self._dtype) for block in blocks)
        # AMX is twice as fast on the layout of a copy.
        return [(block.T.contiguous() if device.type == "cpu" else block.T, block) for block in rounded]


class _FusedLoss(torch.autograd.Function):
    """Computes the gradient on the way forward, so that no logits need be kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, head: _FrozenHead, step: int) -> Tensor:
        count, spare = len(states), -len(states) % step
        states, targets = functional.pad(states, (0, 0, 0, spare)), functional.pad(targets, (0, spare))
        parts = map(head.loss_and_gradient, states.split(_POSITIONS), targets.split(_POSITIONS))
        losses, gradients = zip(*parts, strict=True)
        ctx.save_for_backward(torch.cat(gradients)[:count])
        return torch.cat(losses)[:count]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * upstream[:, None], None, None, None
