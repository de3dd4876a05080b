"""The sum of units' clipped gradients, in memory that does not grow with the batch or with a unit.

A unit's gradient g is that of its mean loss, over all of its examples' terms. What is summed is
g / max(‖g‖, clip), whose norm is at most 1, so no choice of `clip` can make it underflow.

A gradient that is not finite counts as zero. An error would reveal the one unit that caused it.
"""

import math
import secrets
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import torch
from opacus.grad_sample.linear import compute_linear_norm_sample
from torch import Tensor

from reticent.training.dp.grad_sample import PerSampleGradients, trained_layers
from reticent.training.objective import LONG_UNIT, FlatBuffer, Objective
from reticent.training.sequences import IntArray

_MARGIN = 1e-6  # added to a norm, as in Opacus, for squares too small for fp32
_MICRO_BATCH_VALUES = {"cpu": 2**26, "cuda": 2**29}  # of rows' gradients, held at once


class Clipper:
    """Clips each unit's gradient and sums them into `total`. `scratch` must hold the parameters' `.grad`."""

    def __init__(self, objective: Objective, scratch: FlatBuffer, clip: float, pass_tokens: int) -> None:
        self._objective, self._scratch, self._clip, self._pass_tokens = objective, scratch, clip, pass_tokens
        self.total = FlatBuffer(objective.parameters)
        self._pads = objective.lengths is not None and not objective.packed
        # A padded unit may have to run again alone. Other units must not cause it to draw dropout twice.
        shares = objective.per_sample and not (self._pads and objective.keyed)
        self._layers = trained_layers(objective.module) if shares else None
        self._rows = _MICRO_BATCH_VALUES[scratch.values.device.type] // len(scratch.values)

    def sum(self, units: Sequence[IntArray]) -> Tensor:
        """Each unit is the indices of its examples."""
        self.total.values.zero_()
        for unit in filter(self._is_long, units):
            self._accumulate_unit(unit)
        for group in self._groups([unit for unit in units if not self._is_long(unit)]):
            if len(group) == 1:
                self._accumulate_unit(group[0])
            else:
                self._accumulate_units(group)
        return self.total.values

    def _is_long(self, unit: IntArray) -> bool:
        """By the unit alone: its precision must not depend on which others were drawn."""
        objective = self._objective
        return objective.long_losses is not None and objective.length_of[unit].sum() >= LONG_UNIT

    def _groups(self, units: Sequence[IntArray]) -> Iterator[list[IntArray]]:
        """Whole units that fit in one micro-batch with little padding. A larger unit goes alone."""
        lengths = [self._objective.length_of[unit].tolist() for unit in units]
        group: list[IntArray] = []
        width = rows = tokens = 0
        slack = self._objective.slack
        for index in sorted(range(len(units)), key=lambda i: -max(lengths[i])):
            rows, tokens = rows + len(lengths[index]), tokens + sum(lengths[index])
            size = tokens if self._objective.packed else rows * width
            fits = rows <= self._rows and size <= min(self._pass_tokens, tokens + slack)
            if not (group and self._layers and fits):
                if group:
                    yield group
                group, width = [], max(lengths[index])
                rows, tokens = len(lengths[index]), sum(lengths[index])
            group.append(units[index])
        if group:
            yield group

    def _accumulate_unit(self, unit: IntArray) -> None:
        """Plain backward passes, which are right for any module."""
        self._scratch.values.zero_()
        losses = self._objective.long_losses if self._is_long(unit) else self._objective.losses
        assert losses is not None
        for rows in self._objective.micro_batches(unit, self._pass_tokens):
            self._new_key()
            (losses(rows).sum() / self._terms(unit)).backward()
        if math.isfinite(norm := self._scratch.norm()):
            self.total.values.add_(self._scratch.values, alpha=1 / max(norm + _MARGIN, self._clip))

    def _accumulate_units(self, units: list[IntArray]) -> None:
        assert self._layers is not None
        device, sizes = self.total.values.device, [len(unit) for unit in units]
        scales = torch.tensor(np.repeat([1 / self._terms(unit) for unit in units], sizes)).float().to(device)
        self._new_key()
        gradients = PerSampleGradients(self._objective, self._layers, np.concatenate(units).tolist(), scales)
        if max(sizes) > 1:
            gradients.materialize()
            owner = torch.from_numpy(np.repeat(np.arange(len(units)), sizes)).to(device)
            for p, rows in gradients.grad_sample.items():
                gradients.grad_sample[p] = rows.new_zeros(len(units), *p.shape).index_add_(0, owner, rows)

        grad_sample = {p: rows.reshape(len(units), -1) for p, rows in gradients.grad_sample.items()}
        squares = torch.zeros(len(units), dtype=torch.float64, device=device)
        for rows in grad_sample.values():
            blocks = rows.reshape(len(units), -1, math.gcd(rows.shape[1], FlatBuffer.BLOCK))
            squares += torch.linalg.vector_norm(blocks, dim=2).double().square().sum(dim=1)
        for layer, (x, g) in gradients.outer_factors.items():
            for norms in compute_linear_norm_sample(layer, [x.double()], g.double()).values():
                squares += norms.square()
        finite = squares.float().isfinite()
        factors = 1 / (squares.sqrt() + _MARGIN).clamp(min=self._clip)
        kept = slice(None) if finite.all() else finite
        factors = factors[kept].float()

        for p, rows in grad_sample.items():
            self.total.of[p].view(-1).addmv_(rows[kept].T, factors)
        for layer, (x, g) in gradients.outer_factors.items():
            scaled = g[kept] * factors[:, None]
            if layer.weight in self.total.of:
                self.total.of[layer.get_parameter("weight")].addmm_(scaled.T, x[kept])
            if layer.bias in self.total.of:
                self.total.of[layer.get_parameter("bias")].add_(scaled.sum(dim=0))
        # The overflow may lie in the padding, whose length depends on other units. So try each alone.
        for unit in compress(units, (~finite).tolist()) if self._pads else ():
            self._accumulate_unit(unit)

    def _terms(self, unit: IntArray) -> int:
        return max(1, int(self._objective.terms_of[unit].sum()))

    def _new_key(self) -> None:
        # Under a seed that others know, one unit's presence would shift what every later unit draws.
        self._objective.set_key(secrets.token_bytes(32))
