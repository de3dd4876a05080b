"""Opens a model to be asked: one that Reticent saved, a PEFT adapter, or a plain transformers model."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file

from reticent.errors import InputError
from reticent.inference import interface
from reticent.inference.decoding import GREEDY, Decoding, Piece
from reticent.inference.interface import Inference, Query, Scores
from reticent.models.causal import CausalModel
from reticent.models.chat import ChatTokenizer
from reticent.models.classifier import PretrainedClassifier
from reticent.models.devices import device_of
from reticent.models.files import BaseIdentity, find_source
from reticent.models.hub import ModelSource
from reticent.models.hub_kernels import import_bitsandbytes
from reticent.models.loading import load_base_model, load_classifier, load_errors
from reticent.models.manifest import MANIFEST, Manifest
from reticent.models.peft.adapted_model import (
    WEIGHT_FILES,
    AdaptedModel,
    Pretrained,
    inference_over,
    memory_errors,
)
from reticent.models.peft.lora import PEFT_CONFIG, PEFT_WEIGHTS
from reticent.models.runtime.local import LocalInference
from reticent.models.weights.frozen import frozen_weights, replace_weight
from reticent.models.weights.placement import Placement, Rest
from reticent.tasks import TASKS, ModelTask

_WHOLE_BYTES = 8  # for each parameter of a model that changed its base: in fp32, and as its file is read


@dataclass(frozen=True)
class OpenModel:
    """A loaded model that generates and scores text. It is an `Inference`, and is thread-safe."""

    task: ModelTask
    labels: tuple[str, ...]
    identity: BaseIdentity  # of the base that was loaded
    positions: int | None
    has_base: bool  # whether `base=True` can be answered
    _inference: Inference

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        return self._inference.generate(prompts, max_new_tokens, base=base, decoding=decoding)

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        return self._inference.score(queries, base=base, moments=moments)

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        return interface.stream(self._inference, prompt, max_new_tokens, decoding)

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        return interface.token_ends(self._inference, texts)


def open_model(
    name: str | Path, *, task: ModelTask | None = None, base: str | Path | None = None
) -> OpenModel:
    """`name` is a folder or a hub name. No verdict is checked.

    A language model reads its prompts as plain text or as chat messages, as `task` says; by default, as it
    was trained if Reticent trained it, and else as text. `base` is where the base model lies, if not where
    the model says.
    """
    name = str(name)
    source = find_source(name, None)
    if MANIFEST in source.names:
        adapted = restore(name, source, task, base)
        return _describe(adapted.base, adapted.recipe.task, True, adapted.inference())
    if PEFT_CONFIG in source.names:
        return _open_adapter(name, source, task or "text", base)
    if base is not None:
        raise InputError(f"model {name}: it is a whole model, so it takes no base")
    with load_errors(name):
        config = json.loads(source.fetch("config.json").read_bytes()) if "config.json" in source.names else {}
        classifies = "ForSequenceClassification" in str(config.get("architectures"))
    task = _task(name, task, "classification" if classifies else "text")
    if classifies:
        return _open_stock(load_classifier(name, None, Placement(device_of()), ()), task, None)
    return _open_stock(
        load_base_model(name, None, Placement(device_of()), chat=TASKS[task].is_chat), task, None
    )


def language_model(model: OpenModel) -> LocalInference | None:
    """The parts that a server needs. A classifier has none."""
    return model._inference if isinstance(model._inference, LocalInference) else None


def restore(
    name: str, source: ModelSource, task: ModelTask | None, base: str | Path | None, rest: Rest = Rest.DEVICE
) -> AdaptedModel:
    """A model that Reticent saved, on exactly the base that it was trained on."""
    with load_errors(name):
        manifest = Manifest.read(source.fetch(MANIFEST))
    assert manifest is not None
    recipe = manifest.recipe.model_copy(update={"task": _task(name, task, manifest.recipe.task)})
    saved = manifest.base
    where, revision = (saved.name, saved.revision or None) if base is None else (str(base), None)
    placement = Placement(device_of(), rest, own_bytes=_WHOLE_BYTES * recipe.method.changes_base)
    adapted = AdaptedModel(where, revision, recipe, 0, placement)
    if replace(adapted.base.identity, name=saved.name, revision=saved.revision) != saved:
        raise InputError(
            f"model {name}: {where} is not the base model that it was trained on; restore that one"
        )
    if isinstance(tokenizer := adapted.base.tokenizer, ChatTokenizer) and manifest.format == 1:
        tokenizer.answers_follow_prompt = manifest.recipe.spec.is_chat and tokenizer.answers_elsewhere
    with load_errors(name):
        adapted.peft.restore(load_file(source.fetch(WEIGHT_FILES[recipe.method.kind])))
    return adapted


def _open_adapter(name: str, source: ModelSource, task: ModelTask, base: str | Path | None) -> OpenModel:
    import_bitsandbytes()
    from peft import PeftModel

    with load_errors(name):
        config = json.loads(source.fetch(PEFT_CONFIG).read_bytes())
        if PEFT_WEIGHTS not in source.names:
            raise InputError(f"it has no {PEFT_WEIGHTS}, and pickled weights are never loaded")
        # Megatron's settings name a Python module, which PEFT would import.
        plain = config["peft_type"] == "LORA" and not config.get("megatron_config")
        if not plain or config.get("task_type") not in (None, "CAUSAL_LM"):
            raise InputError("it is not a LoRA adapter of a causal language model; merge it into its base")
        where, revision = (
            (str(base), None) if base else (config["base_model_name_or_path"], config.get("revision"))
        )
        if not isinstance(where, str) or not where:
            raise InputError("it does not name its base model")
    loaded = load_base_model(
        where, revision, Placement(device_of()), chat=TASKS[_task(name, task, "text")].is_chat
    )
    if config.get("init_lora_weights", True) not in (True, False, "gaussian"):  # PiSSA rewrites its base
        for weight in frozen_weights(loaded.model.network).values():
            replace_weight(weight, weight.widened().clone())
    with TemporaryDirectory(prefix="reticent-adapter-") as folder, load_errors(name, Path(folder)):
        for file in (PEFT_CONFIG, PEFT_WEIGHTS):
            Path(folder, file).symlink_to(source.fetch(file).resolve())
        stock = PeftModel.from_pretrained(loaded.model.network, folder).eval()
        # PEFT only warns of weights that it lacks, and would then answer as the base does.
        if lacking := stock.load_adapter(folder, "default").missing_keys:
            raise InputError(f"its weights lack {min(lacking)}; name the base model that it was trained on")
        # The adapter may have changed the head, so whether it is separable is checked again.
        loaded = replace(loaded, model=CausalModel(loaded.model.network))
    return _open_stock(loaded, task, stock.disable_adapter)


def _open_stock(
    loaded: Pretrained, task: ModelTask, as_base: Callable[[], AbstractContextManager[object]] | None
) -> OpenModel:
    lock = threading.RLock()

    @contextmanager
    def inference_context(base: bool) -> Iterator[None]:
        if base and as_base is None:
            raise InputError(
                f"model {loaded.identity.name} is a whole model, with no base to compare it with"
            )
        with lock, as_base() if base and as_base else nullcontext(), torch.no_grad(), memory_errors():
            yield

    return _describe(loaded, task, as_base is not None, inference_over(loaded, inference_context))


def _describe(loaded: Pretrained, task: ModelTask, has_base: bool, inference: Inference) -> OpenModel:
    labels = loaded.model.labels if isinstance(loaded, PretrainedClassifier) else ()
    return OpenModel(task, labels, loaded.identity, loaded.model.positions, has_base, inference)


def _task(name: str, wanted: ModelTask | None, own: ModelTask) -> ModelTask:
    if wanted is not None and TASKS[wanted].gives_label != TASKS[own].gives_label:
        raise InputError(f"model {name}: it is made for the task {own}, and cannot do {wanted}")
    return wanted or own
