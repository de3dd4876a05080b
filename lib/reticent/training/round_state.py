"""All that a round carries from one step to the next."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class RoundState:
    """The weights, their optimizer, the counts so far and, for early stopping, the best weights."""

    def __init__(
        self, parameters: Sequence[Tensor], optimizer: torch.optim.Optimizer, *, keeps_best: bool
    ) -> None:
        self._parameters, self._optimizer = parameters, optimizer
        self.done = self.tokens = self.bad_epochs = 0
        self._best_loss, self.best = math.inf, copies(parameters) if keeps_best else []

    def step(self, rate: float, tokens: int) -> None:
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self.done, self.tokens = self.done + 1, self.tokens + tokens

    def note_loss(self, held_out: float) -> None:
        """Of the present weights: before the first epoch, and after each."""
        self.bad_epochs += 1
        if held_out < self._best_loss:
            self._best_loss, self.bad_epochs, self.best = held_out, 0, copies(self._parameters)

    def tensors(self) -> dict[str, Tensor]:
        counts = [self.done, self.tokens, self.bad_epochs, self._best_loss]
        tensors = {"counts": torch.tensor(counts, dtype=torch.float64)}
        tensors |= {f"weights/{number}": values for number, values in enumerate(self._parameters)}
        tensors |= {f"best/{number}": values for number, values in enumerate(self.best)}
        for number, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{name}": values for name, values in state.items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        *counts, self._best_loss = tensors["counts"].tolist()
        self.done, self.tokens, self.bad_epochs = map(int, counts)
        restore(self._parameters, [tensors[f"weights/{number}"] for number in range(len(self._parameters))])
        self.best = [tensors[f"best/{number}"] for number in range(len(self.best))]
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, values in tensors.items():
            if key.startswith("optimizer/"):
                _, number, name = key.split("/")
                states[int(number)][name] = values.clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})


def copies(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.detach().to("cpu", copy=True) for parameter in parameters]


@torch.no_grad()
def restore(parameters: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for parameter, own in zip(parameters, values, strict=True):
        parameter.copy_(own)
