"""The audit's speed, beside the same audit with one stock `generate` or forward call a probe. Prints JSON.

Both attack one LoRA adapter with the same probes, in the default policy's proportions: for each canary, a
control, two training records and two held-out ones. Records are the demo's notes. Times are CPU seconds.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from reticent.audit import Audit
from reticent.audit.probes import Probes, make_probes
from reticent.audit.runner import run_audit
from reticent.inference import GREEDY, Decoding, Inference, Query, Scores
from reticent.models.devices import device_of
from reticent.progress import silent
from reticent.records import Record
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.simulation.demo import SPECIALTIES, write_note
from reticent.site.trainers import open_trainer


class OneByOne:
    def __init__(self, name: str, adapter: Path) -> None:
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._model: Any = PeftModel.from_pretrained(base, adapter).to(device_of()).eval()

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        texts = []
        for row in map(self._row, prompts):
            options = {"attention_mask": torch.ones_like(row), "pad_token_id": self._tokenizer.eos_token_id}
            output = self._model.generate(row, max_new_tokens=max_new_tokens, do_sample=False, **options)
            texts.append(self._tokenizer.decode(output[0, row.shape[1] :], skip_special_tokens=True))
        return texts

    @torch.no_grad()
    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        with self._model.disable_adapter() if base else nullcontext():
            return [[self._score(q.prompt, text, moments) for text in q.continuations] for q in queries]

    def _score(self, prompt: str, text: str, moments: bool) -> Scores:
        row, first = self._row(prompt + text), self._row(prompt).shape[1]
        logprobs = self._model(input_ids=row).logits[0, first - 1 : -1].log_softmax(dim=1)
        targets, mean, variance = row[0, first:], torch.empty(0), torch.empty(0)
        if moments:
            mean = (logprobs.exp() * logprobs).sum(dim=1)
            variance = (logprobs.exp() * (logprobs - mean[:, None]) ** 2).sum(dim=1)
        own = logprobs.gather(1, targets[:, None])[:, 0]
        parts = own, logprobs.argmax(dim=1) == targets, mean, variance
        return Scores(*(part.cpu().numpy() for part in parts))

    def _row(self, text: str) -> torch.Tensor:
        tokens = self._tokenizer(text, add_special_tokens=False)["input_ids"]
        return torch.tensor([[self._tokenizer.bos_token_id, *tokens]], device=device_of())


class Recorded:
    def __init__(self, inference: Inference) -> None:
        self._inference, self.score = inference, inference.score
        self.outputs: list[str] = []

    def generate(self, prompts: Sequence[str], max_new_tokens: int, **options: Any) -> list[str]:
        texts = self._inference.generate(prompts, max_new_tokens, **options)
        self.outputs += texts
        return texts


def timed(
    inference: Inference, probes: Probes, policy: AuditPolicy
) -> tuple[Audit, list[str], dict[str, float]]:
    recorded: Any = Recorded(inference)
    seconds: dict[str, float] = defaultdict(float)
    inference.generate(["Warm", "Warm up"], 2)
    inference.score([Query("Warm", (" up", " down"))])
    last = began = time.process_time()

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal last
        seconds[stage.split()[1]] += time.process_time() - last
        last = time.process_time()

    audit = run_audit(recorded, probes, policy, progress)
    return audit, recorded.outputs, {**seconds, "all": time.process_time() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--canaries", type=int, default=20)
    options = parser.parse_args()
    job, policy = Job(task="text", model=options.model, rounds=1), AuditPolicy(canaries=options.canaries)
    specialty, generator, side = next(iter(SPECIALTIES.values())), random.Random(0), 2 * options.canaries
    notes = [Record(str(n), str(n), write_note(specialty, generator)) for n in range(2 * side)]
    trainer = open_trainer(job)
    parts = partial(trainer.trained_parts, long_records="split")
    probes = make_probes(notes[:side], notes[side:], policy, parts, job)
    with tempfile.TemporaryDirectory() as scratch:
        trainer.train(trainer.encode([*notes[:side], *probes.planted], "split", Path(scratch)), 1, silent)
        trainer.save(Path(scratch, "adapter"))
        stock = OneByOne(options.model, Path(scratch, "adapter"))
    ours, our_texts, our_seconds = timed(trainer.inference(), probes, policy)
    theirs, their_texts, their_seconds = timed(stock, probes, policy)
    assert ours.ranks and theirs.ranks
    figures = {
        "model": options.model,
        "canaries": options.canaries,
        "threads": torch.get_num_threads(),
        "cpu_seconds": {
            stage: {"reticent": round(took, 1), "one_by_one": round(their_seconds[stage], 1)}
            for stage, took in our_seconds.items()
        },
        "speed_up": round(their_seconds["all"] / our_seconds["all"], 1),
        "same_greedy_outputs": our_texts == their_texts,
        "same_ranks": bool(np.array_equal(ours.ranks.exposures, theirs.ranks.exposures)),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
