"""Several processes under torch's launcher and FSDP2 give the update of one, and fail with the cause."""

import logging
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from reticent.errors import InputError, RunError
from reticent.models import devices
from reticent.privacy.mechanism import Mechanism
from reticent.simulation.ports import free_addresses
from reticent.training.distributed import failures
from task_records import disturb, records_for
from tiny_models import make_tiny_model

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs a second GPU, or none")

# Subjects of one record, of two short ones, and of more than a pass holds: the processes' passes differ.
SIZES, SUBJECTS = [3, 9, 5, 4, 6, 110, 7, 30, 1], "abccdeeef"
EXACT = Mechanism("subject", noise_multiplier=0, sample_rate=1, steps=2, clip=0.5, expected_batch=4)
SGD = {"optimizer": "sgd", "learning_rate": 0.5, "batch_size": 5, "pass_tokens": 64}
PRIVATE = {"privacy": {"epsilon": 8, "unit": "subject"}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return str(make_tiny_model(tmp_path_factory.mktemp("bf16"), "llama", dtype=torch.bfloat16))


@pytest.fixture
def update(trainer_for, base, tmp_path, monkeypatch):
    def train(environment, job, mechanism=None, progress=lambda *_: None, **options):
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            trainer = trainer_for("llama", model=base, task="text", **{"training": SGD, **job})
            disturb(trainer)
            before = trainer.weights()
            examples = trainer.encode(records_for(trainer, SIZES, SUBJECTS), "split", tmp_path / "tokens")
            validation = examples if "early_stopping" in job.get("defences", {}) else None
            try:
                trainer.train(examples, 1, progress, mechanism=mechanism, validation=validation, **options)
            except BaseException:
                np.testing.assert_array_equal(trainer.weights(), before)
                raise
            return trainer.weights() - before

    return train


TWO = {"RETICENT_DEVICES": "2"}


def assert_same(found, expected):
    assert 0 <= np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def workers():
    return [
        one for one in psutil.Process().children(True) if "reticent.training.worker_process" in one.cmdline()
    ]


def test_two_processes_clip_each_unit_once_and_add_the_noise_once(update, capfd):
    job, once = PRIVATE | {"method": {"base_bits": 4}}, replace(EXACT, steps=1)
    exact, deviation = update({}, job, once), 1e-3  # far below any one unit's share
    capfd.readouterr()
    noise = update(TWO, job, replace(once, noise_multiplier=deviation)) - exact
    expected = deviation * EXACT.clip / EXACT.expected_batch * SGD["learning_rate"]
    assert noise.std() == pytest.approx(expected, rel=6 / (2 * len(noise)) ** 0.5)
    assert capfd.readouterr() == ("", "")
    assert not workers()


@pytest.mark.slow
def test_a_killed_worker_fails_the_round_with_the_cause_and_sharded_full_training_goes_on(
    update, tmp_path, monkeypatch
):
    defences = {"early_stopping": {"patience": 99}, "gradient_clip": 0.5, "frozen_layers": 0.5}
    training = SGD | {"optimizer": "adam", "learning_rate": 1e-3, "epochs": 6}
    job, steps = {"method": {"kind": "full"}, "defences": defences, "training": training}, []
    # The workers save a checkpoint at every step.
    hook = "from reticent.training import checkpoints as c\nc.LEAST_SECONDS, c._TIME_SHARE = 0, 1e9\n"
    (tmp_path / "sitecustomize.py").write_text(hook)
    environment, folder = TWO | {"PYTHONPATH": str(tmp_path)}, tmp_path / "checkpoints"

    def kill(stage, done, total):
        if done == 3 and not steps:
            steps.append(time.monotonic())
            next(one for one in workers() if one.environ()["RANK"] == "1").send_signal(signal.SIGKILL)

    with pytest.raises(RunError, match="process of device 1 was ended by SIGKILL"):
        update(environment, job, progress=kill, checkpoints=folder)
    assert not workers()
    resumed = update(environment, job, observe=lambda step: steps.append(step.done), checkpoints=folder)
    assert steps[1] > 3
    alone = update({}, job)
    assert np.linalg.norm(resumed - alone) < 1e-3 * np.linalg.norm(alone)  # Adam magnifies rounding


@pytest.mark.slow
def test_two_machines_each_hold_half_and_give_the_update_of_one_with_dp_and_without(update, base, caplog):
    caplog.set_level(logging.INFO, "reticent.training.distributed")
    machines = {"RETICENT_MACHINES": "2", "RETICENT_RENDEZVOUS": free_addresses(1)[0]}
    machines |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "reticent_cli", "worker", "--machine", "1"]
    with subprocess.Popen(command, env=os.environ | machines | {"RETICENT_FIRST_DEVICE": "1"}) as other:
        try:
            assert_same(update(machines, {}), update({}, {}))
            assert_same(update(machines, PRIVATE, EXACT), update({}, PRIVATE, EXACT))
        finally:
            other.terminate()
    assert other.returncode == 0
    files = sum(path.stat().st_size for path in Path(base).glob("*.safetensors"))
    own, whole = next(record.args for record in caplog.records if "holds" in record.msg)
    assert (own, whole) == pytest.approx((files / 2, files), rel=0.03)


def test_a_process_that_never_starts_or_fails_without_a_cause_ends_the_others(monkeypatch):
    monkeypatch.setattr(failures, "_BEAT_SECONDS", 0)
    monkeypatch.setattr(failures.os, "_exit", sys.exit)
    for effect, said in ((None, "device 1 has stopped answering"), (RunError("exit code 1"), "exit code 1")):
        store = torch.distributed.HashStore()
        if effect:
            failures.report(store, effect, is_cause=False)
        with pytest.raises(SystemExit):
            failures._watch(store, 0, 2, 1)
        assert said in str(failures.as_error(failures.reported(store, 0)))


def test_a_cancelled_job_ends_its_workers_even_before_they_train(update):
    def cancel(*_):
        if workers():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        update(TWO, {}, progress=cancel)
    assert not workers()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
@pytest.mark.parametrize(
    ("environment", "has_gpu", "cause"),
    [
        ({"RETICENT_DEVICES": "0"}, False, "RETICENT_DEVICES must be a number"),
        ({"RETICENT_DEVICES": "8"}, False, "NVIDIA driver"),
        (TWO, True, "NVIDIA driver"),
        ({"RETICENT_MACHINES": "2"}, False, "set RETICENT_RENDEZVOUS"),
    ],
)
def test_devices_that_are_not_there_are_refused(update, environment, has_gpu, cause, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "has_gpu", lambda: has_gpu)
    with pytest.raises(InputError, match=cause):
        update(environment, {})
