"""Bottleneck adapters and Compacter: y + up(gelu(down(y))) after attention and after the feed-forward block.

The layers' norms are trained with them. `up` starts at zero, so training starts from the base model.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from reticent.errors import InputError
from reticent.models.layout import LayerScope, Projection, blocks, widths, within
from reticent.models.peft.kronecker import Bias, KroneckerRule
from reticent.models.peft.method import AdapterLayer, PeftMethod, linear
from reticent.models.randomness import initial_values
from reticent.settings.training import Method

_BOTTLENECKS = {"adapter": 48, "compacter": 96}
# What architectures call the projections that write to the residual stream.
_OUTPUT_PROJECTIONS = {
    "Wo",
    "c_proj",
    "dense",
    "dense_4h_to_h",
    "down_proj",
    "fc2",
    "fc_out",
    "lin2",
    "o_proj",
    "out_lin",
    "out_proj",
}


class Bottleneck(AdapterLayer):
    """A projection followed by one residual adapter."""

    def __init__(self, base: Projection, down: nn.Module, up: nn.Module) -> None:
        super().__init__(base)
        self.down, self.up = down, up

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.base(x)
        return y + self.up(functional.gelu(self.down(y))) if self.enabled else y


class KroneckerLinear(nn.Module):
    """x·W + b with W = Σᵢ Aᵢ ⊗ (sᵢ·tᵢᵀ), computed factor by factor, so that W is never built."""

    def __init__(self, rule: KroneckerRule, s: Tensor, t: Tensor) -> None:
        """s is [n, inputs / n], and t is [outputs / n, n]."""
        super().__init__()
        device = rule.weight.device
        self.s, self.rule, self.t = linear(s, device), rule, linear(t, device)
        self.shift = Bias(t.numel(), device)

    def forward(self, x: Tensor) -> Tensor:
        parts = x.unflatten(-1, (len(self.rule.weight), -1))
        y: Tensor = self.shift(self.t(self.rule(self.s(parts))).flatten(-2))
        return y


class Adapters(PeftMethod):
    """The methods `adapter` and `compacter`, which differ in the layers of their bottlenecks."""

    def __init__(self, network: PreTrainedModel, method: Method, seed: int, scope: LayerScope) -> None:
        super().__init__(network, scope)
        width, stack = network.config.get_text_config().hidden_size, tuple(blocks(network))
        outputs = {
            name: layer
            for name, layer in scope.projections(network).items()
            if within(name, stack)
            and name.rpartition(".")[2] in _OUTPUT_PROJECTIONS
            and "intermediate" not in name
            and widths(layer)[1] == width
        }
        if not outputs:
            raise InputError(f"adapters have no known place in {network.config.model_type}; use LoRA")
        norms = self._adopt(
            (f"{name}.{own}", parameter)
            for name, module in scope.modules(network).items()
            if within(name, stack) and type(module).__name__.endswith("Norm")
            for own, parameter in module.named_parameters(recurse=False)
        )
        bottleneck, device = method.bottleneck or _BOTTLENECKS[method.kind], network.device
        labels = {name: f"{method.kind}/{seed}/{name}" for name in outputs}
        pair = partial(_linear_pair, device, width, bottleneck)
        if method.kind == "compacter":
            if width % (n := method.terms) or bottleneck % n:
                raise InputError(
                    f"method.terms must divide the model's width, {width}, and the bottleneck, {bottleneck}"
                )
            rule = initial_values(f"{next(iter(labels.values()))}/rule", n * n, n).view(n, n, n)
            pair = partial(_kronecker_pair, KroneckerRule(rule.to(device)), width, bottleneck)
        layers = {name: Bottleneck(layer, *pair(labels[name])) for name, layer in outputs.items()}
        self._add(layers)
        names: dict[Tensor, str] = {}  # the shared rule goes by its first
        for name, layer in layers.items():
            for own, parameter in layer.named_parameters(name):
                if parameter.requires_grad:
                    names.setdefault(parameter, own)
        self.parameters = {name: parameter for parameter, name in names.items()} | norms | self._head


def _linear_pair(device: torch.device, width: int, inner: int, label: str) -> tuple[nn.Module, nn.Module]:
    down, up = initial_values(label, inner, width), torch.zeros(width, inner)
    return linear(down, device, bias=True), linear(up, device, bias=True)


def _kronecker_pair(rule: KroneckerRule, width: int, inner: int, label: str) -> tuple[nn.Module, nn.Module]:
    def factor(name: str, rows: int, columns: int) -> Tensor:
        return initial_values(f"{label}/{name}", rows, columns) * 3**0.5  # keeps the input's variance

    n = len(rule.weight)
    down = KroneckerLinear(rule, factor("s", n, width // n), factor("t", inner // n, n))
    return down, KroneckerLinear(rule, factor("up", n, inner // n), torch.zeros(width // n, n))
