import json

import pytest
from typer.testing import CliRunner

from records.forms import write
from reticent.errors import InputError
from reticent_cli.commands.data import app


@pytest.fixture
def show(tmp_path):
    def run(content, *flags):
        path = write(tmp_path, "a.csv", content)
        return CliRunner().invoke(app, ["show", str(path), *flags], catch_exceptions=False).stdout

    return run


def column(show, cells, *flags):
    document = json.loads(show("id;dose\n" + "".join(f"1;{cell}\n" for cell in cells), "--json", *flags))
    return [row["dose"] for row in document["rows"]]


def test_json_is_one_document_with_what_was_detected(show):
    content = "sep=;\nExport\nID;MRN;Note;Weight\n001;007;café;72,5\n002;1.000;b;N/A\n".encode("cp1252")
    document = json.loads(show(content, "--json"))
    assert document["columns"] == ["ID", "MRN", "Note", "Weight"]
    assert document["rows"] == [
        {"ID": "001", "MRN": "007", "Note": "café", "Weight": "72.5"},
        {"ID": "002", "MRN": "1.000", "Note": "b", "Weight": None},
    ]
    expected = {"encoding": "cp1252", "delimiter": ";", "header_row": 3, "subject": "MRN", "rows": 2}
    assert document["detected"].items() >= expected.items()
    assert len(json.loads(show(content, "--json", "--limit", "1"))["rows"]) == 1


@pytest.mark.parametrize(
    "cells",
    [
        ["1234567.50", "-0.5", "1000", ""],
        ["1,234,567.50", "-0.5", "1,000", "NA"],
        ["1.234.567,50", "-0,5", "1.000", "-"],
        ["1\u202f234\u202f567,50", "−0,5", "1 000", "?"],
        ["1'234'567.50", "-0.5", "1'000", "None"],
        ["12,34,567.50", "-0.5", "1,000", "#N/A"],
    ],
)
def test_numbers_and_missing_values_read_the_same_in_any_notation(show, cells):
    assert column(show, cells) == ["1234567.50", "-0.5", "1000", None]


@pytest.mark.parametrize("cells", [["007", "7"], ["250.00", "250.0"], ["none", "Na", "-", "mild"]])
def test_codes_and_categories_stay_as_written(show, cells):
    assert column(show, cells) == cells


def test_an_ambiguous_number_is_not_guessed(show, caplog):
    assert column(show, ["1,234", "5"]) == ["1,234", "5"]
    assert "line 2: a number could have three decimals" in caplog.text
    assert column(show, ["1,234"], "--decimal", ",") == ["1.234"]
    assert column(show, ["1,234"], "--decimal", ".") == ["1234"]
    assert column(show, ["1,5", "1.5"]) == ["1,5", "1.5"]
    assert "mixes decimal points and commas" in caplog.text


def test_rows_of_units_and_totals_are_pointed_out(show, caplog):
    show("id,weight\n,kg\n1,70\n2,80\nTotal,150\n")
    assert "line 2: looks like units" in caplog.text
    assert "line 5: looks like totals" in caplog.text


def test_text_is_neither_markup_nor_an_escape(show):
    content = "id,text,\x1b[31mred\n1,[bold]x[/] \x1b[2J \x9b1m \u202e,a\n"
    assert "[bold]x[/] \\x1b[2J \\x9b1m \\u202e" in show(content)
    assert not set(show(content) + show(content, "--json")) & set("\x1b\x9b\u202e")


def test_an_unclear_column_does_not_stop_a_look_at_the_file(show):
    assert json.loads(show("note,body\na,b\n", "--json"))["detected"]["text"] is None
    assert json.loads(show("1,b\n", "--json", "--columns", "id, text"))["rows"] == [{"id": "1", "text": "b"}]


def test_a_bad_flag_is_named(show):
    with pytest.raises(InputError, match="--delimiter: give one character"):
        show("text\na\n", "--delimiter", "ab")
