"""Under differential privacy, no unit's fate in preparation depends on another unit."""

import random
from collections import Counter

import pytest

from reticent.records import Record, prepare, read_records
from reticent.records.partition import partition
from reticent.settings.job import Job
from reticent.settings.policy import Dataset

KEY = bytes(range(32))


def rows(seed):
    """Copies, variants and near-copies, within subjects and across them."""
    draw = random.Random(seed)
    texts = [" ".join(f"w{draw.randrange(999)}" for _ in range(40)) for _ in range(25)]
    forms = (str, str, lambda text: text.replace(" ", "  ", 1), lambda text: f"{text} w{draw.randrange(3)}")
    return [(f"p{draw.randrange(12)}", draw.choice(forms)(draw.choice(texts))) for _ in range(120)]


def trained(rows, folder, unit, near_duplicates):
    """From the file on, by silo."""
    folder.mkdir()
    (folder / "notes.csv").write_text("subject,text\n" + "".join(f"{who},{text}\n" for who, text in rows))
    job = Job(task="text", model="m", privacy={"epsilon": 1, "unit": unit})
    shares = [folder / "a.jsonl", folder / "b.jsonl"]
    partition(
        read_records(Dataset(path=folder / "notes.csv"), job), shares, deduplicate=True, independently=True
    )
    options = {"deduplicate": True, "holdout": 0.2, "unit": unit, "near_duplicates": near_duplicates}
    return Counter(
        (share.name, record.subject, record.text)
        for share in shares
        for record in prepare(read_records(Dataset(path=share, dealt=True)), folder, key=KEY, **options).train
    )


@pytest.mark.parametrize("near_duplicates", [None, 0.8])
def test_a_subjects_absence_changes_no_other_subject(tmp_path, near_duplicates):
    everyone = rows(0)
    whole = trained(everyone, tmp_path / "whole", "subject", near_duplicates)
    assert 40 < whole.total() < len(set(everyone))
    for absent in sorted({who for who, _ in everyone}):
        rest = trained(
            [row for row in everyone if row[0] != absent], tmp_path / absent, "subject", near_duplicates
        )
        assert rest == Counter({key: count for key, count in whole.items() if key[1] != absent})


def test_a_records_absence_takes_away_that_record_at_most(tmp_path):
    everyone = rows(1)
    whole = trained(everyone, tmp_path / "whole", "record", None)
    for place in range(0, len(everyone), 3):
        rest = trained(everyone[:place] + everyone[place + 1 :], tmp_path / str(place), "record", None)
        assert not rest - whole
        assert [key[1:] for key in (whole - rest).elements()] in ([], [everyone[place]])


def test_without_dp_near_copies_go_across_subjects_and_unlike_notes_stay(tmp_path):
    records = [Record(str(n), who, text) for n, (who, text) in enumerate(rows(0))]
    prepared = prepare(records, tmp_path, key=KEY, deduplicate=True, holdout=0, near_duplicates=0.8)
    assert sorted(one.text.split()[:9] for one in prepared.train) == sorted(
        map(list, {tuple(one.text.split()[:9]) for one in records})
    )


def test_early_stopping_looks_at_subjects_of_its_own(tmp_path):
    records = [Record(str(n), f"p{n // 2}", f"note {n}") for n in range(1000)]
    plain = prepare(records, tmp_path / "a", key=KEY, deduplicate=True, holdout=None)
    three = prepare(records, tmp_path / "b", key=KEY, deduplicate=True, holdout=None, validation=True)
    assert list(three.held_out) == list(plain.held_out) and 50 < len(three.validation) < 150
    assert Counter([*three.train, *three.validation]) == Counter(plain.train)
    assert not {one.subject for one in three.train} & {one.subject for one in three.validation}


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"defences": {"early_stopping": {}}}, "picks weights by private records"),
        ({"defences": {"near_duplicates": {}}}, "lets one record decide"),
        ({"stop_on_leak": True}, "picks weights by audits"),
    ],
)
def test_what_would_void_the_guarantee_is_refused_with_the_reason(setting, reason):
    Job(task="text", model="m", **setting)
    with pytest.raises(ValueError, match=reason):
        Job(task="text", model="m", privacy={"epsilon": 1}, **setting)


def test_noise_on_the_last_round_is_refused_where_an_earlier_one_may_be_released():
    with pytest.raises(ValueError, match="may release an earlier"):
        Job(task="text", model="m", stop_on_leak=True, defences={"weight_noise": 0.01})
