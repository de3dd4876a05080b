"""The one way from a path to a model that Reticent trained: check its evidence, load it, and check again."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from reticent.errors import InputError
from reticent.identity import TrustStore
from reticent.models.manifest import MANIFEST, Manifest
from reticent.release.evidence import Release, check_release
from reticent.release.lineage import withdrawn_ancestors
from reticent.release.run_folder import RunFolder
from reticent.tables.expert import Expert
from reticent.tasks import ModelTask

if TYPE_CHECKING:
    from reticent.models import OpenModel

log = logging.getLogger(__name__)


def open_release(path: Path | str, trust: TrustStore | None, *, allow_unenforced: bool = False) -> Release:
    """With no `trust`, the recorded roots are believed: that shows the files agree, but not who signed."""
    run = RunFolder.resolve(path)
    run.check_merged()
    return check_release(run.path, trust, allow_unenforced=allow_unenforced)


def open_for_user(
    path: Path | str, pki: Path | None, recorded_roots: bool, allow_unenforced: bool
) -> Release:
    """Against the institution's own roots where they are at hand, with a warning for what is not shown."""
    trust = RunFolder.resolve(path).trust(pki, recorded_roots)
    release = open_release(path, trust, allow_unenforced=allow_unenforced)
    if trust is None:
        log.warning(
            "the verdicts were checked against the roots that the run itself records, which does not show "
            "who signed them; for a run from elsewhere, pin the contributors' roots and give --pki"
        )
    if release.decision == "unenforced":
        log.warning("this model did not pass an audit that a site waived, and may give records away")
    if ancestors := withdrawn_ancestors(release.folder.parent):
        log.warning("this model goes on from the withdrawn release %s", ", ".join(ancestors))
    return release


def task_of(release: Release) -> ModelTask:
    if (manifest := Manifest.read(release.folder / MANIFEST)) is None:
        raise InputError(
            f"{release.folder} is not a language model or a classifier; a table's expert is used through "
            "`reticent expert`, and a retriever's reader through `reticent index`"
        )
    return manifest.recipe.task


def load_model(release: Release, base: Path | None = None) -> "OpenModel":
    """A language model or a classifier. `base` is where its base model lies now."""
    task_of(release)
    from reticent.models import open_model

    model = open_model(release.folder, base=base)
    release.check_loaded(model.identity)
    return model


def load_expert(release: Release) -> Expert:
    expert = Expert.read(release.folder)
    release.check_loaded(None)
    return expert
