"""Whether a base model is whole, and how large it is. No weight is read, and nothing is downloaded."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors
from safetensors import SafetensorError, safe_open

from reticent.errors import InputError
from reticent.models.files import INDEX, WEIGHTS, find_tokenizer_names, find_weight_names
from reticent.models.hub import ModelSource


@dataclass(frozen=True)
class Survey:
    """A model that a job could load."""

    size: int  # of its weights, in bytes
    parameters: int
    is_here: bool  # if not, the first job that names it downloads it


def cache_folder() -> Path:
    return Path(constants.HF_HUB_CACHE)


def survey(name: str, seconds: float) -> Survey:
    """The hub is asked, for at most `seconds` a request, only about a model that is not whole here."""
    if Path(name).is_dir():
        return _of_folder(name, Path(name))
    try:
        hub.utils.validate_repo_id(name)  # type: ignore[attr-defined]
    except errors.HFValidationError:
        raise InputError(f"model {name}: no such folder, and not a hub name; check the path") from None
    fault = None
    if isinstance(config := hub.try_to_load_from_cache(name, "config.json"), str):
        try:
            return _of_folder(name, Path(config).parent)
        except InputError as error:
            fault = error
    return _on_hub(name, seconds, fault)


def _of_folder(name: str, folder: Path) -> Survey:
    size = parameters = 0
    try:
        source = ModelSource.of_folder(folder)
        for file in (*find_weight_names(name, source), *find_tokenizer_names(name, source)):
            with (path := folder / file).open("rb") as stream:
                if file == "config.json":
                    _check_config(name, stream.read())
            if file.endswith(".safetensors"):
                size, parameters = size + path.stat().st_size, parameters + _count(name, path)
    except OSError as error:
        raise InputError(
            f"model {name}: cannot read {error.filename} ({error.strerror}); let this user read it"
        ) from None
    return Survey(size, parameters, is_here=True)


def _check_config(name: str, data: bytes) -> None:
    try:
        quantized = json.loads(data).get("quantization_config")
    except (ValueError, AttributeError):
        raise InputError(f"model {name}: config.json is damaged; get the model again") from None
    if quantized:
        raise InputError(f"model {name}: it is quantized; name the model that it was made from")


def _count(name: str, path: Path) -> int:
    """Opening a file checks its length against its header."""
    try:
        with safe_open(path, "numpy", backend="pread") as file:
            return sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    except SafetensorError:
        raise InputError(
            f"model {name}: {path.name} is cut off, damaged or a Git LFS pointer; get the model again"
        ) from None


def _on_hub(name: str, seconds: float, cached_fault: InputError | None) -> Survey:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        listing = hub.HfApi().model_info(name, timeout=seconds, files_metadata=True)
    except Exception as error:  # the hub's client lets the errors of its HTTP library through
        if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            cause = "and the hub does not offer it; check the name, or set HF_TOKEN if it is private"
        else:
            cause = "no cached copy, and the hub is out of reach; check the network, or name a folder"
        raise cached_fault or InputError(f"model {name}: no such folder, {cause}") from None
    sizes = {file.rfilename: file.size or 0 for file in listing.siblings or ()}
    # Its shards could be checked only by downloading their index.
    source = ModelSource("", {*sizes, WEIGHTS} if INDEX in sizes else sizes, Path)
    find_weight_names(name, source)
    find_tokenizer_names(name, source)
    if listing.gated and not hub.get_token():
        raise InputError(f"model {name}: it is gated; accept its terms on the hub and set HF_TOKEN")
    shards = (
        size for file, size in sizes.items() if file.startswith("model") and file.endswith(".safetensors")
    )
    size = sizes.get(WEIGHTS) or sum(shards)
    return Survey(size, listing.safetensors.total if listing.safetensors else size // 2, is_here=False)
