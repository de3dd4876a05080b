import pytest

from members import Members
from reticent.recovery import witness
from sites import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(witness, "RETRY_SECONDS", 0.05)
    return Site(Members(tmp_path, ["host", "a", "b"]), "a")
