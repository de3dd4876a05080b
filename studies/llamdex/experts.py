"""The arms that run the product's experts: without DP, by ε, by layer, and all in one LLM."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reticent.errors import RunError
from studies.harness import Json, model_path, reticent, write_rows
from studies.llamdex.cases import PHRASES, Case, Row
from studies.llamdex.settings import Settings

_PLAIN, _ANSWERS = "no-dp", "answers.json"  # in an arm's folder


def train(case: Case, rows: Sequence[Row], out: Path, *privacy: object) -> Json:
    """The audit is recorded and its veto waived, so that no figure is lost to a chance verdict."""
    (site := out.parent / "site.yaml").write_text("audit: {enforce: false}\n")
    table = write_rows(out.parent / f"{out.name}.jsonl", rows)
    terms = privacy or ["--no-privacy"]
    report = reticent(
        "expert", "train", table, "--schema", case.schema_file, "--site", site, "--out", out, *terms
    )
    own = report["silos"]["local"]
    return {
        "privacy": own["privacy"],
        "audit": {key: own["audit"][key] for key in ("verdict", "membership_auc")},
    }


def predict(case: Case, run: Path, rows: Sequence[Row]) -> list[str]:
    # Numbered, since a row that is all missing would be taken for an empty line.
    numbered = ({"id": place} | dict.fromkeys(case.features) | row for place, row in enumerate(rows))
    labels: list[str] = reticent("expert", "predict", run, write_rows(run.parent / "rows.jsonl", numbered))[
        "predictions"
    ]
    return labels


def plain_expert(table: str, folder: Path) -> Path:
    """A copy, in this arm's folder, of the attached expert without DP."""
    return shutil.copytree(folder.parent / f"llamdex-{table}" / _PLAIN, folder / table, dirs_exist_ok=True)


def attach(settings: Settings, run: Path, *options: object) -> Json:
    llm, encoder = (model_path(name, run.parent) for name in (settings.llm, settings.encoder))
    steps = ["--steps", settings.encoder_steps] if settings.encoder_steps else []
    return reticent("expert", "attach", run, "--model", llm, "--encoder", encoder, *steps, *options)


def ask(target: Path, questions: Sequence[str], folder: Path) -> list[Json]:
    if not questions:
        return []
    (queries := folder / "queries.txt").write_text("\n".join(questions))
    options = ["--queries", queries, "--max-new-tokens", 1, "--allow-unenforced"]
    results: list[Json] = reticent("expert", "ask", target, *options)["results"]
    return results


def without_dp(settings: Settings, table: str, layer: int | None, folder: Path) -> Json:
    """A question that the expert does not claim has no answer, and counts as wrong."""
    case, run = Case.load(table, settings), folder / _PLAIN
    result = train(case, case.train, run)
    result |= {"truth": case.truth, "majority": case.majority, "network": predict(case, run, case.rows)}
    try:
        result["layer"] = attach(settings, run, *([] if layer is None else ["--layer", layer]))["layer"]
    except RunError as error:
        if layer is None:
            raise
        return result | {"layer": layer, "failure": str(error)}
    results = ask(run, case.questions, folder)
    (folder / _ANSWERS).write_text(json.dumps(results))
    read = [one["features"] for one in results]
    misread = Counter(
        key for row, found in zip(case.rows, read, strict=True) for key in row if found.get(key) != row[key]
    )
    print(f"{table}: values misread, by feature, in {len(read)} questions: {dict(misread)}", flush=True)
    return result | {
        "answers": [one["answer"] for one in results],
        "llm_answers": [(said := one["llm_probabilities"]) and max(said, key=said.get) for one in results],
        "network_on_read": predict(case, run, read),
        "values": len(read) * len(case.features),
        "misread": dict(misread),
    }


def private_networks(settings: Settings, table: str, folder: Path) -> Json:
    case = Case.load(table, settings)
    runs = []
    for epsilon in settings.epsilons:
        for repeat in range(settings.repeats):
            run = folder / f"epsilon-{epsilon}-{repeat}"
            trained = train(case, case.train, run, "--epsilon", epsilon, "--delta", settings.delta)
            runs.append({"epsilon": epsilon, **trained, "network": predict(case, run, case.rows)})
    return {"truth": case.truth, "runs": runs}


def with_dp(settings: Settings, table: str, folder: Path) -> Json:
    """Each ε's first expert takes the place of the one without DP, behind the same attachment.

    An answer follows from the question and the network's label, so no such pair is asked twice.
    """
    case, attached = Case.load(table, settings), folder.parent / f"llamdex-{table}"
    first = json.loads((attached / _ANSWERS).read_text())
    read = [one["features"] for one in first]
    plain = plain_expert(table, folder)
    known = dict(zip(enumerate(predict(case, plain, read)), (one["answer"] for one in first), strict=True))
    runs = []
    for epsilon in settings.epsilons:
        name = f"epsilon-{epsilon}-0"
        run = shutil.copytree(folder.parent / f"network-dp-{table}" / name, folder / name, dirs_exist_ok=True)
        shutil.copytree(plain / "attachment", run / "attachment", dirs_exist_ok=True)
        pairs = list(enumerate(predict(case, run, read)))
        new = [pair for pair in pairs if pair not in known]
        results = ask(run, [case.questions[place] for place, _ in new], folder)
        known |= {pair: one["answer"] for pair, one in zip(new, results, strict=True)}
        runs.append({"epsilon": epsilon, "answers": [known[pair] for pair in pairs]})
    return {"truth": case.truth, "runs": runs}


def routing(settings: Settings, folder: Path) -> Json:
    """For each table's questions, and for unrelated ones, the experts that answered."""
    asked = {table: Case.load(table, settings).questions[: settings.routed_rows] for table in settings.tables}
    for table in asked:
        plain_expert(table, folder)
    asked["none"] = PHRASES["unrelated"]
    results = iter(ask(folder, [one for group in asked.values() for one in group], folder))
    return {meant: [next(results)["expert"] or "none" for _ in group] for meant, group in asked.items()}
