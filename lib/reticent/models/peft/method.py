"""What the four methods share: which values are trained, which are averaged, and the way back to the base."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from reticent.errors import InputError
from reticent.models.layout import LayerScope, Projection, within
from reticent.models.weights.frozen import FrozenWeight, unfreeze


class AdapterLayer(nn.Module):
    """Stands in for a projection of the network, and adds to it while it is enabled."""

    def __init__(self, base: Projection) -> None:
        super().__init__()
        self.base = base
        self.enabled = True

    # Some architectures look at a projection's parameters, for their type or their device.
    @property
    def weight(self) -> Tensor:
        return self.base.weight

    @property
    def bias(self) -> Tensor | None:
        return self.base.bias


class PeftMethod:
    """A fine-tuning method. It changes `network` in place, and the job alone fixes its order of values."""

    def __init__(self, network: PreTrainedModel, scope: LayerScope) -> None:
        self.network = network
        self.parameters: dict[str, Tensor] = {}  # those that are trained
        self._added: list[AdapterLayer] = []
        self._originals: dict[Tensor, Tensor] = {}  # in main memory, in their file's type
        self._widened: dict[Tensor, Tensor] = {}  # the originals, ready for use
        self._head = self._adopt(item for item in network.named_parameters() if within(item[0], scope.head))

    @property
    def shared(self) -> list[Tensor]:
        """The values that silos average."""
        return list(self.parameters.values())

    @contextmanager
    def round(self, number: int) -> Iterator[None]:
        """Around the training of a round."""
        self.free_base()
        yield

    def free_base(self) -> None:
        """An audit keeps the base's values on the device, and training needs the room."""
        self._widened.clear()

    @contextmanager
    def applied(self, enabled: bool = True) -> Iterator[None]:
        """Runs the model as it is tuned, or as its base."""
        tuned = {} if enabled else {parameter: parameter.data for parameter in self._originals}
        disabled = [] if enabled else self._added
        try:
            for parameter in tuned:
                if parameter not in self._widened:
                    self._widened[parameter] = self._originals[parameter].to(parameter.device).float()
                parameter.data = self._widened[parameter]
            for layer in disabled:
                layer.enabled = False
            yield
        finally:
            for parameter, values in tuned.items():
                parameter.data = values
            for layer in disabled:
                layer.enabled = True

    def tensors(self) -> dict[str, Tensor]:
        """All that `restore` needs."""
        return {name: parameter.detach() for name, parameter in self.parameters.items()}

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, values in self.tensors().items():
            values.copy_(saved_tensor(tensors, name, values.shape))

    def _adopt(self, named: Iterable[tuple[str, Tensor]], *, trained: bool = True) -> dict[str, Tensor]:
        """Takes over parameters of the network itself, and keeps their values for `applied`."""
        adopted = {}
        for name, weight in sorted(named, key=lambda item: item[0]):
            original = weight.stored if isinstance(weight, FrozenWeight) else None
            adopted[name] = parameter = unfreeze(weight)
            if parameter not in self._originals and not isinstance(parameter, FrozenWeight):
                values = original.read() if original else parameter.data.clone()
                self._originals[parameter] = values.detach().cpu()
            parameter.requires_grad_(trained)
        return adopted

    def _add(self, layers: Mapping[str, AdapterLayer]) -> None:
        for name, layer in layers.items():
            self.network.set_submodule(name, layer)
            self._added.append(layer)


class FullFineTuning(PeftMethod):
    """Every parameter outside the frozen layers."""

    def __init__(self, network: PreTrainedModel, scope: LayerScope) -> None:
        super().__init__(network, scope)
        # A tied parameter is frozen if any of its names is.
        every = network.named_parameters(remove_duplicate=False)
        frozen = {parameter for name, parameter in every if within(name, scope.frozen)}
        self.parameters = self._adopt([item for item in network.named_parameters() if item[1] not in frozen])


def saved_tensor(tensors: Mapping[str, Tensor], name: str, shape: tuple[int, ...]) -> Tensor:
    if name not in tensors or tensors[name].shape != shape or not tensors[name].isfinite().all():
        raise InputError(f"its {name} is missing or damaged; get the model again")
    return tensors[name]


def linear(weight: Tensor, device: torch.device, *, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight.to(device))
    if bias:
        layer.bias = nn.Parameter(torch.zeros(len(weight), device=device))
    return layer
