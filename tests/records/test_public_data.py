"""Real files, with the row counts that their publishers give."""

import os
from pathlib import Path

import pytest

from reticent.errors import InputError
from reticent.records import prepare, read_records
from reticent.records.sources.formats import read_table
from reticent.settings.policy import Dataset

DATA = Path(os.environ.get("RETICENT_DATA", Path(__file__).parents[3] / "shared" / "data"))
pytestmark = pytest.mark.skipif(
    not DATA.is_dir(), reason="set RETICENT_DATA to the folder of public data sets"
)

MMLU = {
    "anatomy": 135,
    "clinical_knowledge": 265,
    "college_biology": 144,
    "college_medicine": 173,
    "high_school_biology": 310,
    "medical_genetics": 100,
    "nutrition": 306,
    "professional_medicine": 272,
    "virology": 166,
}
SHAPES = {  # rows and columns
    "mtsamples/mtsamples.csv.gz": (4999, 6),
    "titanic/titanic.csv": (887, 8),
    "wine_quality/winequality-white.csv": (4898, 12),
    "bank_marketing/bank-full.csv": (45211, 17),
    "bank_marketing/bank.csv": (4521, 17),
    "squad/dev-v1.1.json.gz": (48, 2),
    "xquad/xquad.en.json": (48, 2),
    "nq_open/NQ-open.dev.jsonl": (3610, 2),
    "nq_open/nq-open-oracle.jsonl.gz": (2655, 4),
    "pubmedqa/ori_pqal.json.gz": (1000, 10),
    "pubmedqa/test_ground_truth.json": (500, 2),
    "medqa/phrases_no_exclude_test.jsonl.gz": (1273, 6),
    "medqa/test.jsonl": (1273, 5),
    "medqa/med_qa_5options_train.json": (1000, 5),
    "medmcqa/dev.json.gz": (4183, 11),
    "medmcqa/medmc_qa_train.json": (1000, 5),
    "medical_meadow/medical_meadow_small.json.gz": (5942, 3),
    "sst2/train.tsv.gz": (67349, 2),
    "sst2/dev.tsv": (872, 2),
    "qnli/dev.tsv": (5463, 4),
    "e2e/trainset.csv.gz": (42061, 2),
    "e2e/devset.csv": (4672, 2),
    "e2e/testset_w_refs.csv": (4693, 2),
    "dart/dart-v1.1.1-full-dev.json.gz": (2768, 3),
    **{f"mmlu/test/{subject}_test.csv": (rows, 6) for subject, rows in MMLU.items()},
    **{f"mmlu/dev/{subject}_dev.csv": (5, 6) for subject in MMLU},
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_public_file_is_read_whole_with_no_options(name, caplog):
    table = read_table(DATA / name)
    assert (sum(1 for _ in table), len(table.columns)) == SHAPES[name]
    assert "the header" not in caplog.text and "looks like" not in caplog.text


def test_nursery_is_found_to_have_no_header():
    path = DATA / "nursery/nursery.data"
    with pytest.raises(InputError, match="no header"):
        read_table(path)
    names = ("parents", "has_nurs", "form", "children", "housing", "finance", "social", "health", "class")
    assert sum(1 for _ in read_table(Dataset(path=path, columns=names))) == 12960


def test_mtsamples_has_2357_distinct_notes(tmp_path):
    records = read_records(Dataset(path=DATA / "mtsamples/mtsamples.csv.gz"))
    prepared = prepare(records, tmp_path, key=bytes(32), deduplicate=True, holdout=None)
    assert len(prepared.train) + len(prepared.held_out) == 2357
    assert prepared.duplicates == 4999 - 33 - 2357
