"""Time and peak memory to read and prepare a file, and ten times that file.

python benchmarks/reading.py mtsamples.csv.gz --text transcription
"""

import argparse
import csv
import gzip
import json
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from reticent.records import prepare, read_records
from reticent.settings.policy import Dataset


def multiply(dataset: Dataset, times: int, path: Path) -> None:
    """Each copy has texts and subjects of its own, so the share of duplicates stays the same."""
    rows = (
        {"id": record.id, "subject": f"{copy}-{record.subject}", "text": f"{copy}. {record.text}"}
        for copy in range(times)
        for record in read_records(dataset)
    )
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        if ".csv" in path.suffixes:
            writer = csv.DictWriter(file, ["id", "subject", "text"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def measure(path: Path) -> str:
    logging.disable()
    wall, processor = time.perf_counter(), time.process_time()
    records = read_records(Dataset(path=path))
    prepared = prepare(records, path.parent / "prepared", key=bytes(32), deduplicate=True, holdout=None)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    count = len(prepared.train) + len(prepared.held_out) + prepared.duplicates
    return f"{count:,} | {wall:.2f} | {processor:.2f} | {peak:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--text")
    arguments = parser.parse_args()
    logging.disable()
    print("| Form | Size | Records | Seconds | Processor seconds | Peak MiB |\n" + "| --- " * 6 + "|")
    for form in ("csv.gz", "jsonl.gz"):
        for times in (1, 10):
            # A fresh process each time, since a process's peak memory never falls.
            fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as folder, fresh:
                path = Path(folder, f"records.{form}")
                multiply(Dataset(path=arguments.file, text=arguments.text), times, path)
                print(f"| {form} | {times}× | {fresh.submit(measure, path).result()} |", flush=True)


if __name__ == "__main__":
    main()
