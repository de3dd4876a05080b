"""Benchmarks' files, as they are published."""

import os
from collections import Counter
from pathlib import Path

import pytest

from reticent.errors import InputError
from reticent.evaluation.benchmark_files import read_answers, read_questions, read_references
from reticent.records.sources.formats import read_table
from reticent.settings.policy import Dataset

DATA = Path(os.environ.get("RETICENT_DATA", "../shared/data"))
public = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent; set RETICENT_DATA")


def questions(tmp_path, text, first=None, **flags):
    (tmp_path / "questions.csv").write_text(text)
    return read_questions(read_table(Dataset(path=tmp_path / "questions.csv", **flags)), first)


@public
@pytest.mark.parametrize(
    ("file", "count", "labels"),
    [
        ("medqa/phrases_no_exclude_test.jsonl.gz", 1273, 4),
        ("medqa/test.jsonl", 1273, 5),
        ("medqa/med_qa_5options_train.json", 1000, 5),
        ("medmcqa/dev.json.gz", 4183, 4),
        ("medmcqa/medmc_qa_train.json", 1000, 4),
        ("pubmedqa/ori_pqal.json.gz", 1000, 3),
        ("mmlu/test/anatomy_test.csv", 135, 4),
    ],
)
def test_every_question_is_read_and_every_label_is_some_answer(file, count, labels):
    found = read_questions(read_table(DATA / file))
    assert Counter(len(one.labels) for one in found) == {labels: count}
    assert {one.answer for one in found} == set(range(labels))


@public
def test_an_answer_points_at_its_own_text():
    table = read_table(DATA / "medqa/test.jsonl")
    assert [one.options[one.answer] for one in read_questions(table)] == [
        row.cells["answer"] for row in table
    ]


@public
def test_references_are_grouped_by_their_input():
    for file, inputs, references in (
        ("e2e/devset.csv", 547, 4672),
        ("dart/dart-v1.1.1-full-dev.json.gz", 2768, 6980),
    ):
        cases = read_references(read_table(DATA / file))
        assert (len(cases), sum(len(one.references) for one in cases)) == (inputs, references)
    for file, count, passages in (("xquad/xquad.en.json", 1190, 1), ("nq_open/NQ-open.dev.jsonl", 3610, 0)):
        assert Counter(len(one.passages) for one in read_answers(read_table(DATA / file))) == {
            passages: count
        }


def test_numbered_answers_are_never_guessed(tmp_path):
    text = "question,opa,opb,opc,cop\nFirst?,x,y,z,1\nSecond?,x,y,z,2\n"
    with pytest.raises(InputError, match="--first-option"):
        questions(tmp_path, text)
    assert [[one.answer for one in questions(tmp_path, text, first)] for first in (0, 1)] == [[1, 2], [0, 1]]
    assert [questions(tmp_path, f"{text}Third?,x,y,z,{last}\n")[0].answer for last in (0, 3)] == [1, 0]


def test_mmlus_own_files_have_letters_and_no_header(tmp_path):
    text = "Which vitamin?,B,A,None,0,A\nHow many?,1,2,3,4,D\n"
    found = questions(tmp_path, text, columns=("question", "A", "B", "C", "D", "answer"))
    assert [one.options[one.answer] for one in found] == ["B", "4"] and found[0].options[2] == "None"


def test_a_broken_row_is_named_without_its_text(tmp_path):
    with pytest.raises(InputError, match="line 3: the answer is none of the options") as refused:
        questions(tmp_path, "question,A,B,answer\nOne?,x,y,x\nZqxnote?,x,y,Zqxnote\n")
    assert "Zqxnote" not in str(refused.value)
    with pytest.raises(InputError, match="line 4: the answer is not a number"):
        questions(tmp_path, "question,A,B,answer\nOne?,x,y,0\nTwo?,x,y,1\nThree?,x,y,#N/A\n")
