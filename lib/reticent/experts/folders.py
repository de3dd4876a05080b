"""Experts without a service: attached in their runs' folders, and asked there."""

from collections.abc import Sequence
from pathlib import Path

from reticent.experts.attachment import FOLDER, Attachment, Terms
from reticent.experts.llm import FrozenLlm
from reticent.experts.released import open_expert
from reticent.experts.router import Panel, Seat
from reticent.experts.word_embedder import Meanings


def open_panel(
    runs: Sequence[Path],
    *,
    model: str | None = None,
    encoder: str | None = None,
    allow_unenforced: bool = False,
) -> Panel:
    """`model` and `encoder` say where those lie now, if not where they did at attaching."""
    experts = [open_expert(run, allow_unenforced=allow_unenforced) for run in runs]
    terms, *_ = [Terms.of(run / FOLDER) for run in runs]
    llm = FrozenLlm(model) if model else FrozenLlm(terms.llm.name, terms.llm.revision or None)
    meanings = Meanings(encoder) if encoder else Meanings(terms.encoder.name, terms.encoder.revision or None)
    seats = [
        Seat(expert, Attachment.read(run / FOLDER, expert.schema, llm, meanings), provenance)
        for run, (expert, provenance) in zip(runs, experts, strict=True)
    ]
    return Panel(llm, meanings, seats)
