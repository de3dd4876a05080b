"""A base model with a method applied to it: what is trained, saved, opened again and asked."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch

from reticent.errors import MemoryShortError, RunError
from reticent.inference.interface import Inference
from reticent.models.chat import ChatTokenizer
from reticent.models.classifier import PretrainedClassifier
from reticent.models.files import GENERATION_CONFIG
from reticent.models.layout import LayerScope, lower_layers, other_modalities
from reticent.models.loading import PretrainedLM, load_base_model, load_classifier
from reticent.models.manifest import ADAPTER_FORMAT, MANIFEST, Manifest, Recipe
from reticent.models.peft.adapters import Adapters
from reticent.models.peft.lora import PEFT_WEIGHTS, Lora, MergedLora
from reticent.models.peft.method import FullFineTuning, PeftMethod
from reticent.models.runtime.local import InferenceContext, LabelInference, LocalInference
from reticent.models.weights.placement import Placement
from reticent.models.writing import WHOLE_WEIGHTS, generation_config, write_tensors, write_whole_model

Pretrained = PretrainedLM | PretrainedClassifier
WEIGHT_FILES = {
    "lora": PEFT_WEIGHTS,
    "adapter": "adapters.safetensors",
    "compacter": "adapters.safetensors",
    "full": WHOLE_WEIGHTS,
}


class AdaptedModel:
    """A pretrained model with a fine-tuning method applied, and the lock that its users share."""

    def __init__(
        self,
        name: str,
        revision: str | None,
        recipe: Recipe,
        seed: int,
        placement: Placement,
        adapter_format: int = ADAPTER_FORMAT,
    ) -> None:
        self.recipe, self._format, bits = recipe, adapter_format, recipe.method.base_bits
        self.base: Pretrained
        if recipe.spec.gives_label:
            self.base = load_classifier(name, revision, placement, recipe.labels, bits=bits)
        else:
            self.base = load_base_model(name, revision, placement, chat=recipe.spec.is_chat, bits=bits)
        self.peft = _peft(self.base, recipe, seed, adapter_format)
        self.lock = threading.RLock()  # held by whoever uses the model
        self.version = 0  # whoever changes the weights raises it

    def save(self, folder: Path) -> None:
        with self.lock:
            if isinstance(self.peft, Lora):
                task_type = "SEQ_CLS" if self.recipe.labels else "CAUSAL_LM"
                self.peft.write(folder, self.base.identity, task_type, self._format)
            elif isinstance(self.peft, FullFineTuning):
                files = self.files({}) if self._format > 1 else self._own_files()
                write_whole_model(folder, self.base.model.network, files, self.recipe.labels)
            else:
                write_tensors(folder / WEIGHT_FILES[self.recipe.method.kind], self.peft.tensors())
        tokenizer = self.base.tokenizer
        version = 2 if isinstance(tokenizer, ChatTokenizer) and tokenizer.answers_elsewhere else 1
        manifest = Manifest(format=version, base=self.base.identity, recipe=self.recipe)
        (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode() + b"\n")

    def files(self, companions: Mapping[str, bytes]) -> dict[str, bytes]:
        """What lies beside the weights of a whole model. Other tools then stop where it was taught to."""
        files = {**companions, **self._own_files()}
        if isinstance(self.base, PretrainedLM) and (end := self.base.tokenizer.end) is not None:
            config = self.base.model.network.config
            files[GENERATION_CONFIG] = generation_config(companions.get(GENERATION_CONFIG), config, end)
        return files

    def _own_files(self) -> dict[str, bytes]:
        files, tokenizer = dict(self.base.files), self.base.tokenizer
        if isinstance(tokenizer, ChatTokenizer) and tokenizer.template.used != tokenizer.template.source:
            files["chat_template.jinja"] = tokenizer.template.used.encode()
        return files

    def inference(self) -> Inference:
        """Answers for the present weights, in fp32. Once they change it refuses, not to mislead an audit."""
        version = self.version

        @contextmanager
        def inference_context(base: bool) -> Iterator[None]:
            with self.inference_context(base):
                if self.version != version:
                    raise RunError("the weights have changed since this inference began; start another")
                yield

        return inference_over(self.base, inference_context)

    @contextmanager
    def inference_context(self, base: bool) -> Iterator[None]:
        with self.lock, self.peft.applied(enabled=not base), torch.no_grad(), memory_errors():
            yield


def inference_over(base: Pretrained, context: InferenceContext) -> Inference:
    if isinstance(base, PretrainedClassifier):
        return LabelInference(base.model, base.tokenizer, context)
    return LocalInference(base.model, base.tokenizer, context)


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise MemoryShortError(
            "out of memory; lower `training.max_length` or `training.pass_tokens`, set "
            "`method.base_bits: 4`, shard the model with RETICENT_DEVICES, or name a smaller one"
        ) from None


def _peft(base: Pretrained, recipe: Recipe, seed: int, adapter_format: int) -> PeftMethod:
    network, method = base.model.network, recipe.method
    unused = other_modalities(network) if adapter_format > 1 else ()
    scope = LayerScope(base.head, (*lower_layers(network, recipe.frozen_layers), *unused))
    if method.kind == "lora":
        return (MergedLora if method.aggregate == "merged" else Lora)(network, method, seed, scope)
    return FullFineTuning(network, scope) if method.kind == "full" else Adapters(network, method, seed, scope)
