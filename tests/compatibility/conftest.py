import shutil
import tarfile

import pytest
from huggingface_hub import constants

from compatibility.released import RELEASES, Stores
from reticent.recovery import witness


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def unpacked(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(release / "stores.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    return folder


@pytest.fixture
def stores(release, unpacked, tmp_path, monkeypatch):
    root = shutil.copytree(unpacked, tmp_path / "stores").resolve()
    monkeypatch.chdir(root)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(root / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(witness, "RETRY_SECONDS", 0.05)
    return Stores(root, release)


@pytest.fixture
def unmoved(stores, monkeypatch):
    """The local state folders resolve to where the release had them, since a run's fingerprint covers that.

    Their files are still read and written in the test's copy.
    """
    kind = type(stores.root)
    resolve, old_root = kind.resolve, kind(stores.facts["written_at"])
    places = {state: old_root / "local" / state.name for state in stores.root.glob("local/state*")}

    def as_written(path, strict=False):
        resolved = resolve(path, strict)
        return places.get(resolved, resolved)

    monkeypatch.setattr(kind, "resolve", as_written)
    return stores
