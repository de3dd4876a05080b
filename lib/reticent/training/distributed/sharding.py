"""FSDP2: each process holds a part of every layer, and gathers one layer at a time to use it.

Only `full` without DP shards its trained values. Every other method keeps them whole in each process, so
that a unit's gradient never leaves its process unclipped.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from reticent.errors import InputError
from reticent.models.layout import blocks
from reticent.models.peft.adapted_model import AdaptedModel
from reticent.models.weights.frozen import FrozenWeight, replace_weight
from reticent.training.distributed.process_group import ProcessGroup

_IDLE, _FORWARD, _BACKWARD = 0, 1, 2


class _Root(nn.Module):
    """FSDP gathers the embeddings and the head around this forward pass, which runs the whole loss."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, losses: Callable[[], Tensor]) -> Tensor:
        return losses()


class ShardedModel:
    """A model whose weights were still in their files. Its shared values are unset until `load`."""

    def __init__(self, adapted: AdaptedModel, *, shards_trained: bool) -> None:
        network, self._device = adapted.base.model.network, adapted.base.model.device
        self._mesh = init_device_mesh(self._device.type, (distributed.get_world_size(),))
        self._root, shared = _Root(network), adapted.peft.shared
        name_of: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}
        stack: list[nn.Module] = []
        with suppress(InputError):  # then it is gathered whole
            stack = list(blocks(network).values())
        users = Counter[Tensor](parameter for block in stack for parameter in block.parameters())
        done: set[Tensor] = set()
        for unit in (*stack, self._root):
            own = [p for p in name_of if p not in done] if unit is self._root else list(unit.parameters())
            own = [p for p in own if unit is self._root or users[p] == 1]
            self._shard(unit, own, set(shared), shards_trained)
            done.update(own)
        self._shared = [network.get_parameter(name_of[p]) for p in shared] if shards_trained else shared
        self._local = {p: nn.Parameter(p.to_local().detach()) for p in self._shared if isinstance(p, DTensor)}
        self.idle_losses: Callable[[], Tensor] | None = None  # of any made-up row

    @property
    def trained(self) -> list[nn.Parameter] | None:
        """This process's parts of the trained values, if those are sharded."""
        return list(self._local.values()) or None

    @property
    def sharded_bytes(self) -> int:
        """Of the base, that this process holds between passes."""
        parts = (p for p in self._root.parameters() if isinstance(p, DTensor))
        return sum(part.to_local().nbytes for part in parts)

    @torch.no_grad()
    def load(self, receive: Callable[[torch.Size], Tensor]) -> None:
        """`receive` gives each shared tensor in turn. Only what it gives rank 0 counts."""
        for parameter in self._shared:
            whole = receive(parameter.shape).to(self._device)
            if isinstance(parameter, DTensor):
                parameter.copy_(distribute_tensor(whole, self._mesh, parameter.placements))
            else:
                distributed.broadcast(whole, 0)
                parameter.copy_(whole)

    def weights(self) -> Iterator[Tensor]:
        """Each shared tensor, whole."""
        for parameter in self._shared:
            values = parameter.detach()
            yield values.full_tensor() if isinstance(values, DTensor) else values

    def run(self, losses: Callable[[], Tensor]) -> Tensor:
        """One pass. It is a collective, so other processes must be in `run` or in `finish_passes`."""
        self._announce(_BACKWARD if torch.is_grad_enabled() else _FORWARD)
        return self._run(losses)

    def finish_passes(self) -> None:
        """Runs a made-up row, whose loss counts for nothing, for as long as any process has rows left."""
        assert self.idle_losses is not None
        while (wanted := self._announce(_IDLE)) != _IDLE:
            with torch.set_grad_enabled(wanted == _BACKWARD):
                losses = self._run(self.idle_losses)
                if wanted == _BACKWARD:
                    losses.backward(torch.zeros_like(losses))

    def _announce(self, own: int) -> int:
        wanted = torch.tensor([own])
        distributed.all_reduce(wanted, distributed.ReduceOp.MAX)
        return int(wanted)

    def _run(self, losses: Callable[[], Tensor]) -> Tensor:
        for whole, local in self._local.items():
            if whole.grad is None and local.grad is not None:  # FSDP then adds to the loop's own buffer
                whole.grad = DTensor.from_local(
                    local.grad, self._mesh, whole.placements, shape=whole.shape, stride=whole.stride()
                )
        result: Tensor = self._root(losses)
        if not torch.is_grad_enabled():  # no backward pass will free what was gathered, and it would go stale
            assert isinstance(self._root, FSDPModule)
            self._root.reshard()
        return result

    def _shard(
        self, unit: nn.Module, own: Sequence[Tensor], shared: set[Tensor], shards_trained: bool
    ) -> None:
        stored = nn.ModuleList()
        for weight in own:
            if isinstance(weight, FrozenWeight) and weight in shared:
                replace_weight(weight, torch.empty(weight.shape, device=self._device))
            elif isinstance(weight, FrozenWeight):
                weight.stored = weight.stored.loaded(self._device)
                stored.append(weight.stored)
        unit.add_module("stored_weights", stored)
        trained = [weight for weight in own if weight in shared] if shards_trained else []
        sharded = {*stored.parameters(), *trained}
        whole = {p for p in unit.parameters() if p not in sharded and not isinstance(p, DTensor)}
        group = fully_shard(unit, mesh=self._mesh, ignored_params=whole)
        group.set_gradient_divide_factor(1)  # the loop has divided each loss by the whole batch's terms
        group.set_force_sum_reduction_for_comms(True)
        for replaced in trained:
            replaced.data = replaced.new_empty(0)


@dataclass(frozen=True, kw_only=True)
class ShardedGroup(ProcessGroup):
    """A group whose processes hold one model between them."""

    model: ShardedModel

    def finish_passes(self) -> None:
        self.model.finish_passes()
