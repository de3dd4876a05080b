"""Made-up records for the text, instruction and classification tasks."""

import numpy as np

from reticent.inference import Query
from reticent.records import Record
from reticent.tasks.prompts import chat_prompt, texts_prompt

LABELS = ("left", "right", "normal")
METHODS = {
    "lora": {"rank": 4},
    "frozen_a": {"rank": 4, "aggregate": "frozen_a"},
    "merged": {"rank": 4, "aggregate": "merged"},
    "adapter": {"kind": "adapter", "bottleneck": 8},
    "compacter": {"kind": "compacter", "bottleneck": 16, "terms": 4},
    "full": {"kind": "full"},
}
_WORDS = ["patient", "denies", "pain", "mg", "daily", "follow", "up", "blood", "clinic", "7"]


def asking(text: str) -> str:
    return chat_prompt([{"role": "user", "content": text}])


def records_for(engine, sizes, subjects=None) -> list[Record]:
    """One record of each size, in words. A text's label is its first word."""
    rng, records = np.random.default_rng(0), []
    for number, size in enumerate(sizes):
        text, label = "".join(f" {word}" for word in rng.choice(_WORDS, size)), LABELS[number % 3]
        fields = {
            "text": (text,),
            "instruction": (text.strip(), asking(f"a {label}")),
            "classification": (label, texts_prompt(f" {label}{text}", *[" note"] * (number % 2))),
        }[engine._job.task]
        records.append(Record(str(number), str(subjects[number] if subjects else number), *fields))
    return records


def scores_of(inference, records, *, base=False) -> np.ndarray:
    queries = [Query(record.prompt, (record.text,)) for record in records]
    return np.concatenate([one.logprobs for (one,) in inference.score(queries, base=base)])


def disturb(engine, deviation=0.05) -> None:
    """Moves every weight, since at the start most of them have no gradient."""
    weights = engine.weights()
    engine.load(weights + np.random.default_rng(0).normal(0, deviation, len(weights)))
