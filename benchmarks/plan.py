"""How near `reticent plan` comes to the time and memory of the run. Prints JSON lines.

OMP_NUM_THREADS=1 python -m benchmarks.plan FOLDER [--cases distilgpt2 smollm2 distilgpt2-dp]

Each case runs `reticent plan` and then `reticent train` as processes, on MTSamples. A ratio is the plan's
figure over the run's. The audit is waived and follows every round, so that no verdict ends a run early.
"""

import argparse
import csv
import gzip
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.runs import write_rows
from reticent.report import read_report

DATA = Path(os.environ.get("RETICENT_DATA", "../shared/data"))
TIME_FACTOR, MEMORY_SHARE = 1.5, 0.25


@dataclass(frozen=True)
class Case:
    job: dict[str, Any]
    notes: int
    words: range  # that a note is cut to
    canaries: int


DISTILGPT2 = {"task": "text", "model": "distilbert/distilgpt2", "rounds": 2}
SMOLLM2 = {"task": "text", "model": "HuggingFaceTB/SmolLM2-135M", "rounds": 2}
CASES = {
    "distilgpt2": Case(DISTILGPT2, 50, range(10, 100), 10),
    "smollm2": Case(SMOLLM2, 40, range(5, 50), 4),
    "distilgpt2-dp": Case(
        DISTILGPT2 | {"privacy": {"epsilon": 8}, "training": {"batch_size": 32}}, 60, range(5, 50), 6
    ),
}


@dataclass(frozen=True)
class Ended:
    stdout: str
    seconds: float
    cpu_seconds: float
    peak_mib: int


def notes(case: Case) -> list[tuple[str]]:
    with gzip.open(DATA / "mtsamples/mtsamples.csv.gz", "rt", encoding="utf-8", newline="") as file:
        texts = sorted({row["transcription"] for row in csv.DictReader(file)} - {""})
    draw = random.Random(0)
    return [(" ".join(text.split()[: draw.choice(case.words)]),) for text in draw.sample(texts, case.notes)]


def command(log: Path, *words: str | Path) -> Ended:
    began = time.perf_counter()
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [sys.executable, "-m", "reticent_cli", *words], stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as process,
    ):
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(stdout + log.read_text())
    return Ended(stdout, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10)


def measure(folder: Path, case: Case) -> dict[str, object]:
    if (folder / "run").exists():
        sys.exit(f"{folder} holds a run, which would not be timed from its start; name another folder")
    data = write_rows(folder / "notes.csv", [("text",), *notes(case)])
    audit = {"enforce": False, "every_round": True, "canaries": case.canaries, "holdout": 0.2}
    (folder / "job.yaml").write_text(yaml.safe_dump(case.job))
    (folder / "site.yaml").write_text(yaml.safe_dump({"audit": audit | {"epsilon_canaries": case.canaries}}))
    flags = folder / "job.yaml", "--data", data, "--site", folder / "site.yaml", "--state", folder / "state"
    planned = command(folder / "plan.log", "plan", *flags, "--json")
    ran = command(folder / "train.log", "train", *flags, "--out", folder / "run")
    plan = json.loads(planned.stdout)
    time_ratio, memory_ratio = plan["seconds"] / ran.seconds, plan["peak_mib"] / ran.peak_mib
    return {
        "time_ratio": round(time_ratio, 2),
        "memory_ratio": round(memory_ratio, 2),
        "within_bounds": 1 / TIME_FACTOR <= time_ratio <= TIME_FACTOR
        and abs(memory_ratio - 1) <= MEMORY_SHARE,
        "plan": {key: plan[key] for key in ("seconds", "seconds_by_part", "peak_mib")},
        "run": {
            "seconds": round(ran.seconds, 1),
            "cpu_seconds": round(ran.cpu_seconds, 1),
            "training_seconds": round(sum(one.seconds for one in read_report(folder / "run").rounds), 1),
            "peak_mib": ran.peak_mib,
        },
        "seconds_of_planning": round(planned.seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    for name in options.cases:
        print(json.dumps({"case": name, **measure(options.folder.resolve() / name, CASES[name])}), flush=True)


if __name__ == "__main__":
    main()
