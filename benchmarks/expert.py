"""Experts' speed, and how well they read questions.

Run it as `python -m benchmarks.expert`. The tables, questions and baselines are the `llamdex` study's.
"""

import argparse
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml

from benchmarks.expert_scoring import Tally, judge, read_questions
from reticent.experts.answers import Provenance
from reticent.experts.attachment import Attachment, attach
from reticent.experts.llm import FrozenLlm
from reticent.experts.router import ExpertRouter, LoadedExpert, chat_of
from reticent.experts.word_embedder import WordEmbedder
from reticent.models import open_model
from reticent.settings.loader import load_settings
from reticent.settings.schema import Schema
from reticent.tables.expert import Expert, ExpertCard, shapes
from studies.llamdex.cases import Case
from studies.llamdex.expert_api import request, tokens_for
from studies.llamdex.settings import Settings

UNPREPARED = Path(__file__).with_name("expert_questions.yaml")
SETS = UNPREPARED.with_suffix("")
ON_GPU = torch.cuda.is_available()


def timed(work: Callable[[], object]) -> float:
    """CPU seconds, or with a GPU wall seconds. Each work ends by bringing its result to the CPU."""
    clock = time.perf_counter if ON_GPU else time.process_time
    began = clock()
    work()
    return clock() - began


def load_expert(schema: Schema, llm: FrozenLlm, embedder: WordEmbedder, work: Path) -> LoadedExpert:
    """With a network of zeros: neither reading nor speed depends on its weights."""
    if not (folder := work / f"{schema.name}-{schema.digest[:8]}" / "attachment").exists():
        took = timed(lambda: attach(schema, llm, embedder).write(folder, llm, embedder))
        print(f"{schema.name}: attached in {took:.0f} s", flush=True)
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes(schema).items()}
    expert = Expert(ExpertCard(schema=schema, privacy=None), weights)
    provenance = Provenance(schema.name, "", None, None, (), False)
    return LoadedExpert(expert, Attachment.read(folder, schema, llm, embedder), provenance)


def reading(llm: FrozenLlm, embedder: WordEmbedder, work: Path) -> None:
    for case in yaml.safe_load(UNPREPARED.read_text()):
        schema, questions = Schema.model_validate(case["schema"]), case["questions"]
        router = ExpertRouter(llm, embedder, [load_expert(schema, llm, embedder, work)])
        routed = whole = right = invented = doubted = 0
        for question, stated in questions.items():
            routed += router.route(question) is not None
            found = router.route(question, schema.name)
            assert found is not None
            read = found[1].stated
            doubted += bool(found[1].doubts)
            whole += read == stated
            right += len(read.items() & stated.items())
            invented += len(read.items() - stated.items())
        print(
            f"{schema.name}: of {len(questions)} questions, {routed} claimed and {whole} read exactly; "
            f"{right} of {sum(map(len, questions.values()))} values read, and {invented} wrong ones; "
            f"{doubted} questions doubted",
            flush=True,
        )


def hurried(
    llm: FrozenLlm, embedder: WordEmbedder, sets: Sequence[str], work: Path, *, verbose: bool
) -> None:
    """Each question is routed as a user's is, with only its own expert loaded."""
    total = Tally()
    for folder, _, schema_file in (one.partition(":") for one in sets):
        schema = load_settings(Path(schema_file or f"{folder}/schema.yaml"), Schema)
        router, tally = ExpertRouter(llm, embedder, [load_expert(schema, llm, embedder, work)]), Tally()
        for question in read_questions(Path(folder, "questions.jsonl")):
            routed = router.route(chat_of(question.question, question.history))
            reading = routed[1] if routed else None
            outcome, faults = judge(question, reading)
            tally[outcome] += 1
            if verbose and outcome not in ("whole", "declined"):
                doubts = [doubt.text for doubt in reading.doubts] if reading else "unclaimed"
                print(f"  {outcome}: {question.question}\n    {faults} {doubts}")
        print(f"{Path(folder).name}: {tally.summary()}", flush=True)
        total.update(tally)
    print(f"in all: {total.summary()}")


def study_tables(
    llm: FrozenLlm, embedder: WordEmbedder, tables: Sequence[str], rows: int, work: Path
) -> None:
    """How the study's questions are read, with no network and no pass of the LLM."""
    for table in tables:
        case = Case.load(table, Settings(test_rows=rows))
        loaded = load_expert(load_settings(case.schema_file, Schema), llm, embedder, work)
        router, count = ExpertRouter(llm, embedder, [loaded]), len(case.rows)
        routed = [router.route(question) for question in case.questions]
        pairs = [(found[1], row) for found, row in zip(routed, case.rows, strict=True) if found]
        right = sum(read.features[name] == row[name] for read, row in pairs for name in row)
        whole = [read for read, row in pairs if read.features == row]
        silent = sum(read.features != row and not read.doubts for read, row in pairs)
        print(
            f"{table}: of {count} questions, {len(pairs)} claimed, {len(whole)} read whole, of which "
            f"{sum(bool(read.doubts) for read in whole)} doubted, and {silent} wrong with no doubt; "
            f"{right / count / len(case.features):.1%} of values read rightly",
            flush=True,
        )


def speed(llm: FrozenLlm, embedder: WordEmbedder, tables: Sequence[str], repeats: int, work: Path) -> None:
    plain = open_model(llm.identity.name, task="instruction")
    for table in tables:
        case = Case.load(table, Settings(test_rows=repeats + 1))
        loaded = load_expert(load_settings(case.schema_file, Schema), llm, embedder, work)
        router, times = ExpertRouter(llm, embedder, [loaded]), []
        for question, row in zip(case.questions, case.rows, strict=True):
            works = (
                partial(router.consult, question),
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
    parser.add_argument("parts", nargs="+", choices=["speed", "reading", "hurried", "tables"])
    parser.add_argument(
        "--sets",
        nargs="+",
        default=sorted(str(path.parent) for path in SETS.glob("*/schema.yaml")),
        metavar="FOLDER[:SCHEMA]",
        help="for `hurried`: folders with questions.jsonl, and schema.yaml unless another file is named",
    )
    parser.add_argument("--verbose", action="store_true", help="show each question that is wrong or doubted")
    parser.add_argument("--rows", type=int, default=200, help="for `tables`: questions for each")
    parser.add_argument("--tables", nargs="+", choices=Settings.tables, default=Settings.tables)
    parser.add_argument("--repeats", type=int, default=5, help="questions to time")
    parser.add_argument("--work", type=Path, help="keeps attachments from one call to the next")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    device = torch.cuda.get_device_name() if ON_GPU else f"CPU seconds, {torch.get_num_threads()} thread(s)"
    print(device, flush=True)
    with TemporaryDirectory() as scratch:
        work, llm, embedder = options.work or Path(scratch), FrozenLlm(), WordEmbedder()
        if "speed" in options.parts:
            speed(llm, embedder, options.tables, options.repeats, work)
        if "reading" in options.parts:
            reading(llm, embedder, work)
        if "hurried" in options.parts:
            hurried(llm, embedder, options.sets, work, verbose=options.verbose)
        if "tables" in options.parts:
            study_tables(llm, embedder, options.tables, options.rows, work)


if __name__ == "__main__":
    main()
