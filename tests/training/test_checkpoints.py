"""Without DP, a stopped round goes on from a checkpoint, and ends as if it had never stopped."""

import errno
import json
import stat

import numpy as np
import pytest

from members import write_notes
from reticent.errors import InputError
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.settings.policy import Dataset, SitePolicy
from reticent.site.local_training import train_local
from reticent.training import checkpoints
from task_records import disturb, records_for

JOB = {
    "method": {"dropout": 0.1},
    "training": {"batch_size": 2, "epochs": 3},
    "defences": {"early_stopping": {"patience": 9}},
}


@pytest.fixture
def train(trainer_for, tmp_path, monkeypatch):
    """Gives the weights, and the steps that were taken. It saves a checkpoint after each."""
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_TIME_SHARE", 1e9)

    def run(job=JOB, *, stop=None, number=1, sizes=(3, 9, 5, 4), moved=False, mechanism=None):
        trainer, steps = trainer_for(**job), []
        if moved:
            disturb(trainer)
        examples = trainer.encode(records_for(trainer, sizes), "split", tmp_path / "tokens")

        def observe(report):
            steps.append(report.done)
            if report.done == stop:
                raise InterruptedError

        options = {"validation": None if mechanism else examples, "mechanism": mechanism, "observe": observe}
        trainer.train(examples, number, checkpoints=tmp_path / "saved", **options)
        return trainer.weights(), steps

    return run


def stop_after_three(train, job=JOB, **options):
    with pytest.raises(InterruptedError):
        train(job, stop=3, **options)


def test_a_resumed_round_gives_the_same_bits(train, tmp_path):
    stop_after_three(train)
    files = sorted((tmp_path / "saved").iterdir())
    assert [path.name for path in files] == ["3-0.safetensors", "checkpoint.json"]
    assert stat.S_IMODE((tmp_path / "saved").stat().st_mode) == 0o700
    resumed, steps = train()
    assert steps == [4, 5, 6]
    (tmp_path / "saved" / "checkpoint.json").unlink()
    whole, steps = train()
    assert steps == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(resumed, whole)


@pytest.mark.parametrize(
    "other",
    [{"number": 2}, {"sizes": (3, 9, 5, 6)}, {"moved": True}, {"job": JOB | {"seed": 1}}],
    ids=["round", "records", "weights", "settings"],
)
def test_a_checkpoint_of_another_round_is_not_used(train, other):
    stop_after_three(train)
    assert train(**other)[1][0] == 1


@pytest.mark.parametrize("name", ["3-0.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_starts_the_round_again(train, tmp_path, name):
    stop_after_three(train)
    path = tmp_path / "saved" / name
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    assert train()[1][0] == 1


def test_a_checkpoint_of_a_newer_format_is_refused(train, tmp_path):
    stop_after_three(train)
    path = tmp_path / "saved" / "checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="has format 2, and this version reads 1"):
        train()


def test_under_dp_nothing_is_saved_within_a_round(train, tmp_path):
    stop_after_three(train, {"privacy": {"epsilon": 8}}, mechanism=Mechanism("record", 1, 0.5, 6, 1, 2))
    assert not (tmp_path / "saved").exists()


def test_a_round_goes_on_when_no_checkpoint_can_be_written(train, tmp_path, caplog, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "sync", full)
    assert train()[1] == [1, 2, 3, 4, 5, 6]
    assert not list((tmp_path / "saved").iterdir())
    assert "no checkpoint was saved" in caplog.text


def test_an_interrupted_run_goes_on_within_its_round(train, tiny_folder, tmp_path):
    job = Job(task="text", model=str(tiny_folder("gpt2")), rounds=2)
    policy = SitePolicy.model_validate({"audit": {"enforce": False, "canaries": 0, "holdout": 0}})
    data, steps = Dataset(path=write_notes(tmp_path / "notes.csv", 24, seed=0)), []

    def show(worker, stage, done, total):
        if stage == "training":
            steps.append(done)
            if steps == [0, 1, 2, 3, 0, 1, 2]:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_local(job, policy, data, tmp_path / "run", tmp_path / "state", show)
    assert len(list((tmp_path / "run").rglob("checkpoint.json"))) == 1  # the first round's has gone
    train_local(job, policy, data, tmp_path / "run", tmp_path / "state", show)
    assert steps[7:] == [2, 3]
    assert not list((tmp_path / "run").rglob("checkpoint*"))
