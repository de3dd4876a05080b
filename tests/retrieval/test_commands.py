"""`reticent index` on a folder, in this process."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from reticent.errors import InputError
from reticent_cli.main import app
from retrieval.parts import bytes_in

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
    monkeypatch.setenv("RETICENT_STATE", str(tmp_path / "state"))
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
    (home / "guides/sepsis.md").write_text("# Sepsis\n\n" + "Check the pulse often. " * 80 + "Give fluids.")
    assert index("add", "ix", "guides", "--readers", "public") == {"documents": 1, "passages": 2}
    (hit,) = index("search", "ix", "fluids")["results"][0]["passages"]
    assert (hit["id"], hit["part"], hit["section"], hit["metadata"]["type"]) == ("sepsis", 2, "Sepsis", "md")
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
        (("search", "ix", "a", "--subject", " "), "give a subject"),
        (("search", "ix", "a", "--subject", "P1", "--subject", "P2"), "one --subject"),
        (("search", "ix", "a", "--where", "year>=2020"), "only equal values"),
        (("search", "ix", "a", "--where", "ward"), "KEY=VALUE"),
        (("search", "ix", "a", "--reranker", "some/model"), "for the method hybrid"),
        (("add", "ix", "notes.csv", "--language", "german"), "keeps the language"),
        (("add", "new", "notes.csv", "--method", "bm25", "--language", "elvish"), "no stemmer"),
        (("add", "new", "notes.csv", "--method", "bm25", "--passage-tokens", 0), "16 to 512"),
        (("sync", "ix", "notes.csv", "--where", "ID = 8"), "--source"),
        (("erase", "ix"), "one --id or one --subject"),
        (("erase", "ix", "--id", "8", "--id", "9"), "one --id or one --subject"),
    ],
)
def test_bad_arguments_are_refused(home, arguments, cause):
    with pytest.raises(InputError, match=cause):
        index(*arguments)


def listed(*arguments):
    return [one["id"] for one in index("list", "ix", *arguments)["documents"]]


def test_search_and_list_are_limited_by_subject_metadata_and_groups(home):
    rows = "a,heart,P7,ICU,2020.0\nb,heart,P7;P8,Ward 3,2021\nc,heart,P9,ICU,2021\n"
    (home / "more.csv").write_text(f"id,text,subject,unit,year\n{rows}")
    index("add", "ix", "more.csv", "--readers", "public", "--metadata", "unit,year")
    for limits, ids in (
        (("--subject", "p7"), ["a", "b"]),
        (("--subject", "P8"), ["b"]),
        (("--where", "Unit = icu"), ["a", "c"]),
        (("--where", "year=2020"), ["a"]),
        (("--where", "unit=ICU", "--where", "year=2021"), ["c"]),
        (("--where", "unit=ICU", "--subject", "P8"), []),
    ):
        assert sorted(found("heart", *limits)[0]) == listed(*limits) == ids
    assert (found("heart", "--subject", "P2"), listed("--subject", "P2")) == ([[]], ["9"])
    assert listed("--groups", "ward 3") == ["007", "8", "a", "b", "c"]
    (one,) = index("list", "ix", "--subject", "P8")["documents"]
    assert (one["subjects"], one["metadata"]["unit"], one["source"]) == (
        ["P7", "P8"],
        "Ward 3",
        str(home / "more.csv"),
    )


def test_sync_erases_only_what_its_own_source_no_longer_has(home):
    (folder := home / "guides").mkdir()
    for name in ("kept", "changed", "gone", "unreadable"):
        (folder / f"{name}.md").write_text(f"Zq{name} text")
    index("sync", "ix", "guides", "--readers", "public")
    shutil.copytree(home / "ix", home / "backup")
    (folder / "changed.md").write_text("Other words")
    (folder / "unreadable.md").write_text("")
    (folder / "gone.md").unlink()
    counts = index("sync", "ix", "guides", "--readers", "public")
    assert counts == {"documents": 2, "passages": 2, "replaced": 1, "unchanged": 1, "removed": 1}
    left = ["007", "8", "9", "changed", "kept", "unreadable"]
    assert listed() == left
    assert b"Zqgone" not in bytes_in(home / "ix") and b"Zqchanged" not in bytes_in(home / "ix")
    shutil.rmtree(home / "ix")
    shutil.copytree(home / "backup", home / "ix")
    assert listed() == left
    shutil.rmtree(folder)
    folder.mkdir()  # as a share that is not mounted looks
    with pytest.raises(InputError):
        index("sync", "ix", "guides", "--readers", "public")
    assert listed() == left


def test_replacing_a_document_from_elsewhere_or_with_other_readers_is_a_warning(home, caplog):
    for name in ("cardio", "onco"):
        (home / name).mkdir()
        (home / name / "protocol.md").write_text(f"The {name} protocol")
        counts = index("add", "ix", name, "--readers", name)
    assert counts == {"documents": 1, "passages": 1, "replaced": 1, "new_source": 1, "new_readers": 1}
    assert "from another source" in caplog.text and "other readers" in caplog.text


def test_an_erased_person_comes_back_with_a_warning_and_not_at_all_after_forever(home, caplog):
    index("erase", "ix", "--subject", "P1")
    assert index("add", "ix", "notes.csv")["erased_before"] == 1
    assert "are back after" in caplog.text
    index("erase", "ix", "--subject", "P1", "--forever")
    assert index("add", "ix", "notes.csv")["left_out"] == 1
    (home / "more.csv").write_text("id,text,subject\n8,With no subject,\nshared,With another,P5; p1\n")
    assert index("add", "ix", "more.csv", "--readers", "public")["left_out"] == 2
    assert listed() == ["007", "9"]
    (home / "more.csv").write_text("id,text,subject\n007,It was hers all along,P1\n")
    assert index("add", "ix", "more.csv", "--readers", "public")["left_out"] == 1
    assert listed() == ["9"] and b"Wash" not in bytes_in(home / "ix")


def test_new_readers_of_a_document_are_not_told_its_earlier_subject(home):
    (home / "more.csv").write_text("id,text\n8,x\n")
    index("add", "ix", "more.csv", "--readers", "clerks")
    assert [one["subjects"] for one in index("list", "ix", "--groups", "clerks")["documents"]] == [[], []]
    assert index("erase", "ix", "--subject", "P1")["documents"] == 1


def test_sync_keeps_the_documents_of_a_subfolder_that_became_a_link(home):
    (home / "guides/sub").mkdir(parents=True)
    for name in ("top.md", "sub/inner.md"):
        (home / "guides" / name).write_text("Text")
    index("sync", "ix", "guides", "--readers", "public")
    (home / "guides/sub").symlink_to((home / "guides/sub").rename(home / "moved"))
    assert index("sync", "ix", "guides", "--readers", "public")["removed"] == 0


@pytest.mark.parametrize(
    ("subject", "name", "erased"),
    [
        ("P0042;P0077", "P0042", 1),
        ("P0042; P0077", "P0077", 1),
        ("P0042, P0077", "P0077", 1),
        ("P0042|P0077", "P0042", 1),
        ("Doe, Jane", "Doe, Jane", 1),
        ("Doe, Jane", "Doe", 0),
        ("1,234", "234", 0),
        ("1|42", "1", 0),
        ("17, 42", "42", 1),
        ("P0042;P0077", "P0042;P0077", 1),
    ],
)
def test_a_document_is_erased_by_any_of_its_subjects_also_once_added_again_with_none(
    home, subject, name, erased
):
    for cell in (subject, ""):
        (home / "one.jsonl").write_text(json.dumps({"id": "x", "text": f"Seen{len(cell)}", "subject": cell}))
        index("add", "ix", "one.jsonl", "--readers", "public")
    assert index("erase", "ix", "--subject", name)["documents"] == erased


def test_words_keep_their_vowel_signs_and_match_by_their_stems(home):
    (home / "more.csv").write_text(
        "id,text\nheart,दिल की जाँच\nlentils,दाल खाएँ\ndose,Take 2.5 mg\nother,Take 5 or 2\n"
    )
    index("add", "ix", "more.csv", "--readers", "public")
    assert [found(query)[0] for query in ("दिल", "2.5", "washing hand")] == [["heart"], ["dose"], ["007"]]
