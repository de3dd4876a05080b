"""Measures a `train` or `simulate --data` run's held-out perplexity again, in stock transformers and PEFT.

Reticent is used only to find which records were held out. The run must have used `long_records: truncate`.
Prints JSON.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from reticent.records import prepare, read_records
from reticent.records.partition import partition
from reticent.report import read_report
from reticent.settings.policy import Dataset
from reticent.site.state import SiteState


def held_out_texts(dataset: Dataset, silos: int, state: Path, holdout: float | None) -> list[str]:
    key, texts = SiteState(state, "any").holdout_key(), []
    with tempfile.TemporaryDirectory() as scratch:
        shares = [Path(scratch, f"{number}.jsonl") for number in range(silos)]
        partition(read_records(dataset), shares, deduplicate=True)
        for share in shares:
            records = read_records(Dataset(path=share, dealt=True))
            prepared = prepare(records, share.with_suffix(""), key=key, deduplicate=True, holdout=holdout)
            texts += [record.text for record in prepared.held_out]
    return texts


@torch.no_grad()
def perplexity(model: Any, rows: list[list[int]]) -> float:
    nats = 0.0
    for row in rows:
        tokens = torch.tensor([row])
        nats += model(input_ids=tokens, labels=tokens).loss.item() * (len(row) - 1)
    return math.exp(nats / sum(len(row) - 1 for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--text")
    parser.add_argument("--state", type=Path, required=True)
    parser.add_argument("--holdout", type=float, help="The site's `audit.holdout`, if it set one.")
    options = parser.parse_args()
    report = read_report(options.run)
    texts = held_out_texts(
        Dataset(path=options.data, text=options.text), len(report.silos), options.state, options.holdout
    )
    tokenizer = AutoTokenizer.from_pretrained(report.job["model"])
    plain = tokenizer(texts, truncation=True, max_length=report.job["training"]["max_length"])["input_ids"]
    readings = {"plain": plain, "after_the_begin_token": [[tokenizer.bos_token_id, *row] for row in plain]}
    base = AutoModelForCausalLM.from_pretrained(report.job["model"], dtype=torch.float32).eval()
    figures = {name: {"base": perplexity(base, rows)} for name, rows in readings.items()}
    tuned = PeftModel.from_pretrained(base, options.run / "model").eval()
    for name, rows in readings.items():
        figures[name]["tuned"] = perplexity(tuned, rows)
    reported = report.utility.model_dump() if report.utility else None
    print(json.dumps({"held_out_records": len(texts), "reported": reported, **figures}, indent=2))


if __name__ == "__main__":
    main()
