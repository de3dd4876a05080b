"""Which files make up a base model, and the digests that identify it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from reticent.digests import files_digest
from reticent.errors import InputError
from reticent.models.hub import ModelSource, find_on_hub

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
# The first form that is whole is used, so a copy that lacks the redundant ones has the same digest.
_VOCABULARIES = (
    ("tokenizer.json",),
    ("vocab.json", "merges.txt"),
    ("tokenizer.model",),
    ("spiece.model",),
    ("vocab.txt",),
)
_TOKENIZER_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
GENERATION_CONFIG = "generation_config.json"
_COMPANIONS = (
    GENERATION_CONFIG,
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tekken.json",
    *(name for vocabulary in _VOCABULARIES for name in vocabulary),
)


@dataclass(frozen=True)
class BaseIdentity:
    """Equal digests mean the same model, whatever it is called and wherever it lies."""

    name: str
    revision: str  # the hub's commit; empty for a folder
    weights_digest: str  # covers config.json too
    tokenizer_digest: str


@contextmanager
def model_files(name: str, revision: str | None) -> Iterator[tuple[Path, BaseIdentity]]:
    """A temporary folder of links to just the files that the identity covers.

    Loading from it means that no pickle, Python file or stray adapter beside them can be read.
    """
    try:
        source = find_source(name, revision)
        weight_names, tokenizer_names = find_weight_names(name, source), find_tokenizer_names(name, source)
        tokenizer = {file: source.fetch(file) for file in tokenizer_names}
        weights = {file: source.fetch(file) for file in weight_names}
        identity = BaseIdentity(name, source.revision, files_digest(weights), files_digest(tokenizer))
    except OSError as error:
        raise InputError(f"model {name}: cannot read {error.filename}: {error.strerror}") from None
    with TemporaryDirectory(prefix="reticent-model-") as folder:
        for file, path in (weights | tokenizer).items():
            Path(folder, file).symlink_to(path.resolve())
        yield Path(folder), identity


def weight_files(folder: Path) -> list[Path]:
    """In a folder that `model_files` gave."""
    return sorted(folder.glob("*.safetensors"))


def companion_files(identity: BaseIdentity) -> dict[str, bytes]:
    """What other tools read beside the weights. Reticent does not, so no digest covers these."""
    source = find_source(identity.name, identity.revision or None)
    return {name: source.fetch(name).read_bytes() for name in _COMPANIONS if name in source.names}


def find_source(name: str, revision: str | None) -> ModelSource:
    folder = Path(name)
    if not folder.is_dir():
        return find_on_hub(name, revision)
    if revision:
        raise InputError(f"model {name}: a folder has no revisions; remove `revision`")
    return ModelSource.of_folder(folder)


def find_weight_names(name: str, source: ModelSource) -> list[str]:
    if "config.json" not in source.names:
        raise InputError(f"model {name}: it has no config.json; name a whole transformers model")
    if WEIGHTS in source.names:
        return ["config.json", WEIGHTS]
    if INDEX not in source.names:
        raise InputError(
            f"model {name}: it has no {WEIGHTS}, and pickled weights are never loaded; "
            "convert them to safetensors"
        )
    try:
        shards = set(json.loads(source.fetch(INDEX).read_bytes())["weight_map"].values())
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"model {name}: {INDEX} is damaged; get the model again") from None
    if not all(
        shard in source.names and "/" not in shard and shard.endswith(".safetensors") for shard in shards
    ):
        raise InputError(f"model {name}: {INDEX} lists a missing or foreign file; get the model again")
    return ["config.json", INDEX, *shards]


def find_tokenizer_names(name: str, source: ModelSource) -> list[str]:
    for vocabulary in _VOCABULARIES:
        if all(file in source.names for file in vocabulary):
            return [*vocabulary, *(file for file in _TOKENIZER_SETTINGS if file in source.names)]
    raise InputError(f"model {name}: it has no tokenizer; save one beside the weights")
