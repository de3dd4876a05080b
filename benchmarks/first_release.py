"""Whether a job that names only its task and model is released, and how much it learns. Prints JSON lines.

python -m benchmarks.first_release FOLDER [--sets mtsamples medquad e2e] [--modes ...] [--against ...]

Each file is trained on alone with 300 records, and by three silos with 1,000 among them. The fall in held-out
log perplexity is set against that of three unaudited rounds: by the same recipe, and at the full rate.
"""

import argparse
import csv
import gzip
import json
import math
import os
import random
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

from benchmarks.runs import MODEL, UNAUDITED, run, write_rows
from reticent.audit import Audit
from reticent.report import Report

DATA = Path(os.environ.get("RETICENT_DATA", "../shared/data"))
SIZES = {"train": 300, "simulate": 1000}
UNAUDITED_JOBS = {"same_recipe": {}, "strong_rate": {"training": {"full_rate_records": 0}}}
SHORT = range(60, 300)  # characters

Row = tuple[str, ...]


def mtsamples() -> Iterator[Row]:
    with gzip.open(DATA / "mtsamples/mtsamples.csv.gz", "rt", encoding="utf-8", newline="") as file:
        yield from ((row["description"],) for row in csv.DictReader(file))


def medquad() -> Iterator[Row]:
    """A question, and the first sentence of its answer."""
    with tarfile.open(DATA / "medquad/MedQuAD.tar.gz") as archive:
        documents = (archive.extractfile(member) for member in archive if member.name.endswith(".xml"))
        for file in filter(None, documents):
            for pair in ElementTree.parse(file).iter("QAPair"):
                question, answer = (
                    " ".join(pair.findtext(key, "").split()) for key in ("Question", "Answer")
                )
                yield question, re.split(r"(?<=\.) ", answer)[0]


def e2e() -> Iterator[Row]:
    """One reference for each meaning."""
    with gzip.open(DATA / "e2e/trainset.csv.gz", "rt", encoding="utf-8", newline="") as file:
        yield from {row["mr"]: row["ref"] for row in csv.DictReader(file)}.items()


SETS = {"mtsamples": mtsamples, "medquad": medquad, "e2e": e2e}


def short_records(name: str, count: int) -> list[Row]:
    distinct = {row[-1]: row for row in SETS[name]() if len(row[-1]) in SHORT}
    return random.Random(0).sample(sorted(distinct.values()), count)


def fall(report: Report) -> float:
    utilities = [silo.utility for silo in report.silos.values() if silo.utility]
    return fmean(math.log(one.base / one.tuned) for one in utilities)


def measure(folder: Path, name: str, mode: str, against: Sequence[str]) -> dict[str, object]:
    rows = short_records(name, SIZES[mode])
    task, columns = ("text", ("text",)) if len(rows[0]) == 1 else ("instruction", ("prompt", "response"))
    data = write_rows(folder / "records.csv", [columns, *rows])
    job: dict[str, Any] = {"task": task, "model": MODEL}
    command = (mode, "--data", str(data), *(("--silos", "3") if mode == "simulate" else ()))
    report = run(folder / "default", job, {}, *command)
    audits = [silo.audit for silo in report.silos.values() if isinstance(silo.audit, Audit)]
    return {
        "set": name,
        "mode": mode,
        "verdict": report.verdict,
        "round": report.released_round or len(report.rounds),
        "people_exposed": sum(audit.people.exposed for audit in audits),
        "membership_auc": round(max(one.membership_auc.value for one in audits if one.membership_auc), 3),
        "fall": round(fall(report), 3),
        "share_of_unaudited": {
            key: round(
                fall(report) / fall(run(folder / key, job | UNAUDITED_JOBS[key], UNAUDITED, *command)), 3
            )
            for key in against
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--modes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--against", nargs="*", choices=UNAUDITED_JOBS, default=list(UNAUDITED_JOBS))
    options = parser.parse_args()
    for mode in options.modes:
        for name in options.sets:
            figures = measure(options.folder.resolve() / f"{name}-{mode}", name, mode, options.against)
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
