import pytest

from reticent.errors import InputError
from reticent.records import read_records
from reticent.records.schema_rows import read_features
from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.settings.policy import Dataset
from reticent.settings.schema import Schema
from reticent.tasks.prompts import read_row

SCHEMA = """
name: loans
features:
  Income: {type: number, range: [0, 5e4]}
  Home owner: {type: category, values: [yes, no]}
label: {name: Repaid, values: [0, 1]}
"""
EXPECTED = [
    ({"Income": 1200.5, "Home owner": "no"}, "1"),
    ({"Income": None, "Home owner": "yes"}, "0"),
    ({"Income": 30.0, "Home owner": None}, "1"),
]
FORMS = {
    "clean": "Income,Home owner,Repaid\n1200.5,no,1\n,yes,0\n30,,1\n",
    "no header": "1200.5,no,1\r\n,yes,0\r\n30,,1\r\n\r\n",
    "case and order": " REPAID ,name,home_owner,income\n1.0,Al, No ,1200.5\n0,Bo,YES,n/a\n1,Cy,?,30\n",
    "decimal commas": "Loans\n\nIncome;Home owner;Repaid\n1.200,5;no;1\nNA;yes;0\n30;unknown;1\n",
    "unlabelled row": "Income,Home owner,Repaid\n1200.5,no,1\n7,no,\n,yes,0\n30,,1\n",
    "json": '{"Income": 1200.5, "Home owner": "no", "Repaid": 1}\n{"Home owner": "yes", "Repaid": 0}\n'
    '{"Income": 30, "Repaid": 1}\n',
}


@pytest.fixture
def schema():
    return parse_settings(SCHEMA, Schema, origin="schema")


def read_rows(dataset, schema, **options):
    return read_records(dataset, Job.model_validate({"task": "table", "schema": schema}), **options)


def saved(folder, text, **flags):
    (folder / "table.csv").write_bytes(text.encode())
    return Dataset(path=folder / "table.csv", **flags)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, schema, tmp_path):
    records = read_rows(saved(tmp_path, FORMS[form]), schema)
    assert [(read_row(record.prompt), record.text) for record in records] == EXPECTED


@pytest.mark.parametrize("text", ["Income,Home owner\n9e9,no\n", "9e9,no\n", "9e9,no,1\n"])
def test_features_need_no_label_and_are_clipped(text, schema, tmp_path):
    assert list(read_features(saved(tmp_path, text), schema)) == [{"Income": 5e4, "Home owner": "no"}]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,no,1\n2,secret,0\n", "line 3: `Home owner` has a value"),
        ("1.5,no,1\nsecret,no,0\n", "line 3: `Income` is not a number"),
        ("1,no,secret\n", "line 2: `Repaid` has a value"),
        ('"1,200",no,1\n', "--decimal"),
    ],
)
def test_a_bad_cell_is_named_and_not_quoted(rows, cause, schema, tmp_path):
    with pytest.raises(InputError, match=cause) as refusal:
        list(read_rows(saved(tmp_path, "Income,Home owner,Repaid\n" + rows), schema))
    assert "secret" not in str(refusal.value)


def test_a_row_of_units_or_no_row_at_all_is_pointed_out(schema, tmp_path, caplog):
    assert len(list(read_features(saved(tmp_path, "Income,Home owner\n-,-\n5,no\n"), schema))) == 2
    assert "line 2: the first of 1 row(s) with no feature's value" in caplog.text
    with pytest.raises(InputError, match="no rows"):
        list(read_features(saved(tmp_path, "Income,Home owner\n"), schema))


def test_a_rows_subject_does_not_depend_on_other_rows(schema, tmp_path):
    whole = [record.subject for record in read_rows(saved(tmp_path, "1,no,1\n2,no,0\n3,no,1\n"), schema)]
    assert [record.subject for record in read_rows(saved(tmp_path, "2,no,0\n3,no,1\n"), schema)] == whole[1:]


def test_a_rows_subject_does_not_depend_on_the_schema(schema, tmp_path):
    table = saved(tmp_path, "Income,Home owner,Repaid\n1,no,1\n900,yes,0\n")
    other = parse_settings(SCHEMA.replace("5e4", "10").replace("yes, no", "Yes, No"), Schema, origin="schema")
    assert [one.subject for one in read_rows(table, schema)] == [
        one.subject for one in read_rows(table, other)
    ]


def test_all_faults_of_a_schema_come_at_once():
    text = """
name: x
features:
  a: {type: number, range: [5, 1]}
  b: {type: category, values: [No, " no"]}
  c: {type: category, range: [0, 1]}
label: {name: y, values: [only]}
"""
    with pytest.raises(InputError) as refusal:
        parse_settings(text, Schema, origin="schema")
    assert len(str(refusal.value).splitlines()) == 4


def test_equal_rows_are_different_people_unless_an_id_says_otherwise(schema, tmp_path):
    def people(text):
        return len({record.subject for record in read_rows(saved(tmp_path, text), schema)})

    assert people("Income,Home owner,Repaid\n1,no,1\n1,no,1\n") == 2
    assert people("id,Income,Home owner,Repaid\na,1,no,1\na,1,no,1\n") == 1


def test_no_row_makes_a_silo_refuse_anothers_schema(schema, tmp_path):
    table = saved(tmp_path, 'Income,Home owner,Repaid\n1.5,odd,1\nodd,no,0\n"2,5",no,1\n3,no,odd\n')
    rows = [list(read_row(record.prompt).values()) for record in read_rows(table, schema, lenient=True)]
    assert rows == [[1.5, None], [None, "no"], [2.5, "no"]]
