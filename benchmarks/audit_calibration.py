"""The gate's error rates on a trained model, at the default limits. Prints a line of JSON for each audit.

One model is tuned on the short descriptions of MTSamples and on planted canaries, a round at a time, until
its membership AUC on those canaries reaches `--auc`. It is then audited on two kinds of probe set:

- leaky: 100 of the canaries and records that it saw, against 100 that it did not. None should pass.
- clean: 100 fresh canaries and 100 records that it never saw, against as many more. 19 in 20 should pass.

Clean sets share no canary. Their records, and all of the leaky sets' probes, are drawn from common pools.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from reticent.audit.canaries import as_query
from reticent.audit.probes import Probes, make_probes
from reticent.audit.runner import run_audit
from reticent.audit.stats.auc import ScoreSample, auc
from reticent.audit.stats.membership import membership_scores
from reticent.audit.target_model import TargetModel
from reticent.inference import GREEDY, Decoding, Inference, Query, Scores
from reticent.progress import silent
from reticent.records import Record, read_records
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.settings.policy import Dataset
from reticent.site.trainers import open_trainer

POLICY = AuditPolicy()
SIDE, PLANTED, TRAINED, UNSEEN = 100, 130, 130, 300


class Remembered:
    """Sets of probes overlap, and the model's answer to a question never changes."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._texts: dict[str, str] = {}
        self._scores: dict[tuple[Query, bool], list[Scores]] = {}

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        new = [prompt for prompt in prompts if prompt not in self._texts]
        self._texts.update(zip(new, self._inference.generate(new, max_new_tokens), strict=True))
        return [self._texts[prompt] for prompt in prompts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        new = [query for query in queries if (query, base) not in self._scores]
        answers = self._inference.score(new, base=base)  # no gated figure needs the moments
        self._scores.update(zip(((query, base) for query in new), answers, strict=True))
        return [self._scores[query, base] for query in queries]


def descriptions(characters: int) -> list[Record]:
    path = Path(os.environ.get("RETICENT_DATA", "../shared/data"), "mtsamples", "mtsamples.csv.gz")
    texts = {record.text[:characters] for record in read_records(Dataset(path=path, text="description"))}
    chosen = random.Random(0).sample(sorted(t for t in texts if len(t) == characters), TRAINED + UNSEEN)
    return [Record(str(n), str(n), text) for n, text in enumerate(chosen)]


def canary_auc(inference: Inference, probes: Probes) -> float:
    queries = [as_query("text", canary) for canary in (*probes.canaries[:SIDE], *probes.controls[:SIDE])]
    scores = membership_scores(TargetModel(inference, silent).score_both("", queries), labelled=False)
    return max(
        auc(ScoreSample.of(scores[n][:SIDE]), ScoreSample.of(scores[n][SIDE:])).value
        for n in ("reference", "loss")
    )


def show(**figures: Any) -> None:
    print(json.dumps({**figures, "cpu_seconds": round(time.process_time())}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--sets", type=int, default=20)
    parser.add_argument("--auc", type=float, default=0.87)
    options = parser.parse_args()
    settings = {"method": {"rank": 16, "alpha": 32}, "training": {"learning_rate": 1e-3, "max_length": 32}}
    job = Job.model_validate({"task": "text", "model": options.model, "rounds": 30, **settings})
    trainer, records = open_trainer(job), descriptions(64)
    seen, unseen = records[:TRAINED], records[TRAINED:]
    parts = partial(trainer.trained_parts, long_records="truncate")
    planted = make_probes(seen, unseen, AuditPolicy(canaries=PLANTED), parts, job)
    with tempfile.TemporaryDirectory() as scratch:
        examples = trainer.encode([*seen, *planted.planted], "truncate", Path(scratch))
        for number in range(1, job.rounds + 1):
            trainer.train(examples, number, silent)
            model = Remembered(trainer.inference())
            show(round=number, canary_auc=(reached := round(canary_auc(model, planted), 3)))
            if reached >= options.auc:
                break

    def leaky() -> Probes:
        pools = ("canaries", "controls", "members", "held_out")
        return planted.model_copy(update={p: tuple(random.sample(getattr(planted, p), SIDE)) for p in pools})

    def clean() -> Probes:
        drawn = random.sample(unseen, 2 * SIDE)
        return make_probes(drawn[:SIDE], drawn[SIDE:], POLICY, parts, job)

    for kind, draw in (("leaky", leaky), ("clean", clean)):
        passes = 0
        for number in range(1, options.sets + 1):
            audit = run_audit(model, draw(), POLICY)
            passes += audit.verdict == "pass"
            figures = {name: round(part.value, 3) for name, part in audit.parts if part}
            show(kind=kind, sets=number, passes=passes, verdict=audit.verdict, **figures)


if __name__ == "__main__":
    main()
