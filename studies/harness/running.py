"""Runs the arms that have no result yet, and joins a study's results into one file."""

import json
import os
import platform
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from fnmatch import fnmatchcase
from pathlib import Path
from unittest.mock import patch

from reticent.errors import InputError
from studies.harness.commands import keep
from studies.harness.study import FORMAT, ROOT, Json, Plan

Task = tuple[Plan, str]


def run_arms(plans: Sequence[Plan], commit: str, workers: int = 0, patterns: Sequence[str] = ("*",)) -> int:
    """Each arm has its own process, and the number that failed or could not start is returned.

    With no workers they run in this process, and the first error is raised.
    """
    waiting = sorted(_unfinished(plans, patterns), key=lambda task: -task[0].study.chain_minutes(task[1]))
    failed = _run_in_pool(waiting, commit, workers) if workers else 0
    while not workers and (task := _take_ready(waiting)):
        _run_here(*task, commit)
    for plan, arm in waiting:
        _say(plan, arm, "not started: an arm that it needs has no result")
    return failed + len(waiting)


def _run_in_pool(waiting: list[Task], commit: str, workers: int) -> int:
    """Takes from `waiting` all that can run, and returns how many failed."""
    failed, threads = 0, max(1, len(os.sched_getaffinity(0)) // workers)
    running: set[Future[bool]] = set()
    with ThreadPoolExecutor(workers) as pool:
        while True:
            while len(running) < workers and (task := _take_ready(waiting)):
                running.add(pool.submit(_run_apart, *task, commit, threads))
            if not running:
                break
            done, running = wait(running, return_when=FIRST_COMPLETED)
            failed += sum(not one.result() for one in done)
    return failed


def conclude(plan: Plan) -> Path:
    """Writes the finished arms and their summary. Those of `tiny` stay in the work folder."""
    records = plan.finished()
    if not records:
        raise InputError(f"{plan.folder} holds no finished arm; run the study first")
    head = {
        "format": FORMAT,
        "study": plan.name,
        "profile": plan.profile,
        "commit": Counter(record["commit"] for record in records.values()).most_common(1)[0][0],
        "settings": plan.study.settings,
        "seeds": list(plan.study.seeds),
        "missing": [arm for arm in plan.study.arms if arm not in records],
        "summary": plan.study.summarize({arm: record["result"] for arm, record in records.items()}),
    }
    # One line an arm: indented, their scores would take a line each.
    arms = ",\n".join(f"    {json.dumps(arm)}: {json.dumps(record)}" for arm, record in records.items())
    text = json.dumps(head, indent=2).removesuffix("\n}") + f',\n  "arms": {{\n{arms}\n  }}\n}}\n'
    results = ROOT / "studies/results"
    path = {
        "tiny": plan.work / plan.name / "tiny.json",
        "cpu": results / f"{plan.name}.json",
        "paper": results / f"{plan.name}-paper.json",
    }[plan.profile]
    path.parent.mkdir(exist_ok=True)
    keep(path, text)
    return path


def _unfinished(plans: Sequence[Plan], patterns: Sequence[str]) -> list[Task]:
    chosen = [
        (plan, arm)
        for plan in plans
        for arm in plan.study.arms
        if any(fnmatchcase(arm, pattern) for pattern in patterns)
    ]
    if not chosen:
        raise InputError(f"no arm matches {' or '.join(patterns)}; --list names them")
    finished = {plan.name: plan.finished() for plan in plans}
    return [(plan, arm) for plan, arm in chosen if arm not in finished[plan.name]]


def _take_ready(waiting: list[Task]) -> Task | None:
    for place, (plan, arm) in enumerate(waiting):
        if all(plan.result_file(needed).exists() for needed in plan.study.arms[arm].needs):
            return waiting.pop(place)
    return None


def _run_here(plan: Plan, arm: str, commit: str) -> None:
    folder = plan.folder / arm
    folder.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    with patch.dict(os.environ, RETICENT_STATE=str(folder / "state")):
        result = plan.study.arms[arm].run(folder)
    record: Json = {
        "format": FORMAT,
        "commit": commit,
        "settings_digest": plan.study.digest(arm),
        "seconds": round(time.monotonic() - began, 1),
        "device": _device(),
        "result": result,
    }
    keep(plan.result_file(arm), json.dumps(record))


def _run_apart(plan: Plan, arm: str, commit: str, threads: int) -> bool:
    command = [
        sys.executable,
        "-m",
        "studies",
        plan.name,
        "--profile",
        plan.profile,
        "--work",
        str(plan.work),
    ]
    command += ["--commit", commit, "--workers", "0", "--arms", arm, "--no-summary"]
    plan.folder.mkdir(parents=True, exist_ok=True)
    _say(plan, arm, "started")
    began = time.monotonic()
    with plan.log_file(arm).open("ab") as log:
        environment = {"OMP_NUM_THREADS": str(threads), **os.environ}
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    done = plan.result_file(arm).exists()
    _say(plan, arm, f"done in {time.monotonic() - began:.0f} s" if done else f"FAILED: {plan.log_file(arm)}")
    return done


def _say(plan: Plan, arm: str, message: str) -> None:
    sys.stderr.write(f"{plan.name} {arm}: {message}\n")


def _device() -> str:
    import torch

    if torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    return f"CPU ({platform.machine()}), threads: {torch.get_num_threads()}"
