"""A restore never revives an erased passage."""

import shutil
import subprocess

import openai
import pytest

from members import command
from reticent.errors import InputError, PolicyError, UnavailableError
from reticent.identity import Role
from reticent.identity.keys import ApiKeys
from reticent.monitoring.actions import FILE, read_actions
from reticent.retrieval import Document, Index
from reticent.retrieval.remote import RemoteIndex
from reticent.simulation.ports import free_addresses
from serving_clients import openai_client
from sites import eventually

DOCUMENTS = [Document(name, f"cough Zqx{name}", frozenset({"public"}), subject=f"P{name}") for name in "xyz"]


@pytest.fixture
def curator(site):
    return RemoteIndex(site.addresses["retriever"], site.members.credential("a", Role.CURATOR))


def found(curator):
    return sorted(hit.id for hit in curator.search(["cough"], 5)[0])


def refusal(curator, words):
    with pytest.raises(UnavailableError) as raised:
        found(curator)
    return words in str(raised.value)


def on_disk(site, *folders):
    files = (path for folder in folders for path in (site.folder / folder).rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


@pytest.mark.parametrize("how", ["restore", "snapshot", "automatic"])
def test_an_erased_passage_stays_erased(site, curator, tmp_path, how):
    (https,) = free_addresses(1)
    site.configure("retriever", serving={"https": https}, reconcile=how if how == "automatic" else "manual")
    folders = [site.folder / name for name in ("retriever", "index")]
    with site.serving("auditor"), site.serving("retriever"):
        eventually(lambda: curator.add(DOCUMENTS))
        site.run("backup", "retriever", "--out", tmp_path / "backup")
        curator.erase("id", "x")
        curator.erase("subject", "Py")
    for folder, part in zip(folders, ("state", "index"), strict=True):
        shutil.rmtree(folder)
        if how == "snapshot":
            shutil.copytree(tmp_path / "backup" / part, folder)
    if how != "snapshot":
        site.run("restore", "retriever", tmp_path / "backup")
    assert b"Zqxx" in on_disk(site, "index")
    with site.serving("retriever"):
        eventually(lambda: refusal(curator, "until it has compared"))
        key = ApiKeys(site.folder / "pki").issue(Role.READER)[0]
        with (
            openai_client(https, site.folder / "pki", key=key) as client,
            pytest.raises(openai.InternalServerError, match="until it has compared"),
        ):
            client.models.list()
        with site.serving("auditor"):
            if how != "automatic":
                eventually(lambda: refusal(curator, "reticent reconcile retriever"))
                with pytest.raises(PolicyError, match="reticent reconcile"):  # as a silo would, to train
                    Index(folders[1], state=tmp_path / "elsewhere")
                assert "2 fact(s)" in site.run("reconcile", "retriever")
                assert b"Zqxx" not in on_disk(site, "index")
            assert eventually(lambda: found(curator)) == ["z"]
    assert not any(word in on_disk(site, "index", "retriever", "auditor") for word in (b"Zqxx", b"Zqxy"))
    assert "reconciled" in [one.action for one, _ in read_actions(folders[0] / FILE)]


def test_without_its_auditor_it_erases_and_searches_but_gives_no_receipt(site, curator):
    with site.serving("retriever"):
        with site.serving("auditor"):
            eventually(lambda: curator.add(DOCUMENTS))
        with pytest.raises(UnavailableError, match="no receipt"):
            curator.erase("id", "x")
        assert found(curator) == ["y", "z"]
        with site.serving("auditor"):
            assert eventually(lambda: curator.erase("id", "x")).signature


def test_a_retriever_with_no_auditor_is_not_backed_up(site, tmp_path):
    site.configure("retriever", auditor=None)
    with pytest.raises(InputError, match="names no `auditor`"):
        site.run("backup", "retriever", "--out", tmp_path / "backup")


def test_sigterm_stops_it_cleanly(site, curator):
    site.configure("retriever", auditor=None)
    with subprocess.Popen(command("serve", "retriever", "--config", site.config("retriever"))) as process:
        try:
            eventually(lambda: curator.add(DOCUMENTS))
        finally:
            process.terminate()
    assert process.returncode == 0
    assert [one.action for one, _ in read_actions(site.folder / "retriever" / FILE)][-1] == "stopped"
