"""An erased passage is gone from the disk, and a crash loses nothing."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from members import Members
from reticent.errors import InputError, PolicyError, RunError
from reticent.identity import Role
from reticent.retrieval.receipts import Receipt, sign_receipt
from reticent.retrieval.splitting import PassageSize, split
from retrieval import crashing
from retrieval.parts import WordEmbedder, bytes_in, document, held, make_index, reopen


def traces(one):
    """Its id, its subject, its title, a word of each passage, and a piece of each vector."""
    pieces = split(one, PassageSize())
    vectors = WordEmbedder().passages([piece.encoded for piece in pieces])
    names = [one.id, one.subject, one.title, *(piece.passage.text.split()[0] for piece in pieces)]
    return [name.encode() for name in names if len(name) > 5] + [vector.tobytes()[:16] for vector in vectors]


@pytest.mark.parametrize("method", ["exact", "compressed", "bm25", "hybrid"])
def test_a_byte_search_finds_neither_the_text_nor_the_vector(tmp_path, method):
    index, draw = make_index(tmp_path / "index", method), random.Random(0)

    def version(mark, n):
        text = f"{mark}x{n}x " * draw.choice([3, 40, 300])
        return document(f"Docid{n}x", text, title=f"Title{n}x", subject=f"Person{n % 20}x")

    first, second = ([version(mark, n) for n in range(200)] for mark in ("First", "Second"))
    index.add(first)
    assert index.search(["Firstx3x"])[0]
    index.add(second[::2])
    before = bytes_in(tmp_path)
    assert all(trace in before for trace in traces(second[4]))
    assert index.erase("subject", "Person4x").documents == 10
    assert index.erase("id", "Docid3x").documents == 1
    after = bytes_in(tmp_path)
    for n in (3, *range(4, 200, 20)):
        left = {trace for trace in traces(first[n]) + traces(second[n]) if trace in after}
        assert left <= {b"Person3x"}  # who has other documents
    assert b"Firstx6x" not in after  # it was replaced
    assert b"Secondx6x" in after
    assert "Docid3x" not in {hit.id for hit in index.search(["Firstx3x"], k=1000)[0]}


@pytest.mark.parametrize("action", ["add", "erase"])
def test_kill_9_at_any_write_leaves_a_whole_index_with_every_acknowledged_change(tmp_path, action):
    old = document("old", "Oldtext " * 250, subject="pat")
    index = make_index(tmp_path / "original/index")
    index.add([old, document("other", "Othertext"), document("gone", "Gonetext")])
    index.erase("id", "gone")
    before = held(index, ["heart"])
    index.close()
    kept = [document("other", "Othertext"), *(crashing.NEW if action == "add" else [])]
    after = sorted(
        (p.id, p.part, p.text) for one in kept for p in (s.passage for s in split(one, PassageSize()))
    )
    tests = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, crashing.__file__, tmp_path, action], env=tests, check=True, timeout=300)
    outcomes = []
    for copy in (tmp_path / "copies").iterdir():
        index = reopen(copy / "index")
        outcomes.append(held(index, ["heart"]))
        assert outcomes[-1] in ([after] if (copy / "acknowledged").exists() else [before, after])
        absent = crashing.NEW if outcomes[-1] == before else [old]
        assert not [trace for one in absent for trace in traces(one) if trace in bytes_in(copy)]
        index.add([document("later", "Latertext")])
        assert len(held(index, ["heart"])) == len(outcomes[-1]) + 1
        index.close()
    assert min(outcomes.count(before), outcomes.count(after)) > 5


def test_erasures_are_applied_again_after_a_backup_is_restored(tmp_path):
    folder = tmp_path / "index"
    index = make_index(folder)
    index.add(document(f"d{n}", f"Secret{n}", subject=subject) for n, subject in enumerate("aabcc"))
    shutil.copytree(folder, tmp_path / "backup")
    index.add([document("d2", "Secret2", subject="a"), document("d1", "corrected", subject="z")])
    index.erase("subject", "a")
    index.erase("id", "d3")
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    with pytest.raises(RunError, match="replaced while it was open"):
        held(index)
    restored = reopen(folder)
    assert [word for word in range(5) if f"Secret{word}".encode() in bytes_in(folder)] == [4]
    restored.add([document("d3", "given again", subject="a")])
    assert [id for id, _, _ in held(reopen(folder))] == ["d3", "d4"]


@pytest.mark.parametrize("named", [None, "state", "moved", "mistyped"])
def test_a_backup_finds_the_erasures_that_were_logged_after_its_logs_moved(tmp_path, named):
    folder = tmp_path / "index"
    make_index(folder).add([document("a", "Secret", subject="7.0")])
    shutil.copytree(folder, tmp_path / "backup")
    assert reopen(folder, state=tmp_path / "moved").erase("subject", "7").documents == 1
    shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
    assert not held(reopen(folder, state=named and tmp_path / named))


@pytest.mark.parametrize("lost", ["state", "moved"])
def test_an_index_does_not_open_without_its_erasure_log_unless_told_to(tmp_path, lost):
    folder = tmp_path / "index"
    make_index(folder).add([document("a", "text")])
    shutil.copytree(folder, tmp_path / "backup")
    reopen(folder, state=tmp_path / "moved")
    shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / lost)
    for state in (None, tmp_path / "empty"):
        with pytest.raises(InputError, match="--new-log"):
            reopen(folder, state=state)
    reopen(folder, new_log=True)
    assert held(reopen(folder))


def test_an_erasure_reaches_a_copy_at_another_path_only_when_asked(tmp_path, caplog):
    index = make_index(tmp_path / "index")
    index.add([document("a", "Secret")])
    shutil.copytree(tmp_path / "index", tmp_path / "copy")
    index.erase("id", "a")
    assert held(reopen(tmp_path / "copy"))
    assert "reticent index reapply" in caplog.text
    assert reopen(tmp_path / "copy", every_copy=True).reapplied == 1
    assert b"Secret" not in bytes_in(tmp_path)


def test_the_erasure_log_cannot_be_kept_where_a_restore_would_roll_it_back(tmp_path):
    make_index(tmp_path / "index")
    with pytest.raises(InputError, match="outside it"):
        reopen(tmp_path / "index", state=tmp_path / "index/logs")


def test_one_change_rewrites_only_its_own_extent_and_freed_space_is_used_again(tmp_path):
    index, file = make_index(tmp_path / "index"), tmp_path / "index/passages.bin"
    index.add(document(f"d{n}", f"text {n}") for n in range(300))
    before = file.read_bytes()
    index.erase("id", "d7")
    index.add([document("new", "text")])
    assert sum(a != b for a, b in zip(before, file.read_bytes(), strict=True)) < 256


def test_the_access_log_says_who_read_a_document_and_holds_no_text(tmp_path):
    index = make_index(tmp_path / "index")
    index.add([document("Docid1", "Diagnosis", "heart", subject="Person1")], who="curator")
    index.search(["Querywords"], ["heart"], who="ada")
    index.search(["Querywords"], who="bob")
    index.erase("subject", "Person1", who="curator")
    touched = [(entry["who"], entry["action"]) for entry in index.accesses("Docid1")]
    assert touched == [("curator", "add"), ("ada", "read"), ("curator", "erase")]
    assert not [word for word in (b"Docid", b"Diagnosis", b"Person", b"Query") if word in bytes_in(tmp_path)]


def test_a_receipt_verifies_only_as_its_retriever_signed_it(tmp_path):
    members, index = Members(tmp_path, ["a"]), make_index(tmp_path / "index")
    index.add([document("1", "text", subject="007")])
    erased, credential = index.erase("subject", "007"), members.credential("a", Role.RETRIEVER)
    receipt = Receipt.parse(sign_receipt(credential, erased).model_dump_json(), "it")
    assert receipt.verify(credential.trust) == credential.principal
    assert (receipt.name, receipt.documents) == ("007", 1)
    assert "trained weights" in receipt.note
    namesake = Members(tmp_path / "other", ["a"]).credential("a", Role.RETRIEVER)
    for forged in (
        receipt.model_copy(update={"name": "7"}),
        sign_receipt(members.credential("a", Role.CURATOR), erased),
        sign_receipt(namesake, erased),
    ):
        with pytest.raises(PolicyError):
            forged.verify(credential.trust)


def test_a_newer_format_is_refused(tmp_path):
    make_index(tmp_path / "index").close()
    sqlite3.connect(tmp_path / "index/index.sqlite").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match="upgrade"):
        reopen(tmp_path / "index")
