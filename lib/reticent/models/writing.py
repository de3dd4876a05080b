"""Writing a model's files. In a run, their bytes depend on the weights, and not on a library's version."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from reticent.errors import InputError, UnavailableError
from reticent.models.files import GENERATION_CONFIG
from reticent.models.weights.frozen import FrozenWeight, stored_of
from reticent.models.weights.stored import Stored

WHOLE_WEIGHTS = "model.safetensors"
SHARD_BYTES = 2 * 10**9
_LAYER = re.compile(r"(.*?\.\d+\.)?")  # the start of a name, as far as its layer's number


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    plain = {name: _plain(tensor).cpu().contiguous() for name, tensor in tensors.items()}
    path.touch()
    mode = path.stat().st_mode  # safetensors would let only the owner read it
    try:
        save_file(plain, path, metadata=metadata or {"format": "pt"})
    except SafetensorError as error:
        raise UnavailableError(f"cannot write {path} ({error}); check that the disk has space") from None
    path.chmod(mode)


def write_whole_model(
    folder: Path, network: PreTrainedModel, files: Mapping[str, bytes], labels: tuple[str, ...]
) -> None:
    """A run's model: one fp32 file, under the names that the network has in memory."""
    write_tensors(folder / WHOLE_WEIGHTS, _distinct_weights(network))
    _write_settings(folder, network, torch.float32, files, labels)


def write_shards(
    folder: Path,
    network: PreTrainedModel,
    stored: Callable[[Tensor], Stored],
    dtype: torch.dtype,
    files: Mapping[str, bytes],
    labels: tuple[str, ...],
) -> None:
    """What `save_pretrained` writes, with one shard in memory at a time. `stored` gives a weight's values."""
    ignored = network._keys_to_ignore_on_save or ()
    weights = {name: stored(one) for name, one in _distinct_weights(network).items() if name not in ignored}
    shards, size = list[list[str]]([[]]), 0
    # A layer stays whole, since its tensors may be joined or split on their way back to the file's names.
    for _, names in groupby(weights, lambda name: _LAYER.match(name)[0] or name):  # type: ignore[index]
        layer = list(names)
        added = sum(weights[name].size for name in layer)
        if size and size + added > SHARD_BYTES:
            shards.append([])
            size = 0
        shards[-1] += layer
        size += added
    shard_of: dict[str, str] = {}
    for number, shard in enumerate(shards, start=1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else WHOLE_WEIGHTS
        tensors = {name: weights[name].read().detach().to("cpu", weights[name].dtype) for name in shard}
        tensors = revert_weight_conversion(network, tensors)
        write_tensors(folder / file, tensors)
        shard_of |= dict.fromkeys(tensors, file)
        del tensors
    if len(shards) > 1:
        totals = {
            "total_parameters": network.num_parameters(),
            "total_size": sum(one.size for one in weights.values()),
        }
        index = {"metadata": totals, "weight_map": dict(sorted(shard_of.items()))}
        (folder / f"{WHOLE_WEIGHTS}.index.json").write_bytes(_json(index))
    _write_settings(folder, network, dtype, files, labels)


def generation_config(own: bytes | None, config: PreTrainedConfig, end: int) -> bytes:
    """The base's generation_config.json, or else its special tokens, with `end` among those that stop it."""
    text = config.get_text_config()
    tokens = {key: getattr(text, key, None) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    try:
        settings = {key: token for key, token in tokens.items() if token is not None} | json.loads(
            own or "{}"
        )
    except (ValueError, TypeError):
        raise InputError(f"the base model's {GENERATION_CONFIG} is damaged; get it again") from None
    ends = settings.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
    if end not in ends:
        settings["eos_token_id"] = [*ends, end] if ends else end
    settings.pop("_from_model_config", None)  # with it, transformers would go back to config.json's
    return _json(settings)


def _distinct_weights(network: PreTrainedModel) -> dict[str, Tensor]:
    names: dict[Tensor, str] = {}  # a tied weight goes by its first
    for name, tensor in network.state_dict(keep_vars=True).items():
        names.setdefault(tensor, name)
    return {name: tensor for tensor, name in names.items()}


def _plain(tensor: Tensor) -> Tensor:
    return stored_of(tensor).read().detach().float() if isinstance(tensor, FrozenWeight) else tensor.detach()


def _write_settings(
    folder: Path,
    network: PreTrainedModel,
    dtype: torch.dtype,
    files: Mapping[str, bytes],
    labels: tuple[str, ...],
) -> None:
    """`files` are the base's config.json, and the others that lie beside its weights."""
    config = json.loads(files["config.json"])
    for key in ("auto_map", "torch_dtype", "transformers_weights"):  # they describe files that are not here
        config.pop(key, None)
    config |= {"architectures": [type(network).__name__], "dtype": str(dtype).removeprefix("torch.")}
    if labels:
        for key in ("num_labels", "_num_labels"):
            config.pop(key, None)
        config |= {
            "id2label": {str(number): label for number, label in enumerate(labels)},
            "label2id": {label: number for number, label in enumerate(labels)},
            "pad_token_id": network.config.get_text_config().pad_token_id,
            "problem_type": "single_label_classification",
        }
    for name, content in {**files, "config.json": _json(config)}.items():
        (folder / name).write_bytes(content)


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"
