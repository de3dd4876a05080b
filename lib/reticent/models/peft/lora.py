"""LoRA: each linear projection W gains (alpha / rank) · B·A, and only A and B are trained.

The layer and its files are written here rather than by PEFT, so that the initial weights and the saved
bytes do not depend on a silo's library versions. Stock PEFT loads the result.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from reticent.errors import InputError
from reticent.models.files import BaseIdentity
from reticent.models.layout import LayerScope, Projection, is_transposed, widths
from reticent.models.peft.method import AdapterLayer, PeftMethod, linear, saved_tensor
from reticent.models.randomness import KeyedDropout, initial_values
from reticent.models.weights import products
from reticent.models.weights.frozen import FrozenWeight, add_projection, stored_of
from reticent.models.writing import write_tensors
from reticent.settings.training import Method

PEFT_CONFIG, PEFT_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_WHOLE = LayerScope()


class LoraLinear(AdapterLayer):
    """A frozen projection plus its trained low-rank update."""

    def __init__(self, base: Projection, method: Method, label: str) -> None:
        super().__init__(base)
        inputs, outputs = widths(base)
        self.lora_A = linear(initial_values(label, method.rank, inputs), base.weight.device)
        self.lora_B = linear(torch.zeros(outputs, method.rank), base.weight.device)
        self.lora_A.requires_grad_(method.aggregate != "frozen_a")
        self.dropout = KeyedDropout(method.dropout) if method.dropout else nn.Identity()
        self.scale = method.alpha / method.rank

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] → [..., outputs]."""
        if torch.is_autocast_enabled(kind := x.device.type):
            x = x.to(torch.get_autocast_dtype(kind))  # once, where autocast would do it for each product
        if not self.enabled:
            return self.base(x)  # type: ignore[no-any-return]
        if not torch.is_grad_enabled() and not torch.is_autocast_enabled(kind):
            return self._without_gradients(x)
        update: Tensor = self.lora_B(self.lora_A(self.dropout(x)) * self.scale)
        weight, is_plain = self.weight, type(self.base) in (nn.Linear, Conv1D)
        if not (is_plain and isinstance(weight, FrozenWeight) and update.requires_grad and x.numel()):
            return update.add_(self.base(x))
        y = add_projection(update, x, weight, is_transposed(self.base))
        return y if self.bias is None else y.add_(self.bias)

    def _without_gradients(self, x: Tensor) -> Tensor:
        """The same sums in fewer calls. For one token of a small model, calls cost as much as products."""
        base, rows = self.base, x.reshape(-1, x.shape[-1])
        update = (self.dropout.forward(rows) @ self.lora_A.weight.T).mul_(self.scale) @ self.lora_B.weight.T
        if type(base) is nn.Linear and base.bias is None and isinstance(weight := base.weight, FrozenWeight):
            update += products.linear(rows, weight.stored_for(x.dtype))
        else:
            update += base(x).reshape(update.shape)
        return update.view(*x.shape[:-1], update.shape[1])

    @torch.no_grad()
    def merged(self) -> Tensor:
        """The projection's own weight with the product added, as a new fp32 tensor."""
        weight = stored_of(self.weight).read().to(self.weight.device).to(torch.float32, copy=True)
        _as_linear(self, weight).addmm_(self.lora_B.weight, self.lora_A.weight, alpha=self.scale)
        return weight


class Lora(PeftMethod):
    """LoRA on each projection. Silos average A and B, or, with A frozen, B alone, which averages B·A."""

    def __init__(
        self, network: PreTrainedModel, method: Method, seed: int, scope: LayerScope = _WHOLE
    ) -> None:
        super().__init__(network, scope)
        self._method, self._scope, self._seed = method, scope, seed
        self._rank, self._alpha = method.rank, method.alpha  # of the saved factors
        projections = _targeted(scope.projections(network), method.target_modules)
        # PEFT matches targets by their ending. Short names are the custom, unless they would match more.
        endings = {name.rpartition(".")[2] for name in projections}
        matched = {name for name, _ in network.named_modules() if name.rpartition(".")[2] in endings}
        self._targets = sorted(endings if matched == projections.keys() else projections)
        self._layers = {
            name: LoraLinear(layer, method, f"lora/{seed}/{name}") for name, layer in projections.items()
        }
        self._add(self._layers)
        self._saved: dict[str, Tensor] = {
            f"{_PREFIX}{name}.{factor}.weight": layer.get_parameter(f"{factor}.weight")
            for name, layer in self._layers.items()
            for factor in ("lora_A", "lora_B")
        }
        self._saved |= {_PREFIX + name: parameter for name, parameter in self._head.items()}
        self.parameters = {name: values for name, values in self._saved.items() if values.requires_grad}

    def tensors(self) -> dict[str, Tensor]:
        return {name: values.detach() for name, values in self._saved.items()}

    def write(self, folder: Path, base: BaseIdentity, task_type: str, adapter_format: int) -> None:
        """PEFT's two files."""
        whole = adapter_format > 1 and self._alpha == int(self._alpha)  # Ollama refuses `8.0`
        config: dict[str, object] = {
            "base_model_name_or_path": base.name,
            "bias": "none",
            "fan_in_fan_out": any(is_transposed(layer.base) for layer in self._layers.values()),
            "inference_mode": True,
            "lora_alpha": int(self._alpha) if whole else float(self._alpha),
            "lora_dropout": float(self._method.dropout),
            "peft_type": "LORA",
            "r": self._rank,
            "revision": base.revision or None,
            "target_modules": self._targets,
            "task_type": task_type,
        }
        if self._scope.head:
            config["modules_to_save"] = sorted(self._scope.head)
        write_tensors(folder / PEFT_WEIGHTS, self.tensors())
        (folder / PEFT_CONFIG).write_bytes(json.dumps(config, indent=2).encode() + b"\n")


class MergedLora(Lora):
    """Each round trains new factors and folds them in. Silos average whole weights, and so exactly.

    The sum of those products has no low rank. It is saved as the factors of a full-rank adapter, one of
    which is the identity, so that PEFT loads it like any other.
    """

    def __init__(self, network: PreTrainedModel, method: Method, seed: int, scope: LayerScope) -> None:
        super().__init__(network, method, seed, scope)
        self._weights = self._adopt([(name, one.weight) for name, one in self._layers.items()], trained=False)
        self._rank = self._alpha = max(min(widths(layer.base)) for layer in self._layers.values())

    @property
    def shared(self) -> list[Tensor]:
        return [*self._weights.values(), *self._head.values()]

    @contextmanager
    def round(self, number: int) -> Iterator[None]:
        self.free_base()
        for name, layer in self._layers.items():
            start = initial_values(f"lora/{self._seed}/{number}/{name}", *layer.lora_A.weight.shape)
            layer.lora_A.weight.detach().copy_(start)
        yield  # a round that fails has put B back to zero
        for layer in self._layers.values():
            layer.weight.detach().copy_(layer.merged())
            layer.lora_B.weight.detach().zero_()

    def tensors(self) -> dict[str, Tensor]:
        tensors = super().tensors()
        for name, layer in self._layers.items():
            change = _as_linear(layer, self._weights[name].cpu() - self._originals[self._weights[name]])
            outputs, inputs = change.shape
            b, a = (change, torch.eye(inputs)) if inputs <= outputs else (torch.eye(outputs), change)
            tensors[f"{_PREFIX}{name}.lora_A.weight"] = functional.pad(a, (0, 0, 0, self._rank - len(a)))
            tensors[f"{_PREFIX}{name}.lora_B.weight"] = functional.pad(b, (0, self._rank - len(a)))
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, layer in self._layers.items():
            inputs, outputs = widths(layer.base)
            a = saved_tensor(tensors, f"{_PREFIX}{name}.lora_A.weight", (self._rank, inputs))
            b = saved_tensor(tensors, f"{_PREFIX}{name}.lora_B.weight", (outputs, self._rank))
            weight = self._weights[name].copy_(self._originals[self._weights[name]])
            _as_linear(layer, weight).add_((b @ a).to(weight))
        for name, parameter in self._head.items():
            parameter.copy_(saved_tensor(tensors, _PREFIX + name, parameter.shape))


def _targeted(projections: dict[str, Projection], targets: tuple[str, ...]) -> dict[str, Projection]:
    """As in PEFT, a target is the end of a layer's name."""
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name in projections):
            known = ", ".join(sorted({name.rpartition(".")[2] for name in projections}))
            raise InputError(f"`method.target_modules` names {target}, and LoRA can adapt only: {known}")
    endings = tuple(f".{target}" for target in targets) or ""
    return {name: layer for name, layer in projections.items() if f".{name}".endswith(endings)}


def _as_linear(layer: LoraLinear, weight: Tensor) -> Tensor:
    """A view [outputs, inputs] of what is shaped like the layer's weight."""
    return weight.T if is_transposed(layer.base) else weight
