"""Experts on four public tables: the network's accuracy, answers through the LLM, routing, and speed.

The split is 80/20. A tenth of the test values is masked, and the questions are phrased from
experts/questions.yaml, which attaching never sees.
"""

import argparse
import json
import logging
import os
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from statistics import mean, median
from tempfile import TemporaryDirectory

import yaml
from sklearn.metrics import balanced_accuracy_score

from reticent.experts.attachment import Attachment, attach
from reticent.experts.llm import FrozenLlm
from reticent.experts.meanings import Meanings
from reticent.experts.panel import Panel, Seat
from reticent.experts.released import open_expert
from reticent.records.prompts import Features, read_row
from reticent.settings.job import Job
from reticent.settings.loader import load_settings
from reticent.settings.policy import Dataset, SitePolicy
from reticent.settings.schema import Schema
from reticent.tables.reading import read_rows
from reticent_cli.solo import run_alone

HERE = Path(__file__).parent / "experts"
PHRASES = yaml.safe_load((HERE / "questions.yaml").read_text())
FILES = {
    "titanic": "titanic/titanic.csv",
    "wine": "wine_quality/winequality-white.csv",
    "bank": "bank_marketing/bank-full.csv",
    "nursery": "nursery/nursery.data",
}


class Case:
    def __init__(self, name: str, data: Path, work: Path, rows: int, seed: int) -> None:
        self.name, self.work = name, work / name
        self.schema = load_settings(HERE / f"{name}.yaml", Schema)
        self.work.mkdir(parents=True, exist_ok=True)
        records = list(read_rows(Dataset(path=data / FILES[name]), self.schema))
        Random(0).shuffle(records)
        cut, rng = len(records) * 4 // 5, Random(seed)
        lines = (
            json.dumps(read_row(one.prompt) | {self.schema.label.name: one.text}) for one in records[:cut]
        )
        (self.work / "train.jsonl").write_text("\n".join(lines))
        self.labels = [one.text for one in records[cut:][:rows]]
        self.rows = [
            {key: None if rng.random() < 0.1 else value for key, value in read_row(one.prompt).items()}
            for one in records[cut:][:rows]
        ]
        self.questions = [phrased(name, row, rng) for row in self.rows]
        seen = [one.text for one in records[:cut]]
        self.majority = max(self.schema.label.values, key=seen.count)

    def trained(self, epsilon: float | None) -> Path:
        """As `reticent expert train` does it, audit and all."""
        privacy = epsilon and {"epsilon": epsilon, "delta": 1e-6}
        job = Job.model_validate({"task": "table", "schema": self.schema, "rounds": 1, "privacy": privacy})
        out = self.work / f"run-{epsilon}"
        run_alone(job, SitePolicy(), Dataset(path=self.work / "train.jsonl"), out, self.work / "state")
        return out

    def seat(self, llm: FrozenLlm, meanings: Meanings) -> Seat:
        folder = self.work / "attachment"
        if not folder.exists():
            wall, cpu = time.perf_counter(), time.process_time()
            attach(self.schema, llm, meanings).write(folder, llm, meanings)
            took = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} CPU s"
            print(f"{self.name}: attached in {took}", flush=True)
        expert, provenance = open_expert(self.trained(None))
        return Seat(expert, Attachment.read(folder, self.schema, llm, meanings), provenance)

    def scored(self, answers: Sequence[str]) -> str:
        truth = self.labels[: len(answers)]
        with warnings.catch_warnings(action="ignore"):
            balanced = balanced_accuracy_score(truth, answers)
        return f"{100 * mean(map(str.__eq__, truth, answers)):.1f} ({100 * balanced:.1f})"


def phrased(table: str, row: Features, rng: Random) -> str:
    phrases, sentences = PHRASES[table], []
    for name, value in row.items():
        ways = phrases["features"][name]
        if isinstance(value, str):
            said = rng.choice(phrases["values"].get(name, {}).get(value, [value]))
            sentences.append(rng.choice(ways[value] if isinstance(ways, dict) else ways).format(said))
        elif value is not None:
            words = {0.0: "zero", 1.0: "one", 2.0: "two", 3.0: "three"}
            said = words[value] if value in words and rng.random() < 0.5 else f"{value:,.15g}"
            sentences.append(rng.choice(ways).format(said))
    sentences.append(rng.choice(PHRASES["asides"]))
    rng.shuffle(sentences)
    return " ".join([*sentences, rng.choice(phrases["asks"])])


def privacy(cases: Sequence[Case], epsilons: Sequence[float]) -> None:
    print("accuracy (balanced) of the network on the masked rows")
    for case in cases:
        figures = [f"majority {case.scored([case.majority] * len(case.rows))}"]
        for epsilon in (None, *epsilons):
            run = case.trained(epsilon)
            released = (run / "model").exists()
            figure = case.scored(open_expert(run)[0].predict(case.rows)) if released else "withheld"
            figures.append(f"{f'ε={epsilon}' if epsilon else 'no DP'} {figure}")
        print(f"{case.name}: {', '.join(figures)}", flush=True)


def answers(cases: Sequence[Case], panel: Panel, llm_rows: int) -> None:
    """A question that is not routed to its expert is scored as wrong."""
    print("accuracy (balanced) without DP")
    for case in cases:
        seat, read, routed, values = panel.seats[case.name], [], 0, 0
        for row, question in zip(case.rows, case.questions, strict=True):
            found = panel.route(question)
            right = found is not None and found[0] is seat
            read.append(seat.expert.predict([found[1].features])[0] if found and right else "")
            routed += right
            values += sum(found[1].features[key] == row[key] for key in row) if found and right else 0
        print(
            f"{case.name}: {len(read)} rows; routed {100 * routed / len(read):.1f}%, values read "
            f"{100 * values / max(routed, 1) / len(case.schema.features):.1f}%; network "
            f"{case.scored(seat.expert.predict(case.rows))}, on what was read {case.scored(read)}",
            flush=True,
        )
        if asked := case.questions[:llm_rows]:
            said = [answer.text if (answer := panel.consult(question)) else "" for question in asked]
            alone = [bare(panel.llm, case.schema, question) for question in asked]
            print(
                f"  through the LLM, {len(asked)} rows: {case.scored(said)}, equal to the above in "
                f"{sum(map(str.__eq__, said, read))}; the bare LLM {case.scored(alone)}",
                flush=True,
            )
    left = sum(panel.route(question) is None for question in PHRASES["unrelated"])
    print(f"unrelated questions left to the LLM: {left} of {len(PHRASES['unrelated'])}")


def bare(llm: FrozenLlm, schema: Schema, question: str) -> str:
    labels = schema.label.values
    logits = llm.logits(llm.prompt(f"{question} Answer with one of: {', '.join(labels)}."))
    return labels[int(logits[list(llm.label_tokens(labels))].argmax())]


def speed(cases: Sequence[Case], panel: Panel, repeats: int) -> None:
    print("median CPU seconds for an answer")
    for case in cases:
        own = Panel(panel.llm, panel.meanings, [panel.seats[case.name]])
        asked = list(zip(case.questions, case.rows, strict=True))[:repeats]
        ours = median(timed(own.consult, question) for question, _ in asked)
        alone = median(
            timed(lambda text: panel.llm.logits(panel.llm.prompt(text)), text) for text, _ in asked
        )
        api = median(timed(expert_api, panel.llm, case.schema, *pair) for pair in asked)
        print(
            f"{case.name}: Reticent {ours:.2f}, the bare LLM {alone:.2f} (x{ours / alone:.2f}), "
            f"Expert API {api:.2f} (Reticent is x{api / ours:.1f} faster)",
            flush=True,
        )


def expert_api(llm: FrozenLlm, schema: Schema, question: str, row: Features) -> None:
    """The paper's baseline has the LLM write the row out. It may write no more than the right row takes."""
    columns = "\n".join(
        f"{name}: {feature.description} {list(feature.values or feature.bounds)}"
        for name, feature in schema.features.items()
    )
    request = (
        f"Columns:\n{columns}\n\nText: {question}\n\nWrite each column's value, as `column: value, ...`."
    )
    right = ", ".join(f"{name}: {value}" for name, value in row.items())
    llm.reply(request, len(llm.prompt(right)) - len(llm.prompt("")))


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["privacy", "answers", "speed"])
    parser.add_argument("--tables", nargs="+", choices=list(FILES), default=list(FILES))
    parser.add_argument("--data", type=Path, default=os.environ.get("RETICENT_DATA", "../shared/data"))
    parser.add_argument("--work", type=Path, help="keeps runs and attachments from one call to the next")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.5, 2.0, 8.0])
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--llm-rows", type=int, default=500, help="of those, how many also pass the LLM")
    parser.add_argument("--repeats", type=int, default=5, help="questions to time")
    parser.add_argument("--seed", type=int, default=0, help="of the masks and the phrasing")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        cases = [Case(name, options.data, work, options.rows, options.seed) for name in options.tables]
        if "privacy" in options.parts:
            privacy(cases, options.epsilons)
        if set(options.parts) == {"privacy"}:
            return
        llm, meanings = FrozenLlm(), Meanings()
        panel = Panel(llm, meanings, [case.seat(llm, meanings) for case in cases])
        if "answers" in options.parts:
            answers(cases, panel, options.llm_rows)
        if "speed" in options.parts:
            speed(cases, panel, options.repeats)


if __name__ == "__main__":
    main()
