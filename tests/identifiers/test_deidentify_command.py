"""`reticent data deidentify`, and `--deidentify` on a run."""

import csv
import json
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from typer.testing import CliRunner

from members import WORDS
from reticent.errors import InputError
from reticent.identifiers import identify
from reticent.records import read_records
from reticent.settings.policy import DataPolicy, Dataset
from reticent.site.state import SiteState
from reticent.training.transformer_trainer import TransformerTrainer
from reticent_cli.main import app

NOTES = """\
patient_id,name,mrn,seen,attending,ward,weight,note
7,Alan Abbott,4821937,2019-03-04,Kwame Okafor,west,71.50,"Abbott (482-1937) came on March 4, 2019."
7,Alan Abbott,4821937,2019-03-14,Kwame Okafor,east,,"Alan left with Priya. Call 617-555-0142."
8,Zoë Zeller,5550001,2020-01-01,Priya Okafor,west,60,"ZOE ZELLER is well."
"""
SECRETS = re.compile(
    r"(?i)alan|abbott|482-?1937|2019-03|march 4|kwame|okafor|priya|0142|zo[eë]|zeller|5550001"
)
DECLARED, SUBJECT = ("--identifiers", "name,mrn"), ("--subject", "patient_id")
KEY = b"k" * 32


@pytest.fixture(autouse=True)
def home(tmp_path, ner_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.csv").write_text(NOTES)
    Path("site.yaml").write_text(f"data: {{ner_model: {ner_folder}}}\n")
    SiteState(tmp_path / "state", "local")
    with closing(sqlite3.connect("state/site.sqlite")) as database, database:  # so that surrogates are seeded
        database.execute("UPDATE secrets SET value = ? WHERE name = 'holdout'", (KEY,))


def arguments(file="notes.csv", out="out.csv", state="state"):
    return ["data", "deidentify", file, "--out", out, "--site", "site.yaml", "--state", state]


def deidentify(*flags, **files):
    done = CliRunner().invoke(app, [*arguments(**files), *flags], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def rows_of(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file))


OFFLINE = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os._exit(99)
sys.addaudithook(refuse)
from reticent_cli.main import main
main()
"""


@pytest.mark.slow
def test_the_command_uses_no_network_and_prints_one_document_with_no_cell():
    Path("notes.csv").write_text(NOTES.replace("is well", "is at zz@clinic.example or www.clinic.example"))
    command = [sys.executable, "-c", OFFLINE, *arguments(), *DECLARED, *SUBJECT, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == {
        "out": "out.csv",
        "rows": 3,
        "replaced": {"name": 10, "record_number": 4, "date": 4, "phone": 1, "email": 1},
        "subject": "patient_id",
        "declared": ["name", "mrn"],
        "searched": ["seen", "attending", "note"],
        "unchanged": ["ward", "weight"],
        "doubtful": [],
    }
    assert not SECRETS.search(done.stdout + done.stderr + Path("out.csv").read_text())
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_columns_and_text_agree_and_the_rest_is_kept():
    assert "No detector finds every identifier" in deidentify(*DECLARED, *SUBJECT).stdout
    first, second, other = rows = rows_of("out.csv")
    assert [(row["ward"], row["weight"]) for row in rows] == [("west", "71.50"), ("east", ""), ("west", "60")]
    assert all(first[key] == second[key] != other[key] for key in ("patient_id", "name", "mrn"))
    (given, last), mrn = first["name"].split(), first["mrn"]
    assert first["note"].startswith(f"{last} ({mrn[:3]}-{mrn[3:]}) came") and second["note"].startswith(given)
    assert (date.fromisoformat(second["seen"]) - date.fromisoformat(first["seen"])).days == 10


def test_the_copy_has_the_surrogates_of_training_under_the_same_secret_only(ner_folder):
    dataset = Dataset(path=Path("notes.csv"), subject="patient_id", identifiers=("name", "mrn"))
    trained = identify(
        read_records(dataset), "text", DataPolicy(deidentify=True, ner_model=str(ner_folder)), KEY
    )
    deidentify(*DECLARED, *SUBJECT, out="out.jsonl")
    deidentify(*DECLARED, *SUBJECT, state="another")
    notes = [row["note"] for row in rows_of("out.jsonl")]
    assert notes == [record.text for record in trained] != [row["note"] for row in rows_of("out.csv")]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_chats_and_nested_columns_are_covered(form):
    chat = [{"role": "user", "content": "Is Zoë in?"}, {"role": "assistant", "content": "Ask Kwame."}]
    if form == "csv":  # the JSON in the cell spells the name with an escape
        with Path("in.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("subject", "name", "messages"), (1, "Zoë Zeller", json.dumps(chat))])
    else:
        Path("in.jsonl").write_text(
            json.dumps({"subject": 1, "who": {"name": "Zoë Zeller"}, "messages": chat})
        )
    deidentify("--identifiers", "name" if form == "csv" else "who.name", file=f"in.{form}", out=f"out.{form}")
    (row,) = rows_of(f"out.{form}")
    turns = json.loads(row["messages"]) if form == "csv" else row["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"]
    assert turns[0]["content"] == f"Is {row.get('who', row)['name'].split()[0]} in?"
    assert not SECRETS.search(json.dumps([row, turns], ensure_ascii=False))


def test_undeclared_columns_that_look_like_identifiers_are_pointed_out():
    assert json.loads((done := deidentify(*SUBJECT, "--json")).stdout)["doubtful"] == ["name", "mrn"]
    assert "not declared: name, mrn" in done.stderr


def test_the_policy_can_declare_the_columns():
    with Path("site.yaml").open("a") as file:
        file.write("datasets: {notes: {path: notes.csv, subject: patient_id, identifiers: [name, mrn]}}\n")
    deidentify()
    assert not SECRETS.search(Path("out.csv").read_text())


def test_people_whose_short_numbers_get_the_same_surrogate_stay_apart():
    Path("in.csv").write_text("mrn,note\n" + "".join(f"{n},was seen\n" for n in range(1, 31)))
    deidentify("--identifiers", "mrn", file="in.csv")
    assert len({row["mrn"] for row in rows_of("out.csv")}) == 30


def test_the_input_is_never_overwritten():
    Path("link.csv").symlink_to("notes.csv")
    for out in ("notes.csv", "link.csv"):
        with pytest.raises(InputError, match="never overwritten"):
            deidentify(*SUBJECT, out=out)
    assert Path("notes.csv").read_text() == NOTES


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("notes.csv", NOTES + '9,Alan Abbott,1,,,,,"Abbott', "line 5"),
        ("notes.csv", NOTES.replace(",5550001,", ",5.55E+11,"), "line 4: an identifier"),
        ("notes.csv", NOTES.replace("name,", "who,"), "no column `name`"),
        ("notes.csv", NOTES.partition("\n")[2], "--columns"),
        ("site.yaml", "data: {ner_model: /absent}", "`data.ner_model`"),
    ],
    ids=["open quote", "lost digits", "no such column", "no header", "no model"],
)
def test_a_fault_writes_nothing_and_quotes_no_record(file, content, cause, caplog):
    Path(file).write_text(content)
    with pytest.raises(InputError, match=cause) as fault:
        deidentify(*DECLARED, *SUBJECT)
    assert not SECRETS.search(str(fault.value) + caplog.text)
    assert {path.name for path in Path().iterdir()} == {"notes.csv", "site.yaml", "state"}


def test_a_run_trains_on_surrogates_and_reports_what_it_replaced(tiny_folder, monkeypatch):
    rng, trained, encode = random.Random(0), [], TransformerTrainer.encode
    words = (" ".join(rng.choices(WORDS, k=8)) for _ in range(220))
    lines = (f"p{n},Alan Abbott,48219{n},abbott 48219{n} and Priya: {some}\n" for n, some in enumerate(words))
    Path("notes.csv").write_text("patient_id,name,mrn,note\n" + "".join(lines))
    Path("job.yaml").write_text(f"task: text\nmodel: {tiny_folder}\nrounds: 1\n")
    with Path("site.yaml").open("a") as file:
        file.write("audit: {enforce: false, canaries: 10}\n")

    def watched(self, records, *rest):
        trained.extend(records := list(records))
        return encode(self, records, *rest)

    monkeypatch.setattr(TransformerTrainer, "encode", watched)
    run = "train job.yaml --data notes.csv --out run --site site.yaml --state state --deidentify --json"
    done = CliRunner().invoke(app, [*run.split(), *DECLARED, *SUBJECT], catch_exceptions=False)
    data = json.loads(done.stdout)["silos"]["local"]["data"]
    assert data["deidentified"] and data["identifiers"]["record_number"] == 220
    assert len(trained) == 220 + 2 * 10
    stored = [path.read_bytes().decode(errors="ignore") for path in Path("run").rglob("*") if path.is_file()]
    for text in (*(record.text for record in trained), *stored, done.stdout, done.stderr):
        assert not re.search(r"(?i)abbott|priya| 48219\d", text)
