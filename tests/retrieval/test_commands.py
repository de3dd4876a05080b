"""`reticent index` on a folder, in this process."""

import json
import random

import pytest
from typer.testing import CliRunner

from reticent.errors import InputError
from reticent.retrieval.documents import split
from reticent_cli.main import app
from retrieval.parts import bytes_in, document

NOTES = """\
ID;Title;Text;Readers;Patient ID
007;Leaflet;Wash your hands.;public;
8;;Her heart murmur is mild.;"Cardiology ; ward 3";P1
9;;His heart is enlarged.;cardiology;P2
"""


def index(*arguments):
    done = CliRunner().invoke(app, ["index", *map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def found(*arguments):
    return [[hit["id"] for hit in one["passages"]] for one in index("search", "ix", *arguments)["results"]]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.csv").write_text(NOTES)
    assert index("add", "ix", "notes.csv", "--method", "bm25") == {"documents": 3, "passages": 3}
    return tmp_path


def test_add_search_restrict_and_erase(home):
    (home / "queries.txt").write_bytes("heart\r\n\r\nleaflet\r\n".encode("utf-16"))
    assert found("--queries", "queries.txt") == [[], ["007"]]
    assert found("heart", "--groups", "WARD 3") == [["8"]]
    assert found("heart murmur", "--groups", "x,cardiology", "-k", 1) == [["8"]]
    (home / "again.jsonl").write_text('{"id": 8, "text": "Her heart murmur is mild.", "readers": ["x"]}\n')
    index("add", "ix", "again.jsonl")
    assert found("heart", "--groups", "ward 3") == [[]]
    receipt = index("erase", "ix", "--subject", "P2")
    assert receipt["documents"] == 1
    assert b"enlarged" not in bytes_in(home / "ix")
    (home / "receipt.json").write_text(json.dumps(receipt))
    assert index("verify", "receipt.json")["erasure"] == receipt["erasure"]
    assert [entry["action"] for entry in index("log", "ix", "--id", "9")["entries"]] == ["add", "erase"]
    assert index("reapply", "ix") == {"erasures": 0}


def test_the_readers_flag_fills_in_for_an_empty_cell_only(home):
    (home / "more.csv").write_text("id,text,readers\n1,leaflet,\n2,biopsy,oncology\n")
    index("add", "ix", "more.csv", "--readers", "public")
    assert found("leaflet biopsy") == [["1", "007"]]
    (home / "more.csv").write_text("id,text,readers\n3,biopsy,none\n")
    with pytest.raises(InputError, match="placeholder"):
        index("add", "ix", "more.csv", "--readers", "public")


def test_a_folder_of_markdown_is_split_into_passages(home):
    (home / "guides").mkdir()
    (home / "guides/sepsis.md").write_text("# Sepsis\n\n" + "Check the pulse often. " * 70 + "Give fluids.")
    assert index("add", "ix", "guides", "--readers", "public") == {"documents": 1, "passages": 2}
    (hit,) = index("search", "ix", "fluids")["results"][0]["passages"]
    assert (hit["id"], hit["part"]) == ("sepsis", 2)
    assert hit["text"].startswith("Check the pulse")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("id,text\n1,Zqxnote\n", "no readers"),
        ("id,text,readers\n1,Zqxnote,public\n2,Zqxnote,N/A\n", "line 3: the document has no readers"),
        ("id,text,readers\n1,Zqxnote,public\n,Zqxnote,public\n", "line 3: the document has no id"),
        (
            "id,text,readers\n1,Zqxnote,public\n1,Zqxnote two,public\n",
            "line 3: an earlier row has the same id",
        ),
        ('id,text,readers\n1,Zqxnote,"CN=Heart,DC=org"\n', "LDAP"),
        ("id,text,readers\n1,Zqxnote,['heart']\n", "commas or semicolons"),
        ("text,readers\nZqxnote,public\n", "--id"),
    ],
)
def test_a_file_with_a_fault_adds_nothing(home, rows, cause):
    (home / "bad.csv").write_text(rows)
    for target in ("ix", "new"):
        with pytest.raises(InputError, match=cause) as refusal:
            index("add", target, "bad.csv")
    assert "Zqxnote" not in str(refusal.value)
    assert b"Zqxnote" not in bytes_in(home / "ix")
    assert not (home / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("search", "ix", "a", "-k", 0), "from 1 to 1,000"),
        (("search", "ix", "a", "-k", 1001), "from 1 to 1,000"),
        (("ask", "ix", "a", "-k", 101), "from 0 to 100"),
        (("search", "ix", "a" * 4097), "4,096 characters"),
        (("search", "ix", " "), "is empty"),
        (("search", "ix"), "either"),
        (("search", "elsewhere", "a"), "not an index"),
        (("search", "ix", "a", "--method", "exact"), "holds no vectors"),
        (("search", "127.0.0.1:1", "a", "--groups", "cardiology"), "only from the caller's certificate"),
        (("add", ".", "notes.csv"), "holds something else"),
        (("erase", "ix"), "one --id or one --subject"),
        (("erase", "ix", "--id", "8", "--id", "9"), "one --id or one --subject"),
    ],
)
def test_bad_arguments_are_refused(home, arguments, cause):
    with pytest.raises(InputError, match=cause):
        index(*arguments)


def test_splitting_keeps_every_character_once_in_passages_of_bounded_size():
    draw = random.Random(0)
    for _ in range(40):
        text = "a" + "".join(
            draw.choices(
                ["word ", "end. ", "\n", "心", "x" * 700, " " * 900],
                k=draw.randrange(600),
                weights=[200, draw.choice([0, 20]), 2, draw.choice([0, 300]), 1, 1],
            )
        )
        passages = [passage.text for passage in split(document("1", text))]
        assert "".join("".join(passages).split()) == "".join(text.split())
        assert all(0 < len(passage) <= 2000 and len(passage.split()) <= 200 for passage in passages)
