"""The trainer of the text, instruction and classification tasks."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from reticent.digests import digest_of_all
from reticent.errors import MemoryShortError, PolicyError
from reticent.evaluation.result import Utility
from reticent.inference.interface import Inference
from reticent.models.chat import ChatTokenizer
from reticent.models.devices import device_of
from reticent.models.end_token import is_untrained
from reticent.models.layout import unadaptable
from reticent.models.loading import PretrainedLM
from reticent.models.manifest import ADAPTER_FORMAT, MANIFEST, Manifest, Recipe
from reticent.models.peft.adapted_model import WEIGHT_FILES, AdaptedModel
from reticent.models.weights.placement import Placement, Rest
from reticent.privacy.mechanism import Mechanism
from reticent.progress import Progress, silent
from reticent.records import Record
from reticent.records.record import is_canary
from reticent.records.repeats import MaskedRecord
from reticent.settings.job import Job
from reticent.training.defences import drop_labels
from reticent.training.distributed.cluster import Cluster
from reticent.training.loop import check_round
from reticent.training.objective import LONG_UNIT, flat_weights, load_weights
from reticent.training.sequences import DROPPED, EncodedRecord, LongRecords, Sequences, write_sequences
from reticent.training.steps import ObserveStep, unobserved
from reticent.training.trainer import TrainingStats, require_same
from reticent.training.transformer_round import TransformerRounds

log = logging.getLogger(__name__)

_SEQUENCES_AT_ONCE = 64
UTILITY_TOKENS = 2**16  # of held-out sequences, beyond which a sample of them is measured


class TransformerTrainer:
    """The `Trainer` of a pretrained transformer. Thread-safe: calls that use the model take turns.

    With several devices, other processes train, and this one keeps the weights in main memory.
    """

    def __init__(self, job: Job, adapter_format: int = ADAPTER_FORMAT) -> None:
        self._job, self._format, self._cluster = job, adapter_format, Cluster.of_environment()
        placement = Placement(device_of(), Rest.HOST if self._cluster.size > 1 else Rest.DEVICE, for_job=True)
        self._adapted = AdaptedModel(
            job.model, job.revision, Recipe.of(job), job.seed, placement, adapter_format
        )
        self.identity = self._adapted.base.identity
        self._model, self._peft = self._adapted.base.model, self._adapted.peft
        if self._cluster.size == 1 and any(one.device != self._model.device for one in self._peft.shared):
            raise MemoryShortError(
                f"{self._model.device} has no room for the weights that this method changes; shard them with "
                "RETICENT_DEVICES, or train with LoRA"
            )
        _warn_of_faults(self._adapted)
        self._rounds = TransformerRounds(job, self._adapted)
        self._task, self.max_length = self._rounds.task, self._rounds.max_length
        self._base_measures: dict[bytes, tuple[float, int]] = {}

    def weights(self) -> NDArray[np.float32]:
        with self._adapted.lock:
            return flat_weights(self._peft.shared)

    def load(self, weights: NDArray[np.floating]) -> None:
        with self._adapted.lock:
            self._adapted.version += load_weights(self._peft.shared, weights)

    def go_on_from(self, folder: Path) -> None:
        earlier, own = Manifest.read(folder / MANIFEST), self._adapted.recipe
        assert earlier is not None
        recipe = earlier.recipe
        require_same(**{key: (getattr(recipe, key), value) for key, value in own})
        tensors = load_file(folder / WEIGHT_FILES[own.method.kind])
        if self._cluster.size > 1 and own.method.aggregate == "frozen_a":
            # Workers draw A from the job's seed, and are sent only the weights that are trained.
            drawn = {name: one.cpu() for name, one in self._peft.tensors().items() if ".lora_A." in name}
            if not all(torch.equal(tensors[name], values) for name, values in drawn.items()):
                raise PolicyError(
                    "on several devices, `frozen_a` can go on only from a release of its own seed"
                )
        with self._adapted.lock:
            self._peft.restore(tensors)
            self._adapted.version += 1

    def encode(self, records: Iterable[Record], long_records: LongRecords, folder: Path) -> Sequences:
        """Tokenizes records into scratch space in `folder`, which only its owner may then enter."""
        return write_sequences((self._encode(record, long_records) for record in records), folder)

    def trained_parts(self, record: Record, long_records: LongRecords) -> list[Record]:
        return self._task.parts(record, long_records)

    def counts_in_loss(self, record: Record) -> bool:
        rows = self._encode(record, "split").rows
        return bool(rows) and not any(DROPPED in row.loss_mask for row in rows)

    def train(
        self,
        examples: Sequences,
        round_number: int,
        progress: Progress = silent,
        *,
        mechanism: Mechanism | None = None,
        validation: Sequences | None = None,
        observe: ObserveStep = unobserved,
        checkpoints: Path | None = None,
    ) -> TrainingStats:
        check_round(self._job, round_number, mechanism, bool(validation))
        with self._adapted.lock:
            self._adapted.version += 1
            if self._cluster.size == 1:
                return self._rounds.train(
                    examples,
                    round_number,
                    progress,
                    mechanism=mechanism,
                    validation=validation,
                    observe=observe,
                    checkpoints=checkpoints,
                )
            from reticent.training.distributed.workers import RoundRequest, train_on_workers

            self._peft.free_base()
            torch.cuda.empty_cache()  # what an audit left on the first device
            # `regularized` is already applied, and validating it again would refuse a site's own rate.
            defences = self._job.defences.model_copy(update={"regularized": False})
            request = RoundRequest(
                job=self._job.model_copy(update={"defences": defences}),
                adapter_format=self._format,
                base=self.identity,
                round_number=round_number,
                mechanism=mechanism,
                checkpoints=checkpoints,
            )
            try:
                stats, weights = train_on_workers(
                    self._cluster, request, (examples, validation), self._peft.shared, progress, observe
                )
            except MemoryShortError:
                # Under DP, drawing the batches again would favour those that fit. A trial has no noise.
                if (mechanism and mechanism.noise_multiplier) or not self._rounds.checkpointing.save_memory():
                    raise
                self._job = self._job.with_training(gradient_checkpointing=True)
                options = {"validation": validation, "observe": observe, "checkpoints": checkpoints}
                return self.train(examples, round_number, progress, mechanism=mechanism, **options)  # type: ignore[arg-type]
            self.load(weights)
            return stats

    def try_step(self, mechanism: Mechanism, folder: Path, progress: Progress = silent) -> None:
        """Each device trains a micro-batch of the longest made-up units, and one of short ones.

        Short units share a micro-batch, which takes other memory. No weight changes.
        """
        pass_tokens, rows = self._task.pass_tokens(self._job.training.pass_tokens), []
        for length in {self.max_length, min(self.max_length, LONG_UNIT - 1)}:
            row = self._task.dummy_row(self._model.sample_tokens(length + 1))
            row = replace(row, tokens=row.tokens[:length], token_type_ids=row.token_type_ids[:length])
            count = max(1, min(pass_tokens // length, 2 * math.ceil(mechanism.expected_batch)))
            rows += [row] * count * self._cluster.size
        made_up = write_sequences((EncodedRecord(str(n), [row]) for n, row in enumerate(rows)), folder)
        with self._adapted.lock:
            before = self.weights()
            trial = replace(mechanism, steps=1, sample_rate=1, noise_multiplier=0)
            self.train(made_up, 1, lambda _, *at: progress("trying a step", *at), mechanism=trial)
            self.load(before)

    def measure(
        self, examples: Sequences, *, base: bool, progress: Progress = silent, most: float = math.inf
    ) -> tuple[float, int]:
        """In fp32: the summed nats and their tokens, or a classifier's right answers and its records.

        Of more than `most` tokens, it takes a random sample of sequences, which is the same at every call.
        """
        order = np.random.default_rng(0).permutation(len(examples))
        order = np.sort(order[: 1 + np.searchsorted(examples.lengths[order].cumsum(), most)])
        order = order[np.argsort(examples.lengths[order], kind="stable")]
        total, count = 0.0, 0
        with self._adapted.inference_context(base):
            for start in range(0, len(order), _SEQUENCES_AT_ONCE):
                progress("evaluating", start, len(order))
                rows = [examples.row(index) for index in order[start : start + _SEQUENCES_AT_ONCE]]
                part, counted = self._task.measure(rows)
                total, count = total + part, count + counted
        progress("evaluating", len(order), len(order))
        return total, count

    def utility(self, examples: Sequences, progress: Progress = silent) -> Utility | None:
        if not len(examples):
            return None
        key = digest_of_all(*(values.tobytes() for values in examples.arrays().values()))
        if key not in self._base_measures:  # it is the same in every round
            self._base_measures[key] = self.measure(
                examples, base=True, progress=progress, most=UTILITY_TOKENS
            )
        base, count = self._base_measures[key]
        tuned, _ = self.measure(examples, base=False, progress=progress, most=UTILITY_TOKENS)
        return self._task.utility(base / count, tuned / count, count)

    def save(self, folder: Path) -> None:
        self._adapted.save(folder)

    def inference(self) -> Inference:
        return self._adapted.inference()

    def _encode(self, record: Record, long_records: LongRecords) -> EncodedRecord:
        encoded, goldfish = self._task.encode(record, long_records), self._job.defences.goldfish
        if goldfish and not is_canary(record):  # no setting of a job may hide a canary from training
            encoded = replace(encoded, rows=drop_labels(encoded.rows, goldfish))
        if isinstance(record, MaskedRecord):  # a sequence that is copied forward whole would teach nothing
            encoded = replace(encoded, rows=[row for row in encoded.rows if row.terms])
        return encoded


def _warn_of_faults(adapted: AdaptedModel) -> None:
    base, method = adapted.base, adapted.recipe.method
    if isinstance(base, PretrainedLM) and isinstance(base.tokenizer, ChatTokenizer):
        _warn_of_chat_faults(base, trains_head=method.kind == "full")
    if method.kind == "lora" and not method.target_modules and (left := unadaptable(base.model.network)):
        log.warning(
            "LoRA cannot adapt %s in model %s, which are not linear layers; they stay as they are",
            ", ".join(left),
            base.identity.name,
        )


def _warn_of_chat_faults(base: PretrainedLM, *, trains_head: bool) -> None:
    name, end = base.identity.name, base.tokenizer.end
    if base.template.source is None:
        log.warning(
            "model %s has no chat template, so chats are learnt as `User:` and `Assistant:`; if it should "
            "have one, copy its chat_template.jinja too",
            name,
        )
    if end is not None and not trains_head and is_untrained(base.model, end):
        log.warning(
            "model %s never trained %s, the token that ends its turn, and this method leaves that token as "
            "it is, so the model cannot learn to stop; name its instruction-tuned version, or set "
            "`method.kind: full`",
            name,
            base.tokenizer.backend.id_to_token(end),
        )
