"""Where the parts of a transformer lie, on any architecture."""

import math
from dataclasses import dataclass

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from reticent.errors import InputError

Projection = nn.Linear | Conv1D


@dataclass(frozen=True)
class LayerScope:
    """The parts of a network, by name, that a method does not adapt."""

    head: tuple[str, ...] = ()  # a classifier's, which is trained whole
    frozen: tuple[str, ...] = ()

    def modules(self, network: nn.Module) -> dict[str, nn.Module]:
        """All the others, in order of name."""
        named = sorted(network.named_modules())
        return {name: module for name, module in named if not within(name, self.head + self.frozen)}

    def projections(self, network: PreTrainedModel) -> dict[str, Projection]:
        """Every linear layer among them but a language model's head."""
        head = network.get_output_embeddings()
        named = self.modules(network).items()
        return {name: layer for name, layer in named if isinstance(layer, Projection) and layer is not head}


def within(name: str, parts: tuple[str, ...]) -> bool:
    return f"{name}.".startswith(tuple(f"{part}." for part in parts))


def text_body(network: PreTrainedModel) -> nn.Module:
    """The network without its head, and without the parts that read images or sound."""
    is_composite = network.config.get_text_config() is not network.config
    body: nn.Module = network.get_decoder() if is_composite else network.base_model
    return body


def other_modalities(network: PreTrainedModel) -> tuple[str, ...]:
    """The parts that no text passes through, such as Gemma 3's vision tower."""
    body, prefix = text_body(network), network.base_model_prefix
    if body is network.base_model or network is network.base_model or body is network:
        return ()
    parts = network.base_model.named_children()
    return tuple(f"{prefix}.{name}" for name, part in parts if body not in part.modules())


def blocks(network: PreTrainedModel) -> dict[str, nn.Module]:
    """The text model's stack of layers, from the lowest."""
    count = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    others = other_modalities(network)
    for name, module in network.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == count and not within(name, others):
            return {f"{name}.{number}": block for number, block in enumerate(module)}
    raise InputError(
        f"{network.config.model_type} has no plain stack of layers, which adapters, frozen layers and "
        "gradient checkpointing need; use LoRA without them"
    )


def unadaptable(network: PreTrainedModel) -> list[str]:
    """The text model's matrices outside its projections, such as a mixture's experts, by short names."""
    names = {
        f"{name.rpartition('.')[2]}.{own}"
        for name, module in text_body(network).named_modules()
        if not isinstance(module, Projection | nn.Embedding)
        for own, weight in module.named_parameters(recurse=False)
        if sum(side > 1 for side in weight.shape) >= 2
    }
    return sorted(names)


def lower_layers(network: PreTrainedModel, share: float) -> tuple[str, ...]:
    """The embeddings and the lowest `share` of the stack, rounded up, though never its top layer."""
    if not share:
        return ()
    stack = list(blocks(network))
    embeddings = [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Embedding) or name.endswith(".embeddings")
    ]
    return (*embeddings, *stack[: min(math.ceil(round(share * len(stack), 9)), len(stack) - 1)])


def widths(layer: Projection) -> tuple[int, int]:
    """Of its input and of its output."""
    return (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)


def is_transposed(layer: Projection) -> bool:
    """Whether the checkpoint holds its weight as [inputs, outputs], as GPT-2's does."""
    return isinstance(layer, Conv1D)
