"""A model's files, written so that their bytes depend on the weights and not on a library's version."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save
from torch import Tensor
from transformers import PreTrainedModel

WHOLE_WEIGHTS = "model.safetensors"


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.write_bytes(save(plain, metadata={"format": "pt"}))


def write_whole_model(
    folder: Path, network: PreTrainedModel, files: Mapping[str, bytes], labels: tuple[str, ...]
) -> None:
    """A folder that stock transformers loads. `files` are the base's config.json and its tokenizer's."""
    names: dict[Tensor, str] = {}  # a tied weight goes by its first
    for name, tensor in network.state_dict(keep_vars=True).items():
        names.setdefault(tensor, name)
    write_tensors(folder / WHOLE_WEIGHTS, {name: tensor for tensor, name in names.items()})
    config = json.loads(files["config.json"])
    for key in ("auto_map", "torch_dtype", "transformers_weights"):  # they describe files that are not here
        config.pop(key, None)
    config |= {"architectures": [type(network).__name__], "dtype": "float32"}
    if labels:
        for key in ("num_labels", "_num_labels"):
            config.pop(key, None)
        config |= {
            "id2label": {str(number): label for number, label in enumerate(labels)},
            "label2id": {label: number for number, label in enumerate(labels)},
            "pad_token_id": network.config.get_text_config().pad_token_id,
            "problem_type": "single_label_classification",
        }
    for name, content in {**files, "config.json": json.dumps(config, indent=2).encode() + b"\n"}.items():
        (folder / name).write_bytes(content)
