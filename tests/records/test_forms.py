import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from records.forms import FORMS, delimited, workbook, write
from reticent.normalization import group_names, match_name
from reticent.records import Record, read_records
from reticent.records.sources.formats import read_table
from reticent.settings.policy import Dataset

HEADER = ["id", "patient_id", "note"]
seeded = settings(
    max_examples=10, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def tables(*awkward):
    pieces = st.sampled_from(["fever", "Müller", "café", "5 €", " ", ",", ";", "|", '"', "'", "\\", *awkward])
    text = st.lists(pieces, min_size=1, max_size=12).map("".join).map(str.strip).filter(bool)
    pairs = st.lists(
        st.tuples(st.sampled_from(["007", "7", "1e3", "P-1", "0"]), text), min_size=1, max_size=8
    )
    return pairs.map(lambda rows: [[f"{number:03}", *row] for number, row in enumerate(rows)])


def read(path, **options):
    return [[r.id, r.subject, r.text] for r in read_records(Dataset(path=path, **options))]


@pytest.mark.parametrize("form", FORMS)
@seeded
@given(rows=tables("\n", "\t"))
def test_every_form_gives_the_same_records(tmp_path, form, rows):
    assert read(write(tmp_path, form, FORMS[form]([HEADER, *rows]))) == rows


@seeded
@given(rows=tables("\n", "\t"), delimiter=st.sampled_from(",;\t|"))
def test_a_file_with_no_header_is_read_with_given_names(tmp_path, rows, delimiter):
    rows = [*rows, ["900", "1", "a"]]  # one row alone can be split in two ways
    assert read(write(tmp_path, "bare.data", delimited(rows, delimiter)), columns=HEADER) == rows


@seeded
@given(rows=tables())
def test_bare_quotes_in_tsv_are_text(tmp_path, rows):
    rows = [*rows, ["900", "1", '"opens and never closes'], ["901", "2", 'is 5 foot 10"']]
    text = "".join("\t".join(row) + "\n" for row in [HEADER, *rows])
    assert read(write(tmp_path, "bare.tsv", text)) == rows


@seeded
@given(rows=tables("\n", "\t"), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_a_folder_of_text_files_gives_the_same_records(tmp_path_factory, rows, encoding):
    folder = tmp_path_factory.mktemp("notes")
    for name, subject, text in rows:
        write(folder, f"{subject}/{name}.txt", (text + "\n").replace("\n", "\r\n").encode(encoding))
    write(folder, ".DS_Store", b"\0")
    expected = [[f"{subject}/{name}", subject, text] for name, subject, text in rows]
    assert sorted(read(folder, subject="folder")) == sorted(expected)


@pytest.mark.parametrize("form", ["comma.csv", "tab.tsv", "lines.json", "list.json", "table.parquet"])
def test_a_note_of_megabytes_is_read_whole(tmp_path, form):
    rows = [["1", "007", 'She said "no",\nthen left. ' * 80_000 + "End."], ["2", "008", "Short."]]
    assert read(write(tmp_path, form, FORMS[form]([HEADER, *rows]))) == rows


def test_one_accent_in_the_last_row_decides_the_encoding(tmp_path):
    rows = [[str(n), "1", "plain " * 200 + "text"] for n in range(400)] + [["x", "2", "café"]]
    assert read(write(tmp_path, "late.csv", delimited([HEADER, *rows]).encode("cp1252"))) == rows


@pytest.mark.parametrize(("header", "row"), [("text", None), ("Notes", None), ("utterance", 1)])
def test_one_column_keeps_its_commas_and_its_first_row(tmp_path, header, row):
    texts = ["Fever, then a cough at night", "Pain, mostly in the left knee", "Rash, gone after a week"]
    assert [
        text for *_, text in read(write(tmp_path, "one.csv", "\n".join([header, *texts])), header_row=row)
    ] == texts


def test_numbers_that_stand_for_ids_stay_whole(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"id": 12345678901234567890, "mrn": 7.0, "text": "a", "age": NaN}')
    assert read(path) == [["12345678901234567890", "7", "a"]]
    table = pyarrow.table({"id": [2**62 + 1, 2], "mrn": [7.0, 8.0], "text": [b"a", b"b"]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [[str(2**62 + 1), "7", "a"], ["2", "8", "b"]]


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    path = write(tmp_path, "a.xlsx", workbook([HEADER, [1, 7, "a_x000D_\nb"], [2, 7, "c"]]))
    book = openpyxl.load_workbook(path)
    book.active["B2"].number_format = "000"
    book.create_sheet("Empty")
    book.create_sheet("Read me", 0).append(["Exported on 1 May"])
    book.save(path)
    assert read(path) == [["1", "007", "a\nb"], ["2", "7", "c"]]


def test_text_may_be_nested_or_a_list_of_paragraphs(tmp_path):
    path = write(tmp_path, "a.json", json.dumps({"9": {"parts": ["a", "b"], "case": {"input": "c\ud83d"}}}))
    assert read(path, text="parts")[0][::2] == ["9", "a\n\nb"]
    assert read(path, text="case.input")[0][2] == "c\ufffd"


def test_a_key_of_only_the_last_record_is_a_column(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"text": "a"}\n' * 500 + '{"Text": "b", "mrn": "007"}\n')
    assert read_table(path).columns == ("text", "mrn")
    assert read(path)[-1] == ["501", "007", "b"]


def test_an_unnamed_index_column_does_not_hide_the_header(tmp_path):
    table = read_table(write(tmp_path, "a.csv", ",text\n0,a\n1,b\n"))
    assert [row.cells for row in table] == [{"column 1": "0", "text": "a"}, {"column 1": "1", "text": "b"}]


def test_with_no_subject_column_a_subject_follows_its_text(tmp_path, caplog):
    first = read(write(tmp_path, "a.csv", "text\none\ntwo\n"))
    second = read(write(tmp_path, "b.csv", "text\ntwo\none\n"))
    assert [row[1] for row in first] == [row[1] for row in reversed(second)]
    assert first[0][1] != first[1][1]
    assert "each record is its own subject" in caplog.text


def test_skipped_rows_are_counted_aloud(tmp_path, caplog):
    path = write(
        tmp_path, "a.csv", "Zelda's ward\nid,subject,text\n1,a,kept\n\n,,\n2,b,\n3,c,NA\n4,NULL,Zelda\n"
    )
    assert [row[2] for row in read(path)] == ["kept", "Zelda"]
    for warning in (
        "1 row(s) above",
        "2 empty row(s)",
        "2 row(s) with no text",
        "1 record(s) have no subject",
    ):
        assert warning in caplog.text
    assert "Zelda" not in caplog.text


def test_a_record_does_not_print_itself():
    assert repr(Record("1", "007", "private")) == "Record()"


def test_categories_match_whatever_their_case_and_spacing():
    assert match_name(" general\u00a0 MEDICINE ", ["General Medicine", "Oncology"]) == "General Medicine"
    assert match_name("7", ["007"]) is None
    assert match_name("mg", ["Mg", "mg"]) == "mg"
    assert match_name("MG", ["Mg", "mg"]) is None


def test_group_names_follow_one_rule():
    assert group_names("Cardiology ;\u200bICU  staff,,") == group_names(["icu staff", "CARDIOLOGY"])
    assert group_names("Cardiology ; ICU  staff") == {"cardiology", "icu staff"}
    assert group_names(" ; ") == frozenset()
