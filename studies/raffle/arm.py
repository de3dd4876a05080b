"""One way of training with one index, scored on every silo's test questions."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from reticent import api
from reticent.evaluation.answers import exact_match, f1
from studies.harness import Json, keep, model_path, result_of, reticent, run_job, write_rows
from studies.raffle.corpus import holds_answer, read_rows, write_queries
from studies.raffle.layouts import LAYOUTS, all_groups, public_groups
from studies.raffle.settings import Settings

CORPUS, CLOSED_BOOK = "corpus", "closed-book"

# A consortium holds a reader for each silo, so it takes smaller passes, and only two run at once.
_PASS_TOKENS, _FEDERATED_PASS_TOKENS, _CONSORTIA = 4096, 640, 2


def run(settings: Settings, layout: str, way: str, folder: Path) -> Json:
    """`way` is untrained, local, local-merged, central or federated. The scores come silo after silo."""
    arm = _Arm(settings, layout, way, folder)
    files = [folder / f"scores-{silo}.json" for silo in range(settings.silos)]
    for silo, kept in enumerate(files):
        if not kept.exists():
            keep(kept, json.dumps(arm.scores(silo)))
    shutil.rmtree(folder / "indexes", ignore_errors=True)
    parts = [json.loads(kept.read_text()) for kept in files]
    return {key: [score for part in parts for score in part[key]] for key in parts[0]}


def reuse(settings: Settings, way: str, folder: Path) -> Json:
    """Alone, a silo of `rel-1` has exactly the index of `irr`, or that of `rel`, and would repeat its run."""
    irr, rel = (result_of(f"{layout}.{way}", folder) for layout in ("irr", "rel"))
    last = settings.test_questions * (settings.silos - 1)
    return {key: irr[key][:last] + rel[key][last:] for key in irr}


@dataclass(frozen=True)
class _Arm:
    settings: Settings
    layout: str
    way: str
    folder: Path

    @property
    def corpus(self) -> Path:
        return self.folder.parent / CORPUS

    @property
    def passages(self) -> int:
        return 0 if self.layout == CLOSED_BOOK else self.settings.passages

    def scores(self, silo: int) -> Json:
        questions = list(read_rows(self.corpus / f"test-{silo}.jsonl"))
        queries = write_queries(self.folder / "queries.txt", (one["question"] for one in questions))
        groups = ",".join(sorted(all_groups(self.layout, silo, self.settings.silos)))
        asked = ("--queries", queries, "--groups", groups, "-k", self.passages)
        reader = ("--reader", self._reader(silo), "--allow-unenforced")
        results = reticent("index", "ask", self._index(frozenset()), *asked, *reader, "--no-abstain")[
            "results"
        ]
        pairs = list(zip(results, questions, strict=True))
        return {
            "exact_match": [int(exact_match(given["answer"], one["answer"])) for given, one in pairs],
            "f1": [round(f1(given["answer"], one["answer"]), 3) for given, one in pairs],
            "answer_retrieved": [int(holds_answer(given["passages"], one)) for given, one in pairs],
        }

    def _reader(self, silo: int) -> Path | str:
        if self.way == "untrained":
            return model_path(self.settings.reader, self.corpus)
        settings, silos = self.settings, range(self.settings.silos)
        out = self.folder / (f"run-{silo}" if self.way.startswith("local") else "run")
        if (out / "report.json").exists():
            return out
        files = [self.corpus / f"training-{one}.jsonl" for one in silos]
        # Every silo must contribute, or the arm would be another experiment.
        site = {"min_contributors": settings.silos, "audit": {"enforce": False, "canaries": 0, "holdout": 0}}
        if self.way == "federated":
            job = self._job(settings.rounds, settings.round_epochs)
            by_silo = {f"silo-{one}": files[one] for one in silos}
            indexes = {f"silo-{one}": self._training_index(one) for one in silos}
            turn = (*LAYOUTS, CLOSED_BOOK).index(self.layout) % _CONSORTIA
            with FileLock(self.folder.parent / f"consortium-{turn}.lock"):
                run_job(api.simulate, job, by_silo, out, site=site, silo_index=indexes)
            return out
        data, epochs = files[silo], settings.local_epochs
        if self.way == "central":
            data = write_rows(self.folder / "all.jsonl", (row for file in files for row in read_rows(file)))
            epochs = settings.central_epochs
        run_job(api.train, self._job(1, epochs), data, out, site=site, index=self._training_index(silo))
        return out

    def _job(self, rounds: int, epochs: int) -> Json:
        settings = self.settings
        return {
            "task": "retrieval_qa",
            "model": model_path(settings.reader, self.corpus),
            "retrieval": {"encoder": model_path(settings.encoder, self.corpus), "passages": self.passages},
            "rounds": rounds,
            "seed": settings.seed,
            "method": {"rank": settings.rank, "alpha": settings.rank},
            "training": {
                "epochs": epochs,
                "batch_size": settings.batch_size,
                "learning_rate": settings.learning_rate,
                "max_length": settings.max_length,
                "pass_tokens": _FEDERATED_PASS_TOKENS if self.way == "federated" else _PASS_TOKENS,
            },
        }

    def _training_index(self, silo: int) -> Path:
        """Training reads only public passages, so a merged index is one whose private ones are public too."""
        groups = all_groups if self.way == "local-merged" else public_groups
        return self._index(groups(self.layout, silo, self.settings.silos))

    def _index(self, public: frozenset[str]) -> Path:
        """A copy of the corpus's, with these groups' passages made public. None is encoded again."""
        index = self.folder / "indexes" / "+".join(["index", *sorted(public)])
        if not index.exists():
            unfinished = self.folder / "indexes" / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            shutil.copytree(self.corpus / "index", unfinished)
            if public:
                chosen = (
                    row for row in read_rows(self.corpus / "passages.jsonl") if public & {*row["readers"]}
                )
                opened = (row | {"readers": ["public"]} for row in chosen)
                reticent("index", "add", unfinished, write_rows(index.parent / "public.jsonl", opened))
            unfinished.rename(index)
        return index
