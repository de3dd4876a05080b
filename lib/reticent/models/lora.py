"""LoRA: each linear projection W gains (alpha / rank) · B·A, and only A and B are trained.

The layer and its files are written here rather than by PEFT, so that the initial weights and the saved
bytes do not depend on a silo's library versions. Stock PEFT loads the result.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from reticent.models.files import BaseIdentity
from reticent.settings.training import Method


class LoraLinear(nn.Module):
    def __init__(self, base: nn.Linear | Conv1D, method: Method, label: str) -> None:
        super().__init__()
        inputs, outputs = base.weight.shape if isinstance(base, Conv1D) else base.weight.T.shape
        self.base = base
        self.lora_A = _linear(_uniform(label, method.rank, inputs).to(base.weight.device))
        self.lora_B = _linear(torch.zeros(outputs, method.rank, device=base.weight.device))
        self.scale = method.alpha / method.rank
        self.dropout = method.dropout
        self.enabled = True
        self.dropout_source: torch.Generator | None = None  # set only while training

    # Some architectures look at a projection's parameters, for their type or their device.
    @property
    def weight(self) -> Tensor:
        return self.base.weight

    @property
    def bias(self) -> Tensor | None:
        return self.base.bias

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] → [..., outputs]."""
        x = x.to(self.base.weight.dtype)  # once, where autocast would do it for each product
        y: Tensor = self.base(x)
        if not self.enabled:
            return y
        if self.dropout and self.dropout_source is not None:
            kept = torch.rand(x.shape, generator=self.dropout_source, device=x.device) >= self.dropout
            x = x * kept / (1 - self.dropout)
        return y + self.lora_B(self.lora_A(x) * self.scale)  # type: ignore[no-any-return]


class Lora:
    """Adapts every linear projection of `network` but its head, in place."""

    def __init__(self, network: PreTrainedModel, method: Method, seed: int) -> None:
        head = network.get_output_embeddings()
        modules = dict(sorted(network.named_modules()))
        self._method = method
        self._layers = {
            name: LoraLinear(module, method, f"lora/{seed}/{name}")
            for name, module in modules.items()
            if isinstance(module, nn.Linear | Conv1D) and module is not head
        }
        for name, layer in self._layers.items():
            network.set_submodule(name, layer)
        # PEFT matches targets by their ending. Short names are the custom, unless they would match more.
        endings = {name.rpartition(".")[2] for name in self._layers}
        matched = {name for name in modules if name.rpartition(".")[2] in endings}
        self._targets = sorted(endings if matched == self._layers.keys() else self._layers)
        self.parameters: dict[str, Tensor] = {
            f"base_model.model.{name}.{factor}.weight": layer.get_parameter(f"{factor}.weight")
            for name, layer in self._layers.items()
            for factor in ("lora_A", "lora_B")
        }

    @contextmanager
    def applied(self, enabled: bool = True, dropout_source: torch.Generator | None = None) -> Iterator[None]:
        """Runs the model without the adapter, or with the adapter's dropout."""
        try:
            for layer in self._layers.values():
                layer.enabled, layer.dropout_source = enabled, dropout_source
            yield
        finally:
            for layer in self._layers.values():
                layer.enabled, layer.dropout_source = True, None

    def frozen_weights(self) -> list[Tensor]:
        return [layer.base.weight for layer in self._layers.values()]

    def save(self, folder: Path, base: BaseIdentity) -> None:
        config = {
            "base_model_name_or_path": base.name,
            "bias": "none",
            "fan_in_fan_out": any(isinstance(layer.base, Conv1D) for layer in self._layers.values()),
            "inference_mode": True,
            "lora_alpha": float(self._method.alpha),
            "lora_dropout": float(self._method.dropout),
            "peft_type": "LORA",
            "r": self._method.rank,
            "revision": base.revision or None,
            "target_modules": self._targets,
            "task_type": "CAUSAL_LM",
        }
        tensors = {name: parameter.detach().cpu() for name, parameter in self.parameters.items()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "adapter_model.safetensors").write_bytes(save(tensors, metadata={"format": "pt"}))
        (folder / "adapter_config.json").write_bytes(json.dumps(config, indent=2).encode() + b"\n")


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


def _uniform(label: str, rows: int, columns: int) -> Tensor:
    """Uniform on ±1/√columns, as in PEFT, but from SHAKE-256: no library promises a stable stream."""
    words = np.frombuffer(hashlib.shake_256(label.encode()).digest(4 * rows * columns), dtype="<i4")
    values = words / 2.0**31 / math.sqrt(columns)
    return torch.from_numpy(values.astype(np.float32).reshape(rows, columns))
