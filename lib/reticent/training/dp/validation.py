"""Whether units may share a micro-batch: per-sample gradients must equal those of one row at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from reticent.models.randomness import initial_values
from reticent.training.dp.grad_sample import PerSampleGradients, trained_layers
from reticent.training.objective import Objective

_TOLERANCE = 1e-3


def supports_per_sample_gradients(
    module: nn.Module,
    losses: Callable[[Sequence[int]], Tensor],
    lengths: Sequence[int],
    *,
    packed: bool = False,
) -> bool:
    """`losses` are those of made-up examples of these lengths, so no record affects the answer."""
    numbers = np.arange(len(lengths))
    objective = Objective(module, losses, numbers, numbers, np.array(lengths), packed=packed)
    parameters, layers = objective.parameters, trained_layers(module)
    if layers is None:
        return False
    originals = [parameter.data for parameter in parameters]
    try:
        # Factors start at zero, where most gradients vanish, and would agree by accident.
        for number, p in enumerate(parameters):
            p.data = p.data + 0.02 * initial_values(f"validation/{number}", p.numel(), 1).view_as(p).to(
                p.device
            )
        with torch.enable_grad():
            return _agree(objective, layers)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception:  # an architecture that mixes its rows may raise anything
        return False
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.data = original


def _agree(objective: Objective, layers: list[nn.Module]) -> bool:
    rows, parameters = list(range(len(objective))), objective.parameters
    together = PerSampleGradients(objective, layers, rows, parameters[0].new_ones(len(rows)))
    together.materialize()
    for row in rows:
        alone = torch.autograd.grad(objective.losses([row]).sum(), parameters, materialize_grads=True)
        found = [
            together.grad_sample[p][row] if p in together.grad_sample else torch.zeros_like(p)
            for p in parameters
        ]
        errors = torch.stack([(one - other).norm() for one, other in zip(alone, found, strict=True)])
        if not errors.norm() < _TOLERANCE * torch.stack([one.norm() for one in alone]).norm():
            return False
    return True
