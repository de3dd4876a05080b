"""Peak memory of `reticent train`, `generate` and `model export` on random weights of a real shape.

Each command is a process of its own, on a few short made-up records with a small waived audit. The peak is
its largest resident set, mapped files included. A result that is in the folder already is kept. Prints JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from reticent_cli.benchmarks.shapes import SHAPES, write_random_model

_SITE = {"audit": {"enforce": False, "canaries": 1, "repeats": 1, "holdout": 0.25}}
_RECORDS = 12


def base_in(folder: Path, shape: str) -> Path:
    base = folder / shape / "base"
    return base if (base / "tokenizer.json").exists() else write_random_model(base, shape)


def measure(folder: Path, name: str, *arguments: str) -> dict[str, int]:
    if not (result := folder / f"{name}.json").exists():
        started, command = time.monotonic(), [sys.executable, "-m", "reticent_cli", *arguments]
        with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        figures = {"peak_mib": usage.ru_maxrss >> 10, "seconds": round(time.monotonic() - started)}
        result.write_text(json.dumps(figures))
    return dict(json.loads(result.read_text()))


def train(folder: Path, name: str, bits: int) -> dict[str, int]:
    job = {"task": "text", "model": "base", "rounds": 1, "method": {"base_bits": bits}}
    (folder / "job.yaml").write_text(json.dumps(job))
    flags = ("--site", "site.yaml", "--data", "notes.csv", "--state", "state", "--out", name)
    return measure(folder, name, "train", "job.yaml", *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It needs twice the model's size on the disk.")
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b")
    options = parser.parse_args()
    folder = base_in(options.folder, options.shape).parent
    (folder / "site.yaml").write_text(json.dumps(_SITE))
    notes = (f"Seen in clinic {number} with a cough." for number in range(_RECORDS))
    (folder / "notes.csv").write_text("\n".join(["text", *notes]))
    run = ("train", "--allow-unenforced")
    figures = {
        "train": train(folder, "train", 32),
        "generate": measure(folder, "generate", "generate", *run, "Seen in", "--max-tokens", "8"),
        "export": measure(folder, "export", "model", "export", *run, "--out", "export"),
    }
    shutil.rmtree(folder / "export", ignore_errors=True)
    figures["train_4_bits"] = train(folder, "train_4_bits", 4)
    print(json.dumps({"shape": options.shape, **figures}, indent=2))


if __name__ == "__main__":
    main()
