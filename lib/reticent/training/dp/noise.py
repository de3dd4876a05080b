"""The randomness that privacy rests on. Each draw has a fresh key from the operating system, and no seed."""

import math
import secrets
from concurrent.futures import Executor, Future

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reticent.models.randomness import keystream

_CHUNK = {"cpu": 2**15, "cuda": 2**19}
_DRAWS_PER_VALUE = 4


def poisson_sample(count: int, rate: float) -> NDArray[np.int64]:
    """Each index below `count`, by its own coin. The chance is `rate`, rounded down to a multiple of 2⁻⁵³."""
    return np.flatnonzero((_bits(count, torch.device("cpu")) < math.floor(rate * 2**53)).numpy())


@torch.no_grad()
def add_noise(values: Tensor, deviation: float, drawn: Future[Tensor] | None = None) -> None:
    """Adds Gaussian noise in place. `drawn` comes from `draw_ahead`, and is used up.

    One floating-point draw leaves gaps that give away the value under it. So each is the sum of four, as in
    Opacus's secure mode, and it is added in fp64 before the one rounding to the values' type.
    """
    parts = values.view(-1).split(_CHUNK[values.device.type])
    noise = drawn.result().split(len(parts[0])) if drawn else (_normal(len(one), one.device) for one in parts)
    for part, normal in zip(parts, noise, strict=True):
        part.copy_(normal.to(part.device).mul_(deviation).add_(part))


def draw_ahead(pool: Executor, count: int) -> Future[Tensor]:
    """Standard normal values, which the CPU draws while a GPU computes the step that they are for."""

    def draw() -> Tensor:
        noise = torch.empty(count, dtype=torch.float64)
        for part in noise.split(_CHUNK["cuda"]):
            part.copy_(_normal(len(part), noise.device))
        return noise

    return pool.submit(draw)


def _normal(count: int, device: torch.device) -> Tensor:
    """Box–Muller. A pair's cosine and sine go to different values, since their sum would be one draw."""
    pairs = -(-count // 2)
    first, second = (
        _bits(2 * _DRAWS_PER_VALUE * pairs, device)
        .double()
        .add_(1)
        .div_(2**53)
        .view(2, _DRAWS_PER_VALUE, pairs)
    )
    radius, angle = first.log_().mul_(-2 / _DRAWS_PER_VALUE).sqrt_(), second.mul_(2 * math.pi)
    return torch.cat([(radius * angle.cos()).sum(dim=0), (radius * angle.sin()).sum(dim=0)])[:count]


def _bits(count: int, device: torch.device) -> Tensor:
    """Uniform on [0, 2⁵³)."""
    return keystream(secrets.token_bytes(32), count, torch.int64).to(device).bitwise_and_(2**53 - 1)
