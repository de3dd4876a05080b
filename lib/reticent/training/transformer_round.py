"""How a transformer trains a round in one process: its precision, its packing and its checkpointing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from reticent.errors import InputError
from reticent.models.causal import CausalModel
from reticent.models.chat import ChatTokenizer
from reticent.models.classifier import PretrainedClassifier
from reticent.models.layout import blocks
from reticent.models.packing import can_pack, packing
from reticent.models.peft.adapted_model import AdaptedModel, memory_errors
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress
from reticent.runtime import release_buffers, reuse_buffers
from reticent.settings.job import Job
from reticent.settings.training import SHORT_LENGTH
from reticent.training.activations import Checkpointing
from reticent.training.classification import ClassificationTask
from reticent.training.defences import EmbeddingNoise
from reticent.training.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from reticent.training.dp.validation import supports_per_sample_gradients
from reticent.training.instruction import InstructionTask
from reticent.training.language import TextTask
from reticent.training.loop import train_round
from reticent.training.objective import Objective
from reticent.training.precision import compute_type, narrowed_weights
from reticent.training.sequences import Sequences, TokenRow
from reticent.training.steps import ObserveStep, unobserved
from reticent.training.trainer import TrainingStats

if TYPE_CHECKING:
    from reticent.training.distributed.sharding import ShardedModel

RowLosses = Callable[[Sequence[TokenRow]], Tensor]


class TransformerRounds:
    """Trains a model's rounds, alone or as one process of a group."""

    def __init__(self, job: Job, adapted: AdaptedModel) -> None:
        self._job, self._model, self._peft = job, adapted.base.model, adapted.peft
        network, positions = self._model.network, self._model.positions
        self.max_length = job.max_length_within(positions)
        if positions is not None and self.max_length > positions:
            raise InputError(
                f"training.max_length is {self.max_length}, but model {job.model} has {positions} positions; "
                "lower it"
            )
        self.task = _task(adapted, self.max_length)
        self._module = nn.ModuleList([network])
        if job.defences.neftune:
            length = job.training.max_length or SHORT_LENGTH  # a long default must not weaken it
            self._module.append(EmbeddingNoise(network, job.defences.neftune.alpha, length))
        always = job.training.gradient_checkpointing
        stack: list[nn.Module] = []
        with suppress(*[] if always else [InputError]):
            stack = list(blocks(network).values())
        self.checkpointing = Checkpointing(stack, network.config.get_text_config(), always=always)
        self.packs = isinstance(self._model, CausalModel) and can_pack(self._model)
        self._shares: bool | None = None

    def train(
        self,
        examples: Sequences,
        round_number: int,
        progress: Progress,
        *,
        mechanism: Mechanism | None = None,
        validation: Sequences | None = None,
        observe: ObserveStep = unobserved,
        checkpoints: Path | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> TrainingStats:
        training, sharded = self._job.training, getattr(group, "model", None)
        pass_tokens, rate = self.task.pass_tokens(training.pass_tokens), training.rate_for(examples.records)
        job = self._job.with_training(pass_tokens=pass_tokens, learning_rate=rate)
        dtype = compute_type(training.precision, self._model.device)
        with memory_errors(), self._peft.round(round_number), self._ready(dtype, sharded):
            losses = self._losses(dtype, sharded)
            objective = self._objective(examples, losses, sharded)
            # In bf16 a row's rounding depends on its micro-batch's shape, so one unit would affect others.
            if mechanism and training.precision != "bf16" and self.can_share(group):
                exact = self._objective(examples, self._losses(torch.float32, sharded), sharded)
                long_losses = None if dtype == torch.float32 else objective.losses
                objective = replace(exact, per_sample=True, long_losses=long_losses)
            held_out = None
            if validation:
                held_out = partial(self._objective(validation, losses, sharded).mean_loss, pass_tokens)
            return train_round(
                objective,
                job,
                round_number,
                progress,
                mechanism=mechanism,
                validation=held_out,
                observe=observe,
                checkpoints=checkpoints,
                group=group,
            )

    def can_share(self, group: ProcessGroup = SINGLE_PROCESS) -> bool:
        """Whether units of DP may share a micro-batch. It is found once, on made-up rows."""
        # LongRoPE scales every row's positions by the longest, but only past a length that no check reaches.
        if self._job.method.kind == "full" or "longrope" in str(self._model.network.config):
            return False
        if self._shares is None:
            tokens = self._model.sample_tokens(15)
            losses = self._losses(torch.float32, getattr(group, "model", None))
            rows = [self.task.dummy_row(part) for part in (tokens[:4], tokens[4:10], tokens[10:])]
            self._shares = supports_per_sample_gradients(
                self._module,
                lambda at: losses([rows[i] for i in at]),
                [len(row.tokens) for row in rows],
                packed=self.packs,
            )
            group.finish_passes()
        return self._shares

    @contextmanager
    def _ready(self, dtype: torch.dtype, sharded: "ShardedModel | None") -> Iterator[None]:
        model = self._model
        trained: Sequence[Tensor] = (sharded.trained if sharded else None) or [
            *self._peft.parameters.values()
        ]
        reuse_buffers()
        with ExitStack() as stack:
            stack.callback(release_buffers)
            if self.packs:
                assert isinstance(model, CausalModel)
                stack.enter_context(packing(model))
            if sharded is None:
                stack.enter_context(narrowed_weights(model.network, dtype))
            else:
                idle = [self.task.dummy_row(model.sample_tokens(3))]
                sharded.idle_losses = partial(self._losses(dtype, None), idle)
            stack.enter_context(self.checkpointing.applied(model.device, trained))
            yield

    def _losses(self, dtype: torch.dtype, sharded: "ShardedModel | None") -> RowLosses:
        losses = self.task.losses(dtype, packed=self.packs)
        return losses if sharded is None else lambda rows: sharded.run(partial(losses, rows))

    def _objective(self, examples: Sequences, losses: RowLosses, sharded: "ShardedModel | None") -> Objective:
        return Objective(
            self._module,
            lambda indices: losses([examples.row(index) for index in indices]),
            examples.record_of,
            examples.subject_of,
            examples.lengths,
            examples.terms,
            packed=self.packs,
            trained=sharded.trained if sharded else None,
            # The other processes of a group are in the middle of a pass, and could not start it again.
            save_memory=None if sharded else self.checkpointing.save_memory,
        )


def _task(adapted: AdaptedModel, max_length: int) -> TextTask | ClassificationTask:
    base = adapted.base
    if isinstance(base, PretrainedClassifier):
        return ClassificationTask(base.model, base.tokenizer, max_length)
    if isinstance(base.tokenizer, ChatTokenizer):
        return InstructionTask(base.model, base.tokenizer, max_length)
    return TextTask(base.model, base.tokenizer, max_length)
