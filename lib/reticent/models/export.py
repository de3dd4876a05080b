"""Writes a saved model in a form that other tools load."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from reticent.errors import InputError, UnavailableError
from reticent.models.files import BaseIdentity
from reticent.models.hub import ModelSource
from reticent.models.manifest import MANIFEST, Manifest
from reticent.models.opening import restore
from reticent.models.peft.adapted_model import AdaptedModel
from reticent.models.peft.lora import Lora
from reticent.models.peft.method import AdapterLayer
from reticent.models.quantized import QuantizedLinear


def export_model(
    folder: Path, out: Path, *, merged: bool = True, base: str | Path | None = None
) -> BaseIdentity:
    """Writes `out` whole or not at all, and returns the identity of the base. No verdict is checked.

    `merged` gives a transformers model that stands alone, with its tokenizer. Otherwise the files are copied.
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
    adapted = restore(str(folder), ModelSource.of_folder(folder), None, base) if merged else None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            written = Path(scratch, "model")
            if adapted:
                _merge(adapted)
                adapted.write_whole(written)
            else:
                shutil.copytree(folder, written)
            written.replace(out)
    except OSError as error:
        raise UnavailableError(f"cannot write {out}: {error.strerror}") from None
    return adapted.base.identity if adapted else manifest.base


def _merge(adapted: AdaptedModel) -> None:
    network = adapted.base.model.network
    for name, layer in list(network.named_modules()):
        if isinstance(layer, QuantizedLinear):
            network.set_submodule(name, layer.plain())
    if isinstance(adapted.peft, Lora):
        adapted.peft.merge()
    for name, layer in list(network.named_modules()):
        if isinstance(layer, AdapterLayer):
            network.set_submodule(name, layer.base)
