"""Each task's records, from the columns that people use for it."""

import json

import pytest

from reticent.errors import InputError
from reticent.records import read_records
from reticent.records.partition import partition
from reticent.settings.job import Job
from reticent.settings.policy import Dataset
from reticent.tasks.prompts import read_chat, read_texts

CLASSIFY = Job(task="classification", model="m", labels=["No risk", "NA", "high"])
INSTRUCT = Job(task="instruction", model="m")
ASKED = [{"role": "user", "content": "Sum up\n\nthe note"}]


@pytest.fixture
def read(tmp_path):
    def read(job, content, **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "data").write_text(text)
        records = list(read_records(Dataset(path=tmp_path / "data", **options), job))
        partition(records, [tmp_path / "dealt"], deduplicate=False)
        assert set(read_records(Dataset(path=tmp_path / "dealt", dealt=True), job)) == set(records)
        form = read_chat if job.task == "instruction" else read_texts
        return [(form(record.prompt), record.text) for record in records]

    return read


def test_labels_match_whatever_their_spelling_or_by_their_place(read, caplog):
    found = read(CLASSIFY, "review,label\na, no  RISK\nb,NA\nc,2.0\nd,\ne,null\n")
    assert found == [(["a"], "No risk"), (["b"], "NA"), (["c"], "high")]
    assert "0 is taken as `No risk`" in caplog.text and "skipped 2 row(s)" in caplog.text
    numbered = Job(task="classification", model="m", labels=["2", "1"])
    assert read(numbered, "text,label\na,1\n") == [(["a"], "1")]
    with pytest.raises(InputError, match="line 2: the label is not among"):
        read(numbered, "text,label\na,0\n")


def test_an_analysts_labels_cannot_ask_a_silo_whether_another_occurs(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\na,high\nb,rare\n")
    records = read_records(Dataset(path=tmp_path / "data.csv"), CLASSIFY, lenient=True)
    assert [record.text for record in records] == ["high"]


def test_the_only_other_column_is_the_text_unless_it_names_people(read):
    assert read(CLASSIFY, "patient_id,review,label\n007,fine,high\n") == [(["fine"], "high")]
    with pytest.raises(InputError, match="no column is obviously the text"):
        read(CLASSIFY, "patient_id,label\n007,high\n")


def test_a_pair_is_found_or_named(read):
    content = "index\tquestion\tsentence\tlabel\n0\tWho?\tShe did.\thigh\n"
    assert read(CLASSIFY, content) == [(["Who?", "She did."], "high")]
    assert read(CLASSIFY, content, text="sentence") == [(["She did."], "high")]
    assert read(CLASSIFY, content, text="sentence", pair="question") == [(["She did.", "Who?"], "high")]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"prompt": "Sum up\n\nthe note", "completion": "Well"}, {}),
        ({"instruction": "Sum up", "input": "the note", "output": "Well"}, {}),
        ({"a": "Sum up", "b": {"i": "the note", "o": "Well"}}, {"text": "a", "pair": "b.i", "label": "b.o"}),
        ({"messages": [*ASKED, {"role": "assistant", "content": "Well"}, *ASKED]}, {}),
        ({"messages": json.dumps([*ASKED, {"role": "assistant", "content": [{"text": "Well"}]}])}, {}),
        ({"chat": [{"from": "human", "value": "Sum up\n\nthe note"}, {"from": "gpt", "value": "Well"}]}, {}),
    ],
)
def test_every_form_of_an_instruction_is_one_chat(read, row, options):
    assert read(INSTRUCT, [row, row], **options) == [(ASKED, "Well")] * 2


@pytest.mark.parametrize("messages", ["Zqx", ["Zqx"], [{"role": "Zqx", "content": "x"}], {"Zqx": "x"}])
def test_a_broken_chat_is_named_without_its_text(read, messages):
    with pytest.raises(InputError, match="record 1: the messages must be") as error:
        read(INSTRUCT, [{"messages": messages}] * 2)
    assert "Zqx" not in str(error.value)


def test_a_question_keeps_all_of_its_answers(read):
    rows = [{"question": "Who?", "answer": ["She", "Ann"]}, {"question": "When?", "answer": "1990"}]
    found = read(Job(task="retrieval_qa", model="m"), rows)
    assert [(asked, read_texts(text)) for asked, text in found] == [
        (["Who?"], ["She", "Ann"]),
        (["When?"], ["1990"]),
    ]


def test_a_guarantee_for_subjects_needs_every_subject(read):
    job = Job(task="text", model="m", privacy={"epsilon": 1, "unit": "subject"})
    with pytest.raises(InputError, match="line 3: the record has no subject"):
        read(job, "patient_id,text\n1,a\n,b\n")


def test_a_flag_of_another_task_is_not_ignored(read):
    with pytest.raises(InputError, match="`label` has no meaning for the task text"):
        read(Job(task="text", model="m"), "text,label\na,b\n", label="label")
