"""Each token's cross-entropy, without ever holding a whole batch's logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reticent.models.causal import CausalModel
from reticent.models.packing import packed_states
from reticent.models.padding import pad
from reticent.training.objective import PackedBatch
from reticent.training.precision import autocast
from reticent.training.sequences import COUNTED, TokenRow

_ROWS = 384  # positions whose logits are held at once
# A CPU compiles and keeps a bf16 kernel for each shape that it meets, so shapes are rounded up to a few.
_WIDTH_STEP, _ROW_STEP = 8, 32


def fusable_head(model: CausalModel) -> nn.Linear | None:
    """The head, unless it is trained or the model alters its logits."""
    return None if model.head is None or any(p.requires_grad for p in model.head.parameters()) else model.head


class TokenLoss:
    """A language model's loss for each token. A batch's mean would couple the records in it."""

    def __init__(self, model: CausalModel, dtype: torch.dtype) -> None:
        self._model, self._dtype = model, dtype
        self._head = None if (head := fusable_head(model)) is None else _FrozenHead(head, dtype)

    def __call__(self, rows: Sequence[TokenRow]) -> Tensor:
        """[rows, width], in nats, and 0 for each token that does not count."""
        width, device = max(len(row.tokens) for row in rows), self._model.device
        if self._dtype != torch.float32:
            width = min(width + -width % _WIDTH_STEP, self._model.positions or width + _WIDTH_STEP)
        tokens, _ = pad([[row.begin, *row.tokens] for row in rows], device, 1 + width)
        counted = pad([row.loss_mask for row in rows], device, width)[0] == COUNTED
        targets = tokens[:, 1:][counted]
        with autocast(self._dtype, device):
            states = self._model.states(tokens[:, :-1])[counted]
            if self._head is None:
                logits = self._model.logits(states)
        if self._head is None:
            losses = functional.cross_entropy(logits.float(), targets, reduction="none")
        else:
            losses = _FusedLoss.apply(states, targets, self._head)
        return losses.new_zeros(counted.shape).masked_scatter(counted, losses)

    def of_rows(self, rows: Sequence[TokenRow]) -> Tensor:
        return self(rows).sum(dim=1)

    @contextmanager
    def packed(self, rows: Sequence[TokenRow]) -> Iterator[PackedBatch]:
        """As `of_rows`, in fp32 and with no padding, for a model that `can_pack` and whose head is frozen."""
        assert self._head is not None
        lengths = [len(row.tokens) for row in rows]
        counted = torch.tensor([mark == COUNTED for row in rows for mark in row.loss_mask])
        targets = torch.tensor([token for row in rows for token in row.tokens])[counted]
        owners = torch.arange(len(rows)).repeat_interleave(torch.tensor(lengths))[counted]
        with packed_states(self._model, [[row.begin, *row.tokens[:-1]] for row in rows]) as states:
            losses = _FusedLoss.apply(states[counted], targets, self._head)
            yield PackedBatch(losses.new_zeros(len(rows)).index_add(0, owners, losses), lengths)


class _FrozenHead:
    """With logits z = W·h + b and W frozen, the loss has the gradient Wᵀ·(softmax(z) − onehot) in h."""

    def __init__(self, head: nn.Linear, dtype: torch.dtype) -> None:
        self._weight: Tensor = head.weight
        self._transposed = self._weight.T
        self.row_step = 1 if dtype == torch.float32 else _ROW_STEP
        if dtype != head.weight.dtype:
            # Softmax ignores a shift of all logits. GPT-2's lie near -100, where bf16 steps by 0.5.
            centre = head.weight.mean(dim=0)
            self._weight = torch.cat([(rows - centre).to(dtype) for rows in head.weight.split(1024)])
            self._transposed = self._weight.T.contiguous()  # AMX is twice as fast on this layout
        self._bias = None if head.bias is None else head.bias.to(dtype)
        # Reused, since mapping this much fresh memory costs as much as the softmax over it.
        self._scratch = self._weight.new_empty(_ROWS, head.out_features)

    def loss_and_gradient(self, states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """states [rows, width], targets [rows] → [rows], [rows, width]."""
        logits = torch.mm(states.to(self._weight.dtype), self._transposed, out=self._scratch[: len(states)])
        if self._bias is not None:
            logits += self._bias
        probabilities = torch.softmax(logits, dim=1, out=logits)
        hit = probabilities.gather(1, targets[:, None])
        # A probability can underflow. The loss then reads 87 nats at most, and the gradient stays right.
        losses = -hit[:, 0].float().clamp(min=torch.finfo(torch.float32).tiny).log()
        return losses, probabilities.scatter_(1, targets[:, None], hit - 1) @ self._weight


class _FusedLoss(torch.autograd.Function):
    """Computes the gradient on the way forward, a few rows at a time, so that no logits need be kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, head: _FrozenHead) -> Tensor:
        count, spare = len(states), -len(states) % head.row_step
        states, targets = functional.pad(states, (0, 0, 0, spare)), functional.pad(targets, (0, spare))
        parts = map(head.loss_and_gradient, states.split(_ROWS), targets.split(_ROWS))
        losses, gradients = zip(*parts, strict=True)
        ctx.save_for_backward(torch.cat(gradients)[:count])
        return torch.cat(losses)[:count]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * upstream[:, None], None, None
