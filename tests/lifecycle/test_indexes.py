"""Forgetting a person in the indexes that a state folder knows of."""

import shutil
from contextlib import closing

import pytest

from consortium import cli, files_holding
from reticent.retrieval import Document, Index
from reticent.site import local_consent
from reticent.site.state import SiteState


def note(subject, id="d1", text="zebra fever"):
    return Document(id, text, frozenset({"ward"}), subject=subject)


@pytest.fixture
def add(tmp_path):
    def add(*documents):
        folder = tmp_path / "index"
        index = Index(folder) if folder.exists() else Index.create(folder, tmp_path / "state", "bm25")
        with closing(index):
            return index.add(documents)

    return add


def test_an_index_that_another_has_replaced_is_named_as_out_of_reach(add, tmp_path):
    add(note("P7"))
    (tmp_path / "index").rename(tmp_path / "old")
    add(note("P7"))
    receipt = local_consent.forget(tmp_path / "state", "P7")
    assert [one.documents for one in receipt.indexes] == [1]
    assert ["moved or replaced" in one.why for one in receipt.unknown] == [True]


def test_documents_with_no_subject_are_named_as_unknown(add, tmp_path):
    add(note(""), note("P8", "d2"))
    (unknown,) = local_consent.forget(tmp_path / "state", "P7").unknown
    assert unknown.why == "1 of its documents name no subject"


@pytest.mark.parametrize("typed", ["McP7", "mcp7", " MCP7"])
def test_an_erasure_for_good_reaches_a_backup_however_the_id_is_typed(add, tmp_path, typed):
    add(note("McP7"))
    shutil.copytree(tmp_path / "index", tmp_path / "backup")
    add(note("P8", text="another's"))
    cli("index", "erase", tmp_path / "index", "--subject", typed, "--forever")
    shutil.rmtree(tmp_path / "index")
    (tmp_path / "backup").rename(tmp_path / "index")
    assert add(note("mcP7", "d2"), note("P8", "d3", "kept")).left_out == 1
    assert files_holding(tmp_path, "zebra") == []


def test_an_import_obeys_the_list_that_a_restored_silo_gets_back(add, tmp_path):
    add(note("P8"))
    SiteState(tmp_path / "state", "a").subjects.forget("P7")
    assert add(note("P7", "d2")).left_out == 1
