"""One run, trained and then scored."""

import json
from pathlib import Path

from studies.dp_fine_tuning import metrics
from studies.dp_fine_tuning.data import GLUE, described, labelled, references, sample
from studies.dp_fine_tuning.settings import Run
from studies.dp_fine_tuning.training import train
from studies.harness import Json, as_chat, keep, reticent, write_rows

_PERPLEXITY_ROWS = 1000


def classify(run: Run, folder: Path) -> Json:
    from reticent.models import open_model

    glue = GLUE[run.data]
    test = sample(labelled(run.data, run.test_split or glue.test_split), run.test_rows)
    cost = _trained(run, labelled(run.data, run.training_split), glue.labels, folder)
    prompts = [json.dumps([row[key] for key in ("text", "pair") if key in row]) for row in test]
    given = open_model(folder / "run/model").generate(prompts, 1)
    right = [label == row["label"] for label, row in zip(given, test, strict=True)]
    return cost | {"right": "".join(str(int(one)) for one in right)}


def describe(run: Run, folder: Path) -> Json:
    from reticent.inference import Decoding
    from reticent.models import open_model

    if run.caption_metrics:
        metrics.require_caption_metrics()
    test = sample(references(described(run.data, run.test_split or "test")), run.test_rows)
    validation = sample(described(run.data, "dev"), run.test_rows or _PERPLEXITY_ROWS)
    cost = _trained(run, described(run.data, run.training_split), (), folder)
    file = write_rows(folder / "validation.jsonl", validation)
    columns = ("--prompt", "prompt", "--response", "response")
    scored = reticent("evaluate", folder / "run", "--data", file, "--measure", "perplexity", *columns)
    prompts = [as_chat(prompt) for prompt, _ in test]
    decoding = Decoding(beams=run.beams, stop=("\n",))
    written = open_model(folder / "run/model").generate(prompts, run.new_tokens, decoding=decoding)
    outputs, wanted = [output.strip() for output in written], [own for _, own in test]
    write_rows(folder / "outputs.jsonl", ({"output": output} for output in outputs))
    result = cost | {"perplexity": scored["figures"]["perplexity"]} | metrics.overlap(outputs, wanted)
    return result | (metrics.caption_metrics(outputs, wanted) if run.caption_metrics else {})


def _trained(run: Run, rows: list[Json], labels: tuple[str, ...], folder: Path) -> Json:
    """The cost is kept, since an arm that is resumed after its training could not measure it again."""
    if not (kept := folder / "cost.json").exists():
        keep(kept, json.dumps(train(run, sample(rows, run.rows), labels, folder)))
    return dict(json.loads(kept.read_text()))
