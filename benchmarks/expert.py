"""Experts' accuracy, routing and speed, and how well they read schemas that nobody prepared for.

Run it as `python -m benchmarks.expert`. The tables, questions and baselines are the `llamdex` study's.
"""

import argparse
import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml

from reticent.experts.answers import Provenance
from reticent.experts.attachment import Attachment, attach
from reticent.experts.llm import FrozenLlm
from reticent.experts.meanings import Meanings
from reticent.experts.panel import Panel, Seat
from reticent.experts.released import open_expert
from reticent.experts.signals import Floats
from reticent.models import open_model
from reticent.settings.loader import load_settings
from reticent.settings.schema import Schema
from reticent.tables.expert import Card, Expert, shapes
from studies.llamdex.cases import PHRASES, Case
from studies.llamdex.expert_api import request, tokens_for
from studies.llamdex.experts import private_networks, train
from studies.llamdex.settings import Settings
from studies.llamdex.summary import scored
from studies.llamdex.tuning import likeliest

UNPREPARED = Path(__file__).with_name("expert_questions.yaml")
ON_GPU = torch.cuda.is_available()


def timed(work: Callable[[], object]) -> float:
    """CPU seconds, or with a GPU wall seconds. Each work ends by bringing its result to the CPU."""
    clock = time.perf_counter if ON_GPU else time.process_time
    began = clock()
    work()
    return clock() - began


class RememberedMeanings(Meanings):
    """Encodes a word once for all questions, which the product does not. It is never timed."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[str, Floats] = {}

    def vectors(self, words: Sequence[str]) -> Floats:
        new = [word for word in words if word not in self._known]
        self._known |= dict(zip(new, super().vectors(new), strict=True))
        return np.array([self._known[word] for word in words], np.float32).reshape(-1, self.width)


def seat_for(schema: Schema, llm: FrozenLlm, meanings: Meanings, work: Path) -> Seat:
    """With a network of zeros: neither reading nor speed depends on its weights."""
    if not (folder := work / schema.name / "attachment").exists():
        took = timed(lambda: attach(schema, llm, meanings).write(folder, llm, meanings))
        print(f"{schema.name}: attached in {took:.0f} s", flush=True)
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes(schema).items()}
    expert = Expert(Card(schema=schema, privacy=None), weights)
    provenance = Provenance(schema.name, "", None, None, (), False)
    return Seat(expert, Attachment.read(folder, schema, llm, meanings), provenance)


def shown(case: Case, answers: Sequence[str | None]) -> str:
    figures = scored(case.truth[: len(answers)], answers)
    return f"{100 * figures['accuracy']['value']:.1f} ({100 * figures['balanced']:.1f})"


def privacy(tables: Sequence[str], work: Path) -> None:
    for table in tables:
        case, folder = Case.load(table, Settings()), work / table
        folder.mkdir(parents=True, exist_ok=True)
        for run in private_networks(Settings(repeats=1), table, folder)["runs"]:
            figure = f"{shown(case, run['network'])}, audit: {run['audit']['verdict']}"
            print(f"{table}: the network at ε = {run['epsilon']}: {figure}", flush=True)


def answers(llm: FrozenLlm, meanings: Meanings, tables: Sequence[str], llm_rows: int, work: Path) -> None:
    """With all these experts loaded. A question that does not reach its own counts as wrong."""
    cases, seats = [Case.load(table, Settings()) for table in tables], []
    for case in cases:
        seat = seat_for(load_settings(case.schema_file, Schema), llm, meanings, work)
        audit = train(case, case.train, run := work / case.name / "no-dp")["audit"]["verdict"]
        seats.append(replace(seat, expert=open_expert(run, allow_unenforced=True)[0]))
        print(
            f"{case.name}: majority {shown(case, [case.majority] * len(case.rows))}, "
            f"the network {shown(case, seats[-1].expert.predict(case.rows))}, audit: {audit}",
            flush=True,
        )
    panel, labels = Panel(llm, meanings, seats), {}
    for case, seat in zip(cases, seats, strict=True):
        routes = map(panel.route, case.questions)
        read = [found[1].features if found and found[0] is seat else None for found in routes]
        labels[case.name] = [seat.expert.predict([row])[0] if row else None for row in read]
        right = [
            found[key] == row[key] for found, row in zip(read, case.rows, strict=True) if found for key in row
        ]
        print(
            f"{case.name}: routed {sum(map(bool, read))} of {len(read)}, "
            f"values read {100 * np.mean(right):.1f}%, "
            f"the network on what was read {shown(case, labels[case.name])}",
            flush=True,
        )
    left = [panel.route(question) is None for question in PHRASES["unrelated"]]
    print(f"unrelated questions left to the LLM: {sum(left)} of {len(left)}", flush=True)
    for case in cases if llm_rows else ():
        few = replace(case, questions=case.questions[:llm_rows])
        said = [answer.text if answer else None for answer in map(panel.consult, few.questions)]
        same = sum(one == other for one, other in zip(said, labels[case.name], strict=False))
        print(
            f"{case.name}: {len(said)} rows through the LLM {shown(case, said)}, "
            f"equal to the above in {same}; the bare LLM {shown(case, likeliest(few, llm.identity.name))}",
            flush=True,
        )


def reading(llm: FrozenLlm, meanings: Meanings, work: Path) -> None:
    for case in yaml.safe_load(UNPREPARED.read_text()):
        schema, questions = Schema.model_validate(case["schema"]), case["questions"]
        panel = Panel(llm, meanings, [seat_for(schema, llm, meanings, work)])
        routed = whole = right = invented = 0
        for question, stated in questions.items():
            routed += panel.route(question) is not None
            found = panel.route(question, schema.name)
            assert found is not None
            read = {name: value for name, value in found[1].features.items() if value is not None}
            whole += read == stated
            right += len(read.items() & stated.items())
            invented += len(read.items() - stated.items())
        print(
            f"{schema.name}: of {len(questions)} questions, {routed} claimed and {whole} read exactly; "
            f"{right} of {sum(map(len, questions.values()))} values read, and {invented} wrong ones",
            flush=True,
        )


def speed(llm: FrozenLlm, meanings: Meanings, tables: Sequence[str], repeats: int, work: Path) -> None:
    plain = open_model(llm.identity.name, task="instruction")
    for table in tables:
        case = Case.load(table, Settings(test_rows=repeats + 1))
        seat = seat_for(load_settings(case.schema_file, Schema), llm, meanings, work)
        panel, times = Panel(llm, meanings, [seat]), []
        for question, row in zip(case.questions, case.rows, strict=True):
            works = (
                partial(panel.consult, question),
                partial(lambda text: llm.logits(llm.prompt(text)), question),
                # It may write no more than the right row takes.
                partial(plain.generate, [request(case, question)], tokens_for(plain, [row])),
            )
            times.append([timed(work) for work in works])
        ours, alone, api = map(median, zip(*times[1:], strict=True))  # the first question warms up
        print(
            f"{table}: an answer {ours:.3f} s, the bare LLM {alone:.3f} s (x{ours / alone:.2f}), "
            f"Expert API {api:.3f} s (an answer is x{api / ours:.1f} faster)",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["speed", "answers", "reading", "privacy"])
    parser.add_argument("--tables", nargs="+", choices=Settings.tables, default=Settings.tables)
    parser.add_argument("--llm-rows", type=int, default=500, help="of each table, that also pass the LLM")
    parser.add_argument("--repeats", type=int, default=5, help="questions to time")
    parser.add_argument("--work", type=Path, help="keeps runs and attachments from one call to the next")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    device = torch.cuda.get_device_name() if ON_GPU else f"CPU seconds, {torch.get_num_threads()} thread(s)"
    print(device, flush=True)
    with TemporaryDirectory() as scratch:
        work, llm = (options.work or Path(scratch)).absolute(), cache(FrozenLlm)
        os.environ["RETICENT_STATE"] = str(work / "state")
        parts: dict[str, Callable[[], None]] = {
            "speed": lambda: speed(llm(), Meanings(), options.tables, options.repeats, work),
            "answers": lambda: answers(llm(), RememberedMeanings(), options.tables, options.llm_rows, work),
            "reading": lambda: reading(llm(), RememberedMeanings(), work),
            "privacy": lambda: privacy(options.tables, work),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
