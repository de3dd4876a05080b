"""Getting a model's files from the Hugging Face hub, or from its cache when the hub is out of reach."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors, utils

from reticent.errors import InputError

_ANSWER_SECONDS = 10
_FIRST_FILES = ("config.json", "adapter_config.json", "reticent.json")  # every model has one of them


@dataclass(frozen=True)
class ModelSource:
    """The files of one version of a model, in a folder or on the hub."""

    revision: str
    names: Collection[str]
    fetch: Callable[[str], Path]

    @classmethod
    def of_folder(cls, folder: Path, revision: str = "") -> "ModelSource":
        return cls(revision, {path.name for path in folder.iterdir() if path.is_file()}, folder.joinpath)


def find_on_hub(name: str, revision: str | None) -> ModelSource:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    utils.disable_progress_bars()  # type: ignore[attr-defined]
    utils.logging.set_verbosity(logging.ERROR)
    try:
        # Downloads retry for minutes, so one short request first settles whether the hub is there.
        listing = hub.model_info(name, revision=revision, timeout=_ANSWER_SECONDS)
    except errors.HFValidationError:
        raise InputError(f"model {name}: no such folder, and not a hub name; check the path") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"model {name}: the hub has no revision {revision}; check `revision`") from None
    except Exception as error:  # the hub's client lets the errors of its HTTP library through
        return _cached(name, revision, error)

    names = {file.rfilename for file in listing.siblings or ()}
    first = next((file for file in _FIRST_FILES if file in names), None)
    if first is None:
        raise InputError(f"model {name}: it has no config.json; name a whole transformers model")
    # Asking by branch makes the cache remember the branch's commit, for runs without a network.
    commit = _download(name, first, revision).parent.name
    return ModelSource(commit, names, lambda file: _download(name, file, commit))


def _download(name: str, file: str, revision: str | None) -> Path:
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except errors.GatedRepoError:
        raise InputError(f"model {name}: it is gated; accept its terms on the hub and set HF_TOKEN") from None
    except Exception as error:
        raise InputError(
            f"model {name}: {file} could not be downloaded ({type(error).__name__}); "
            "check the network and the disk, or name a folder"
        ) from None


def _cached(name: str, revision: str | None, error: Exception) -> ModelSource:
    for file in _FIRST_FILES:
        if isinstance(config := hub.try_to_load_from_cache(name, file, revision=revision), str):
            return ModelSource.of_folder(Path(config).parent, Path(config).parent.name)
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        raise InputError(
            f"model {name}: no such folder, and the hub does not offer it; "
            "check the name, or set HF_TOKEN if it is private"
        ) from None
    raise InputError(
        f"model {name}: no such folder, no cached copy, and the hub is out of reach "
        f"({type(error).__name__}); check the network, or name a folder"
    ) from None
