"""Experts without a service: attached in their runs' folders, and asked there."""

from collections.abc import Sequence

from reticent.experts.attachment import FOLDER, Attachment, AttachmentManifest
from reticent.experts.llm import FrozenLlm
from reticent.experts.released import expert_of
from reticent.experts.router import ExpertRouter, LoadedExpert
from reticent.experts.word_embedder import WordEmbedder
from reticent.release.evidence import Release


def open_router(releases: Sequence[Release], *, model: str | None, encoder: str | None) -> ExpertRouter:
    """`model` and `encoder` say where those lie now, if not where they did at attaching."""
    experts, runs = [expert_of(one) for one in releases], [one.folder.parent for one in releases]
    terms, *_ = [AttachmentManifest.of(run / FOLDER) for run in runs]
    llm = FrozenLlm(model) if model else FrozenLlm(terms.llm.name, terms.llm.revision or None)
    embedder = (
        WordEmbedder(encoder) if encoder else WordEmbedder(terms.encoder.name, terms.encoder.revision or None)
    )
    loaded = [
        LoadedExpert(expert, Attachment.read(run / FOLDER, expert.schema, llm, embedder), provenance)
        for run, (expert, provenance) in zip(runs, experts, strict=True)
    ]
    return ExpertRouter(llm, embedder, loaded)
