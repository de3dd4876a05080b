"""Writes a saved model in a form that other tools load."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from reticent.errors import InputError, UnavailableError
from reticent.models.files import BaseIdentity, companion_files
from reticent.models.hub import ModelSource
from reticent.models.manifest import MANIFEST, Manifest
from reticent.models.opening import restore
from reticent.models.peft.adapted_model import AdaptedModel
from reticent.models.peft.lora import LoraLinear
from reticent.models.weights.frozen import FrozenWeight, stored_of
from reticent.models.weights.placement import Rest
from reticent.models.weights.stored import Deferred, Stored
from reticent.models.writing import write_shards


def export_model(
    folder: Path, out: Path, *, merged: bool = True, base: str | Path | None = None, fp32: bool = False
) -> BaseIdentity:
    """Writes `out` whole or not at all, and returns the identity of the base. No verdict is checked.

    `merged` gives a transformers model that stands alone, with its tokenizer. Otherwise the files are copied.
    A LoRA is merged in the type of its base's files, unless `fp32` keeps the sum unrounded.
    """
    manifest = Manifest.read(folder / MANIFEST)
    if manifest is None:
        raise InputError(
            f"{folder} has no {MANIFEST}; name the model/ folder of a language model or a classifier"
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use; name a new or empty folder")
    if merged and (kind := manifest.recipe.method.kind) in ("adapter", "compacter"):
        raise InputError(
            f"the layers that the method {kind} adds are not linear, so it can only be exported unmerged"
        )
    rest = Rest.HOST if manifest.recipe.method.changes_base else Rest.FILES
    adapted = restore(str(folder), ModelSource.of_folder(folder), None, base, rest) if merged else None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            written = Path(scratch, "model")
            if adapted:
                _write_merged(adapted, written, fp32 or rest is Rest.HOST)
            else:
                shutil.copytree(folder, written)
            written.replace(out)
    except OSError as error:
        raise UnavailableError(f"cannot write {out}: {error.strerror}") from None
    return adapted.base.identity if adapted else manifest.base


def _write_merged(adapted: AdaptedModel, folder: Path, fp32: bool) -> None:
    network = adapted.base.model.network
    if 0 < getattr(network.config, "rescale_every", 0) < network.config.get_text_config().num_hidden_layers:
        raise InputError(
            "this RWKV model rescales its weights as it runs, so it can only be exported unmerged"
        )
    embeddings = network.get_input_embeddings().get_parameter("weight")
    dtype = torch.float32 if fp32 else stored_of(embeddings).dtype
    merged: dict[Tensor, Stored] = {}
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoraLinear):
            merged[layer.weight] = Deferred(layer.weight.shape, dtype, layer.merged)
            network.set_submodule(name, layer.base)

    def to_write(weight: Tensor) -> Stored:
        if weight in merged:
            return merged[weight]
        stored = stored_of(weight)
        if isinstance(weight, FrozenWeight):
            return Deferred(stored.shape, torch.float32 if fp32 else stored.dtype, stored.read)
        # Vectors were widened on loading. One that its file had in fp32, or that was trained, stays so.
        exact = weight.is_floating_point() and torch.equal(weight.to(dtype).to(weight.dtype), weight)
        return Deferred(stored.shape, dtype if exact else weight.dtype, stored.read)

    files = adapted.files(companion_files(adapted.base.identity))
    write_shards(folder, network, to_write, dtype, files, adapted.recipe.labels)
