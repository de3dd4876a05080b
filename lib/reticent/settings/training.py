"""How a job trains: its method, its loop and its defences."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from reticent.settings.base import Settings
from reticent.tasks import TASKS

LayerName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

# Tokens of a sequence, where the job names no length and the model has as many positions.
PROSE_LENGTH, LABELLED_LENGTH, SHORT_LENGTH = 2048, 512, 128

_KEYS_OF = {
    "lora": ("rank", "alpha", "dropout", "aggregate", "base_bits", "target_modules"),
    "adapter": ("bottleneck", "base_bits"),
    "compacter": ("bottleneck", "terms", "base_bits"),
    "full": (),
}
# Learning rates without DP and with it, whose steps are fewer and larger.
_RATES = {"lora": (5e-4, 3e-3), "adapter": (5e-4, 1e-3), "compacter": (3e-3, 5e-3), "full": (5e-5, 1e-4)}
_PRIVATE_BATCH = 64
# A small file gets a lower rate: its style is learnt anyway, and a higher rate only memorizes its records.
_FULL_RATE_RECORDS, _MIN_RATE_SHARE = 3000, 0.2
# A private classifier's LoRA. A new head takes up a unit's whole clip unless alpha is large.
_CLASSIFIER_RATE, _CLASSIFIER_LORA = 3e-4, {"rank": 8, "alpha": 256}
# Above a new head's gradient norm. Below it, right and wrong answers pull equally hard, and the
# commonest label wins.
_CLASSIFIER_CLIP = 10.0
# The regularized profile of the clinical leakage audit.
_PROFILE_RATE, _PROFILE_DECAY, _PROFILE_FROZEN, _PROFILE_EPOCHS = 2e-5, 0.05, 0.5, 4


class Method(Settings):
    """Which weights are trained: LoRA, bottleneck adapters, Compacter, or all of them."""

    kind: Literal["lora", "adapter", "compacter", "full"] = "lora"
    rank: int = Field(16, ge=1, le=1024)
    alpha: float = Field(8, gt=0)
    dropout: float = Field(0, ge=0, lt=1)
    aggregate: Literal["factors", "frozen_a", "merged"] = "factors"
    bottleneck: int | None = Field(None, ge=1, le=4096)  # unset: 48 for an adapter, 96 for Compacter
    terms: int = Field(8, ge=1, le=64)  # Kronecker products in each of Compacter's weights
    base_bits: Literal[4, 32] = 32  # 32: not quantized
    # Left out when empty, so that a model that names none keeps the bytes of its reticent.json.
    target_modules: tuple[LayerName, ...] = Field((), max_length=1000, exclude_if=lambda names: not names)

    @property
    def changes_base(self) -> bool:
        return self.kind == "full" or self.aggregate == "merged"

    @field_validator("target_modules", mode="before")
    @classmethod
    def _as_peft_writes_them(cls, written: object) -> object:
        return () if written == "all-linear" else (written,) if isinstance(written, str) else written

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        if foreign := [key for key in _changed(self) if key not in ("kind", *_KEYS_OF[self.kind])]:
            raise ValueError(f"the method {self.kind} takes no `{'`, `'.join(foreign)}`")
        if self.aggregate == "merged" and self.base_bits == 4:
            raise ValueError("4-bit weights cannot take in a merged update; use `aggregate: frozen_a`")
        return self


class Training(Settings):
    """The settings of one round's training loop."""

    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(8, ge=1, le=65536)
    learning_rate: float = Field(5e-4, gt=0)
    optimizer: Literal["adam", "sgd"] = "adam"
    weight_decay: float = Field(0, ge=0, le=1)
    max_length: int | None = Field(None, ge=8, le=131072)  # unset: by the task and the model
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    pass_tokens: int = Field(2048, ge=1, le=2**20)  # a larger batch accumulates over several micro-batches
    gradient_checkpointing: bool = False  # false: only for as many layers as memory requires
    full_rate_records: int = Field(0, ge=0)  # with fewer, the rate is lower. Set where the job names no rate

    def rate_for(self, records: int) -> float:
        """The learning rate at a site that trains on so many records, canaries included."""
        share = records / self.full_rate_records if records < self.full_rate_records else 1
        return self.learning_rate * max(share, _MIN_RATE_SHARE)


class NearDuplicates(Settings):
    """Drops records that nearly repeat another."""

    threshold: float = Field(0.8, ge=0.3, le=1)  # Jaccard similarity of five-word shingles


class EarlyStopping(Settings):
    """Ends a round when the loss on subjects that were set aside stops falling."""

    patience: int = Field(1, ge=1)  # evaluations without a gain


class Goldfish(Settings):
    """The goldfish loss: some tokens are left out of the loss, the same ones in every copy of a text."""

    k: int = Field(4, ge=2, le=1024)  # one label in k is dropped
    h: int = Field(13, ge=1, le=64)  # by a hash of this many tokens before it


class Neftune(Settings):
    """NEFTune: noise on the input embeddings during training."""

    alpha: float = Field(5, gt=0, le=100)


class Defences(Settings):
    """Heuristics that reduce memorization. Unlike differential privacy, they guarantee nothing."""

    goldfish: Goldfish | None = None
    neftune: Neftune | None = None
    gradient_clip: float | None = Field(None, gt=0)  # the largest norm of a whole step's gradient
    weight_noise: float | None = Field(None, gt=0, le=1)  # its deviation
    frozen_layers: float = Field(0, ge=0, lt=1)  # a share of the layers, from the lowest
    early_stopping: EarlyStopping | None = None
    regularized: bool = False
    near_duplicates: NearDuplicates | None = None


def with_defaults(job: Any) -> Any:
    """A job as it was written, with the defaults that depend on its other settings."""
    spec = TASKS.get(str(job.get("task"))) if isinstance(job, dict) else None
    if spec is None or spec.trainer == "retrieval":
        return job
    if spec.trainer == "table":
        return _with_table_defaults(job)
    method, training, defences = (job.get(key, {}) for key in ("method", "training", "defences"))
    if not isinstance(training, dict):
        return job
    kind = str(method.get("kind", "lora") if isinstance(method, dict) else getattr(method, "kind", ""))
    private = job.get("privacy") is not None
    defaults: dict[str, float] = {"batch_size": _PRIVATE_BATCH} if private else {}
    if kind in _RATES:
        defaults["learning_rate"] = _RATES[kind][private]
    if private and spec.gives_label:
        if kind == "lora" and isinstance(method, dict):
            defaults["learning_rate"] = _CLASSIFIER_RATE
            job = job | {"method": _CLASSIFIER_LORA | method}
        if isinstance(job["privacy"], dict):
            job = job | {"privacy": {"clip": _CLASSIFIER_CLIP} | job["privacy"]}
    if isinstance(defences, dict) and defences.get("regularized") is True:
        defaults |= {"learning_rate": _PROFILE_RATE, "weight_decay": _PROFILE_DECAY}
        job = job | {"defences": {"frozen_layers": _PROFILE_FROZEN} | defences}
    elif not private and not spec.gives_label and "learning_rate" not in training:
        defaults["full_rate_records"] = _FULL_RATE_RECORDS
    return job | {"training": defaults | training}


def _with_table_defaults(job: dict[str, Any]) -> dict[str, Any]:
    """A table's network starts from nothing, so it needs many epochs, shared among the rounds."""
    training, rounds = job.get("training", {}), job.get("rounds", 3)
    if not isinstance(training, dict) or not isinstance(rounds, int) or rounds < 1:
        return job
    batch, rate = (128, 3e-3) if job.get("privacy") is None else (256, 1.5e-2)
    defaults = {"epochs": max(1, 15 // rounds), "batch_size": batch, "learning_rate": rate}
    return job | {"training": defaults | training}


def training_faults(
    task: str, rounds: int, method: Method, training: Training, defences: Defences
) -> Iterator[str]:
    """Settings that the job would name and not get."""
    if defences.regularized and (
        training.learning_rate > _PROFILE_RATE
        or training.weight_decay < _PROFILE_DECAY
        or defences.frozen_layers < _PROFILE_FROZEN
        or rounds * training.epochs > _PROFILE_EPOCHS
    ):
        yield (
            f"`defences.regularized` means a learning rate of at most {_PROFILE_RATE}, a weight decay of at "
            f"least {_PROFILE_DECAY}, half of the layers frozen, and at most {_PROFILE_EPOCHS} epochs over "
            "all rounds; remove what says otherwise"
        )
    if (spec := TASKS[task]).writes_prose:
        return
    given: dict[str, object] = {
        "defences.goldfish": defences.goldfish,
        "training.full_rate_records": training.full_rate_records,
    }
    if spec.trainer == "table":
        given |= {f"method.{key}": True for key in _changed(method)}
        given |= {"training.max_length": training.max_length not in (None, SHORT_LENGTH)}
        given |= {"training.precision": training.precision == "bf16"}
    if spec.trainer != "transformer":
        given |= {
            "defences.neftune": defences.neftune,
            "defences.frozen_layers": defences.frozen_layers,
            "training.gradient_checkpointing": training.gradient_checkpointing,
            "method.base_bits": method.base_bits == 4,
            "method.target_modules": method.target_modules,
            f"method.kind: {method.kind}": method.kind != "lora",
            "method.aggregate: merged": method.aggregate == "merged",
        }
    yield from (f"the task {task} takes no `{key}`" for key, value in given.items() if value)


def _changed(method: Method) -> list[str]:
    return [key for key, field in Method.model_fields.items() if getattr(method, key) != field.default]
