"""Opens a reader by its name. What Reticent trained answers only while its verdicts stand."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reticent.errors import InputError, WithheldError
from reticent.identity import TrustStore
from reticent.inference.interface import Scores
from reticent.models import manifest
from reticent.models.files import BaseIdentity, find_source
from reticent.models.opening import open_model
from reticent.release.evidence import Release
from reticent.release.loading import open_release
from reticent.release.run_folder import AUDITED, RunFolder
from reticent.retrieval.answering import Reader
from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import Answer, Hit
from reticent.retrieval.index import Index
from reticent.retrieval.reader.causal import CausalReader
from reticent.retrieval.reader.endpoint import EndpointReader
from reticent.retrieval.reader.raffle import MANIFEST, RaffleReader
from reticent.settings.retrieval import ReaderEndpoint
from reticent.tasks import TASKS


@dataclass(frozen=True)
class _Released:
    """A later audit, or a revocation, withdraws it with no restart."""

    reader: Reader
    release: Release

    def query_encoder(self, base: bool) -> Callable[[Sequence[str]], Vectors] | None:
        return self.reader.query_encoder(base)

    def answer(self, question: str, passages: list[Hit], max_new_tokens: int, base: bool) -> Answer:
        self.release.check_still_stands()
        return self.reader.answer(question, passages, max_new_tokens, base)

    def score(self, question: str, passages: list[Hit], answers: Sequence[str], base: bool) -> list[Scores]:
        self.release.check_still_stands()
        return self.reader.score(question, passages, answers, base)


def open_reader(
    name: str | ReaderEndpoint,
    index: Index,
    *,
    trust: TrustStore | None = None,
    allow_unenforced: bool = False,
) -> Reader:
    """`name` is a T5 or a causal model, on the hub or in a folder, or else a run's folder.

    Nobody signed a merged export's weights, so the audited ones in it are read instead.
    """
    if isinstance(name, ReaderEndpoint):
        return EndpointReader(name)
    if not RunFolder.resolve(name).has_evidence:
        return RaffleReader(name) if _is_encoder_decoder(name) else _causal(name)[0]
    release = open_release(name, trust, allow_unenforced=allow_unenforced)
    reader: Reader
    if (release.folder / MANIFEST).exists():
        reader = model = RaffleReader.load(release.folder, index)
        identity = model.identity
    else:
        reader, identity = _causal(str(release.folder))
    release.check_loaded(identity)
    return _Released(reader, release)


def _causal(name: str) -> tuple[CausalReader, BaseIdentity]:
    model = open_model(name)
    if not TASKS[model.task].writes_prose:
        raise InputError(
            f"model {name}: it does not write text, so it cannot be a reader; name one that does"
        )
    return CausalReader(model, chat=TASKS[model.task].is_chat), model.identity


def _is_encoder_decoder(name: str) -> bool:
    source = find_source(name, None)
    if {manifest.MANIFEST, MANIFEST, f"{AUDITED}/verdicts.json"} & set(source.names) or Path(
        name, "report.json"
    ).exists():
        raise WithheldError(
            f"model {name}: Reticent trained it, so it needs its verdicts; name its run's folder"
        )
    try:
        config = json.loads(source.fetch("config.json").read_bytes()) if "config.json" in source.names else {}
        return bool(config.get("is_encoder_decoder") or "t5" in config.get("model_type", ""))
    except (OSError, ValueError, AttributeError, TypeError):
        return False  # the causal loader says what is wrong
