"""A revocation ends an answer that is under way, and every question is in the action log."""

import shutil
import threading

import openai
import pytest

from members import Members
from reticent.errors import PolicyError
from reticent.identity import Role, TrustStore
from reticent.inference.remote import InferenceServicer
from reticent.monitoring.actions import FILE, read_actions
from reticent.v1.inference_pb2 import StreamResponse


def test_revoking_a_key_ends_its_stream(site):
    key, entry = site.keys.issue(Role.READER)
    client = site.serve().client(key=key)
    chunks = client.completions.create(model="echo", prompt="Zqxnote wait for more", stream=True)
    assert [next(chunks).choices[0].text for _ in range(2)] == ["Zqxnote ", "wait "]
    site.keys.revoke(entry)
    site.backend.asked[0].cancelled.set()
    with pytest.raises(openai.APIError, match="revoked"):
        next(chunks)
    logged = [(one.who, one.details.get("status")) for one, _ in read_actions(site.pki / FILE)]
    assert logged[1:] == [("the reader of a", None), ("unverified", "refused")]
    assert (site.pki / FILE).read_text().count(site.keys.name(key)) == 2
    assert not any(secret in (site.pki / FILE).read_text() for secret in (key, "Zqxnote"))


def test_dropping_a_member_ends_its_stream(site, monkeypatch):
    dropped = threading.Event()

    def stream(*_):
        yield StreamResponse(text="before")
        dropped.wait(60)
        yield StreamResponse(text="after")

    monkeypatch.setattr(InferenceServicer, "Stream", stream)
    pieces = site.serve().inference("b").stream("x", 2)
    assert next(pieces).text == "before"
    TrustStore(site.pki).drop("b")
    dropped.set()
    with pytest.raises(PolicyError, match="no root is pinned"):
        next(pieces)


def test_https_follows_a_replaced_root(site, tmp_path):
    site.serve()
    shutil.copytree(Members(tmp_path / "new", ["a"]).pki("a"), site.pki, dirs_exist_ok=True)
    assert site.client(pem=site.pki / "reader.pem").models.list().data
