import hmac
import random
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from reticent.errors import InputError, UnavailableError
from reticent.records import Prepared, Record, prepare, read_records
from reticent.records.partition import partition
from reticent.records.preparation import declared_size
from reticent.settings.policy import Dataset

KEY = bytes(range(32))


def notes(count, per_subject=1):
    return [Record(str(n), f"p{n // per_subject}", f"note {n}") for n in range(count)]


def split(records, folder, key=KEY, deduplicate=True, holdout=None):
    return prepare(records, folder, key=key, deduplicate=deduplicate, holdout=holdout)


def test_the_split_is_the_keyed_hash_of_the_subject(tmp_path):
    records = notes(900, 3)
    held = {r for r in records if int.from_bytes(hmac.digest(KEY, r.subject.encode(), "sha256")) < 2**254}
    prepared = split(records, tmp_path, holdout=0.25)
    assert set(prepared.held_out) == held
    assert set(prepared.train) == set(records) - held
    assert (prepared.train_subjects, prepared.held_out_subjects) == (300 - len(held) // 3, len(held) // 3)
    assert set(split(records, tmp_path, key=bytes(32), holdout=0.25).held_out) != held
    assert set(split(notes(1200, 3), tmp_path, holdout=0.25).held_out) > held


@pytest.mark.parametrize(
    ("count", "per_subject", "held"),
    [(0, 1, 0), (1, 1, 0), (51, 1, 25), (500, 1, 100), (490, 7, 245), (900, 3, 300), (210, 70, 70)],
)
def test_the_default_holds_out_100_subjects_but_never_over_half(tmp_path, count, per_subject, held):
    prepared = split(notes(count, per_subject), tmp_path)
    assert (len(prepared.held_out), len(prepared.train)) == (held, count - held)


def test_the_default_is_a_tenth_of_enough_data(tmp_path):
    records = notes(3000)
    assert list(split(records, tmp_path).held_out) == list(split(records, tmp_path, holdout=0.1).held_out)
    assert len(split(records, tmp_path, holdout=0).train) == 3000


@pytest.mark.parametrize("deduplicate", [True, False])
@pytest.mark.parametrize("holdout", [None, 0.4])
def test_no_text_or_subject_is_on_both_sides_in_any_row_order(tmp_path, deduplicate, holdout):
    draw = random.Random(0)
    records = [
        Record(str(n), f"{draw.choice('pP')}{draw.randrange(150)}", f"note {draw.randrange(500)}")
        for n in range(700)
    ]
    prepared = split(records, tmp_path, deduplicate=deduplicate, holdout=holdout)
    train, held = list(prepared.train), list(prepared.held_out)
    assert len(held) >= 100
    assert not {r.text for r in train} & {r.text for r in held}
    assert not {r.subject.lower() for r in train} & {r.subject.lower() for r in held}
    assert {r.text for r in train + held} == {r.text for r in records}
    assert len(train) + len(held) + prepared.duplicates == 700
    assert (len({r.text for r in train}) == len(train)) == deduplicate
    draw.shuffle(records)
    again = split(records, tmp_path, deduplicate=deduplicate, holdout=holdout)
    assert (list(again.train), list(again.held_out)) == (train, held)


def test_duplicates_differ_only_in_unicode_form_and_white_space(tmp_path):
    texts = ["café fine", "cafe\u0301\u00a0 \ufb01ne\n", "ca\u200bfé\tfine", "cafe fine"]
    prepared = split([Record("1", "p", text) for text in texts], tmp_path, holdout=0)
    assert (len(prepared.train), prepared.duplicates) == (2, 2)


def test_a_side_is_a_sequence_for_any_thread_even_after_a_new_preparation(tmp_path):
    train = split(notes(300), tmp_path).train
    expected = list(train)
    split(notes(5), tmp_path)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train.__getitem__, range(200))) == expected
    assert (train[-1], train[10:2:-3]) == (expected[-1], expected[10:2:-3])
    with pytest.raises(IndexError):
        train[200]


def test_prepared_records_are_for_their_owner_alone(tmp_path):
    folder = tmp_path / "what? 100% #1"
    folder.mkdir(mode=0o755)
    record = Record("'", '"', "'); DROP TABLE train; --\0")
    assert list(split([record], folder).train) == [record]
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_a_crash_leaves_nothing_half_made(tmp_path):
    script = """
import os, pathlib, sys
from reticent.records import Record, prepare
def records():
    yield from (Record("1", "p", f"lost {n} " * 200) for n in range(3000))
    os.kill(os.getpid(), 9)
prepare(records(), pathlib.Path(sys.argv[1]), key=bytes(32), deduplicate=True, holdout=None)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="no prepared records"):
        Prepared.open(tmp_path)
    assert len(split(notes(10), tmp_path).train) == 5
    assert not any(b"lost" in path.read_bytes() for path in tmp_path.rglob("*"))


def test_a_failed_preparation_keeps_the_one_before(tmp_path):
    def broken():
        yield from notes(50)
        raise InputError("a ragged row")

    before = list(split(notes(10), tmp_path).train)
    with pytest.raises(InputError):
        split(broken(), tmp_path)
    assert list(Prepared.open(tmp_path).train) == before


def test_a_newer_or_damaged_store_is_refused(tmp_path):
    split(notes(10), tmp_path)
    path = tmp_path / "records.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="upgrade"):
        Prepared.open(tmp_path)
    path.write_bytes(b"x" * 4096)
    with pytest.raises(InputError, match="damaged"):
        Prepared.open(tmp_path)
    with pytest.raises(UnavailableError, match="cannot write"):
        split(notes(10), path / "under-a-file")


def test_the_declared_size_has_two_figures():
    assert list(map(declared_size, [0, 7, 99, 125, 994, 995, 2357])) == [0, 7, 99, 130, 990, 1000, 2400]


def test_dealing_is_even_whole_and_the_same_in_any_row_order(tmp_path):
    records = notes(300, 4) + [Record(f"00{n}", f"00{n}", f'"é"\n\u2028{n}') for n in range(7)]
    paths = [tmp_path / name / "records.jsonl" for name in "abc"]
    counts = partition(records + records[:20], paths, deduplicate=True)
    parts = [list(read_records(Dataset(path=path, dealt=True))) for path in paths]
    assert sorted(counts) == [102, 102, 103]
    assert counts == list(map(len, parts))
    assert {record for part in parts for record in part} == set(records)
    assert sum(len({record.subject for record in part}) for part in parts) == 75 + 7
    assert not any(path.stat().st_mode & 0o077 for path in paths)
    written = [path.read_bytes() for path in paths]
    partition(reversed(records), paths, deduplicate=True)
    assert [path.read_bytes() for path in paths] == written
    assert sum(partition(records + records[:20], paths, deduplicate=False)) == 327


def test_dealing_needs_a_subject_for_each_silo(tmp_path):
    with pytest.raises(InputError, match="2 subject"):
        partition(notes(10, 5), [tmp_path / name for name in "abc"], deduplicate=True)
