"""Writes out a released model, its card and its evidence, whole or not at all."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from reticent.errors import InputError, WithheldError
from reticent.models.files import BaseIdentity, model_files
from reticent.models.manifest import MANIFEST, Manifest
from reticent.release.evidence import Release, model_digest
from reticent.release.model_card import model_card
from reticent.release.run_folder import AUDITED, MergedFiles
from reticent.storage.files import PARTIAL, full_disk_errors, refuse_unless_empty

_MERGEABLE = ("lora", "full")


def export_release(
    release: Release, out: Path, merged: bool | None, base: Path | None, fp32: bool = False
) -> None:
    refuse_unless_empty(out)
    run, manifest = release.folder.parent, Manifest.read(release.folder / MANIFEST)
    if out.resolve().is_relative_to(release.folder.resolve()):
        raise InputError(f"{out} lies inside the model's own folder; name another with --out")
    mergeable = manifest is not None and manifest.recipe.method.kind in _MERGEABLE
    if merged and not mergeable:
        raise InputError("only LoRA and full fine-tuning can be merged; leave out --merged")
    merged = mergeable if merged is None else merged
    if fp32 and not merged:
        raise InputError("--fp32 is for a merged export; leave it out")
    if (found := find_base(release, base)) is not None:
        release.check_base(found)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with (
        full_disk_errors(out, "export it again"),
        tempfile.TemporaryDirectory(prefix=PARTIAL, dir=out.resolve().parent) as scratch,
    ):
        # Everything is made from a copy that has been checked, whatever becomes of the run meanwhile.
        whole = audited = Path(scratch, AUDITED)
        shutil.copytree(release.folder, audited / "model")
        shutil.copy(run / "verdicts.json", audited)
        if model_digest(audited / "model") != release.candidate.model_digest:
            raise WithheldError(f"{release.folder} changed while it was copied; restore the audited model")
        if merged:
            from reticent.models import export_model

            whole = Path(scratch, "merged")
            release.check_base(export_model(audited / "model", whole, merged=True, base=base, fp32=fp32))
            MergedFiles.of(whole).write(audited / "export.json", mode=0o644)
            audited.rename(whole / AUDITED)
        (whole / "README.md").write_text(model_card(release, manifest, merged=merged), encoding="utf-8")
        whole.replace(out.resolve())


def find_base(release: Release, base: Path | None) -> BaseIdentity | None:
    """None if the model has no such base, or it is not at hand."""
    name, revision = str(base or release.candidate.base_model), release.candidate.base_revision or None
    if Manifest.read(release.folder / MANIFEST) is None:
        if base is not None:
            raise InputError("--base-model is for a language model or a classifier; leave it out")
        return None
    if (place := name if Path(name).is_dir() else _cached(name, revision)) is None:
        return None
    with model_files(place, None) as (_, identity):
        return replace(identity, name=name)


def _cached(name: str, revision: str | None) -> str | None:
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # a folder that is gone
        return None
    return str(Path(config).parent) if isinstance(config, str) else None
