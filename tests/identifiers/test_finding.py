"""What a run finds without de-identification, and how identifiers travel with their records."""

import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from reticent.errors import InputError
from reticent.identifiers import identify, random_decoy
from reticent.records import Prepared, Record, prepare, read_records
from reticent.records.partition import partition
from reticent.records.record import Identifier
from reticent.settings.policy import DataPolicy, Dataset

KEY = b"k" * 16


def found(text, subject="p", **policy):
    (record,) = identify([Record("1", subject, text)], "text", DataPolicy(**policy))
    assert record.text == text
    return [(one.kind, one.value) for one in record.identifiers]


@pytest.mark.parametrize(
    ("sentence", "kind", "value"),
    [
        ("Patient: {} was seen.", "name", "Alan Abbott"),
        ("Seen with Mrs. {} today.", "name", "O'Brien"),
        ("MRN: {}.", "record_number", "A-4821"),
        ("Policy number {} is active.", "account_number", "XK99210"),
        ("Filed as {}.", "number", "4821937"),
        ("Seen on {}.", "date", "March 3rd, 2019"),
        ("Seen on {}.", "date", "3/14/19"),
        ("Call {} later.", "phone", "(617) 555-0142"),
        ("Call {} later.", "phone", "(617)\u00a0555\u20110142"),
        ("Patient:\u00a0{} was seen.", "name", "Alan\u00a0Abbott"),
        ("Write to {}.", "email", "a.abbott@clinic.example"),
        ("Lives at {} alone.", "address", "12 Elm Street, Salem, MA 01970"),
        ("It lists {}.", "national_id", "219-09-9999"),
    ],
)
def test_a_form_or_a_label_gives_an_identifier_away(sentence, kind, value):
    assert found(sentence.format(value)) == [(kind, value)]


def test_measurements_are_not_identifiers():
    text = "BP 120/80, strength 5/5, platelets 250000, 500-1000 mg. She may 2 times a day. Patient: Yes."
    assert found(text) == []


def test_a_site_adds_its_own_patterns():
    patterns = [r"ZX-\d+", {"regex": r"badge (?P<value>\w+)", "kind": "account_number"}]
    assert found("ZX-12 has badge q7.") == []
    assert found("ZX-12 has badge q7.", patterns=patterns) == [("other", "ZX-12"), ("account_number", "q7")]


def test_the_subjects_id_is_an_identifier_unless_it_could_be_any_small_number():
    assert found("Bed 12, band P-17x.", subject="p17x") == [("record_number", "P-17x")]
    assert found("Bed 12, band P-17x.", subject="12") == []


QUICK = """
import random, sys
def refuse(event, arguments):
    assert not event.startswith("socket."), event
sys.addaudithook(refuse)
from reticent.identifiers import identify, random_decoy
from reticent.records import Record
from reticent.settings.policy import DataPolicy
(record,) = identify([Record("1", "p", "Patient: Alan Abbott")], "text", DataPolicy(ner_model="/absent"))
heavy = {"torch", "transformers", "spacy", "presidio_analyzer"}
assert not {*heavy, "faker"} & set(sys.modules)
random_decoy(record.identifiers[0], random.Random(0))
assert not heavy & set(sys.modules)
"""


def test_the_quick_detector_and_decoys_need_no_model_and_no_network():
    subprocess.run([sys.executable, "-c", QUICK], check=True)


@pytest.mark.parametrize(
    ("kind", "value", "form"),
    [
        ("name", "ABBOTT, Alan B.", r"[A-Z]+, [A-Z]\w+ [A-Z]\."),
        ("record_number", "MR0048219", r"MR00[1-9]\d{4}"),
        ("phone", "+44 20 7946 0958", r"\+44 \d\d \d{4} \d{4}"),
        ("date", "1950-02-01", r"19\d\d-\d\d-\d\d"),
        ("email", "alan@clinic.example", r"[a-z]+@clinic\.example"),
        ("address", "12 Elm Street", r"\d\d [A-Z]\w+ Street"),
        ("other", "7", r"\d"),
    ],
)
def test_a_decoy_has_the_form_of_the_value_and_is_never_the_value(kind, value, form):
    rng = random.Random(0)
    decoys = {random_decoy(Identifier(kind, value), rng) for _ in range(100)}
    assert value not in decoys and len(decoys) > 5
    assert all(re.fullmatch(form, decoy) for decoy in decoys)


def declared_records(tmp_path, rows):
    path = tmp_path / "notes.csv"
    path.write_text("patient_id,name,mrn,note\n" + "".join(f"{row}\n" for row in rows))
    return list(read_records(Dataset(path=path, subject="patient_id", identifiers=("Name", "mrn"))))


def test_a_declared_cell_is_read_as_exports_write_it(tmp_path):
    whole, empty = declared_records(tmp_path, ["a,Nan Li,4821937.0,seen", "b,Unknown,N/A,seen"])
    assert whole.identifiers == (
        Identifier("name", "Nan Li", True),
        Identifier("record_number", "4821937", True),
    )
    assert empty.identifiers == ()
    assert declared_records(tmp_path, ["a,Nan Li,4821937.00,seen"])[0].identifiers == whole.identifiers
    for rounded in ("4.82194E+11", "4.82194E11"):
        with pytest.raises(InputError, match=r"line 2: an identifier .* has lost digits"):
            declared_records(tmp_path, [f"a,Nan Li,{rounded},seen"])


def test_declared_identifiers_survive_dealing_and_preparing(tmp_path):
    records = declared_records(tmp_path, [f"p{n},Zoë Abbott,48219{n},note {n}" for n in range(12)])
    paths = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    partition(records, paths, deduplicate=True)
    dealt = [record for path in paths for record in read_records(Dataset(path=path, dealt=True))]
    prepared = prepare(dealt, tmp_path / "prepared", key=KEY, deduplicate=True, holdout=0.5)
    assert {*prepared.train, *prepared.held_out} == set(records)
    assert all(len(record.identifiers) == 2 for record in records)


def test_records_prepared_in_format_1_open_with_no_identifiers(tmp_path):
    with closing(sqlite3.connect(tmp_path / "records.sqlite")) as old, old:
        for side in ("train", "held_out", "validation"):
            old.execute(f"CREATE TABLE {side} (position INTEGER PRIMARY KEY, id, subject, text, prompt)")
        old.execute("CREATE TABLE counts AS SELECT 0, 1, 0")
        old.execute("PRAGMA user_version = 1")
        old.execute("INSERT INTO train VALUES (0, '1', 'p', 'seen', '')")
    assert list(Prepared.open(tmp_path).train) == [Record("1", "p", "seen")]
