"""PATE-GAN (Jordon, Yoon and van der Schaar, 2019), as a baseline only.

Teachers on disjoint rows vote on whether generated rows are real. A student learns from the noisy votes, and
the generator from the student. One row changes one teacher's vote, so each count has sensitivity 1. The noise
is Gaussian and is priced without looking at the data, where the original's is Laplace and its ε depends on
the votes. It comes from torch's generator, which is enough for a baseline on public tables and no more.
"""

import math
from typing import Any

import torch
from opacus.accountants.utils import get_noise_multiplier
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, gumbel_softmax, softplus

from studies.harness import Json
from studies.llamdex.cases import Case, Row

_LATENT, _HIDDEN, _TEACHER_HIDDEN = 16, 64, 16
_ROWS_A_TEACHER, _MOST_TEACHERS = 16, 1000
_VOTES_A_ROUND = 64
_TEACHER_STEPS, _STUDENT_STEPS = 2, 3
_RATE = 3e-3


class Teachers(nn.Module):
    """Many small networks that share nothing, computed as one."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(count, width, _TEACHER_HIDDEN) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, _TEACHER_HIDDEN))
        self.second = nn.Parameter(torch.randn(count, _TEACHER_HIDDEN, 1) / _TEACHER_HIDDEN)

    def forward(self, rows: Tensor) -> Tensor:
        """[teachers, rows, width], or [rows, width] for all → [teachers, rows] logits of being real."""
        return ((rows @ self.first + self.bias).relu() @ self.second).squeeze(-1)


def vote_noise(epsilon: float, delta: float, votes: int) -> float:
    alphas = [1 + step / 4 for step in range(1, 800)]
    return float(
        get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=1,
            steps=votes,
            accountant="rdp",
            alphas=alphas,
        )
    )


def synthesize(case: Case, count: int, epsilon: float, delta: float, rounds: int) -> list[Row]:
    columns = case.features | {case.label: {"type": "category", "values": case.labels}}
    blocks = [_encoded(column, [row[name] for row in case.train]) for name, column in columns.items()]
    real, widths = torch.cat(blocks, dim=1), [block.shape[1] for block in blocks]
    number, width = min(len(real) // _ROWS_A_TEACHER, _MOST_TEACHERS), real.shape[1]
    shares = real[: len(real) // number * number].view(number, -1, width)  # the rows are shuffled already
    teachers, student, generator = Teachers(number, width), _network(width, 1), _network(_LATENT, width)
    teach, learn, improve = (
        torch.optim.Adam(part.parameters(), rate, (0.5, 0.99))
        for part, rate in ((teachers, 3 * _RATE), (student, _RATE), (generator, _RATE / 3))
    )
    noise = vote_noise(epsilon, delta, rounds * _VOTES_A_ROUND)

    def generated(rows: int) -> Tensor:
        parts = generator(torch.randn(rows, _LATENT)).split(widths, dim=1)
        drawn = [part.sigmoid() if part.shape[1] == 1 else gumbel_softmax(part, hard=True) for part in parts]
        return torch.cat(drawn, dim=1)

    for _ in range(rounds):
        for _ in range(_TEACHER_STEPS):
            losses = softplus(-teachers(shares)) + softplus(teachers(generated(shares.shape[1]).detach()))
            _step(teach, losses.mean(dim=1).sum())
        with torch.no_grad():
            rows = generated(_VOTES_A_ROUND)
            counts = (teachers(rows) > 0).sum(dim=0) + noise * torch.randn(len(rows))
        # Against the batch's median, not half of the teachers, who may agree that every row is false.
        votes = (counts > counts.median()).float()
        for _ in range(_STUDENT_STEPS):
            _step(learn, binary_cross_entropy_with_logits(student(rows).squeeze(1), votes))
        _step(improve, softplus(-student(generated(4 * _VOTES_A_ROUND))).mean())
    parts = generated(count).detach().split(widths, dim=1)
    values = [_decoded(column, part) for column, part in zip(columns.values(), parts, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, outputs))


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _encoded(column: Json, values: list[Any]) -> Tensor:
    """A number's place in the schema's range, or one-hot. That a column has missing values is public."""
    if column["type"] == "number":
        low, high = map(float, column["range"])
        return ((torch.tensor(values) - low) / (high - low)).clamp(0, 1)[:, None]
    listed = [*column["values"], *([None] if None in values else [])]
    return torch.eye(len(listed))[[listed.index(value) for value in values]]


def _decoded(column: Json, part: Tensor) -> list[Any]:
    if column["type"] == "number":
        low, high = map(float, column["range"])
        decimals = max(0, 2 - math.floor(math.log10(high - low)))
        return [round(low + share * (high - low), decimals) for share in part[:, 0].tolist()]
    return [[*column["values"], None][place] for place in part.argmax(dim=1).tolist()]
