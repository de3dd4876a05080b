"""Experts without a service: attached in their runs' folders, and asked there."""

from collections.abc import Sequence
from pathlib import Path

from reticent.experts.attachment import FOLDER, Attachment, AttachmentManifest
from reticent.experts.llm import FrozenLlm
from reticent.experts.released import open_expert
from reticent.experts.router import ExpertRouter, LoadedExpert
from reticent.experts.word_embedder import WordEmbedder


def open_router(
    runs: Sequence[Path],
    *,
    model: str | None = None,
    encoder: str | None = None,
    allow_unenforced: bool = False,
) -> ExpertRouter:
    """`model` and `encoder` say where those lie now, if not where they did at attaching."""
    experts = [open_expert(run, allow_unenforced=allow_unenforced) for run in runs]
    terms, *_ = [AttachmentManifest.of(run / FOLDER) for run in runs]
    llm = FrozenLlm(model) if model else FrozenLlm(terms.llm.name, terms.llm.revision or None)
    embedder = (
        WordEmbedder(encoder) if encoder else WordEmbedder(terms.encoder.name, terms.encoder.revision or None)
    )
    seats = [
        LoadedExpert(expert, Attachment.read(run / FOLDER, expert.schema, llm, embedder), provenance)
        for run, (expert, provenance) in zip(runs, experts, strict=True)
    ]
    return ExpertRouter(llm, embedder, seats)
