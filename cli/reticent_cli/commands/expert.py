"""`reticent expert`: a small private model of a table, lent to a frozen LLM."""

import json
import logging
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from reticent.errors import InputError
from reticent.settings.job import Job
from reticent.settings.loader import load_settings, parse_settings
from reticent.settings.schema import Schema
from reticent.site.local_policy import dataset_from, job_dataset, site_policy
from reticent_cli.commands import expert_usage, runs
from reticent_cli.flags import files as flag
from reticent_cli.flags import release
from reticent_cli.terminal import AsJson, bars, plain, say

app = typer.Typer(no_args_is_help=True)
log = logging.getLogger(__name__)

Table = Annotated[str, typer.Argument(metavar="TABLE")]


@app.command()
@flag.reading("label", "id", "subject", "decimal")
def schema(
    flags: flag.Flags,
    table: Table,
    name: Annotated[str | None, typer.Option(help="The expert's name; the file's by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a draft schema for review. Its ranges and values come from the private table."""
    from reticent.tables.draft import draft_schema

    dataset = dataset_from(table, **flags)
    text = draft_schema(dataset, name or Path(dataset.source).name.partition(".")[0])
    if as_json:
        print(
            parse_settings(text, Schema, origin="the draft").model_dump_json(indent=2, exclude_defaults=True)
        )
    else:
        print(text, end="")
    log.warning(
        "this draft's ranges and values came from private data; review it before it is used or shared"
    )


@app.command()
@flag.reading("label", "id", "subject", "decimal")
def train(
    flags: flag.Flags,
    table: Table,
    schema_file: Annotated[Path, typer.Option("--schema", metavar="FILE", help="The reviewed schema.")],
    out: runs.Out,
    epsilon: Annotated[float | None, typer.Option(help="The privacy cost, charged to the ledger.")] = None,
    no_privacy: Annotated[bool, typer.Option("--no-privacy", help="Train without DP.")] = False,
    delta: Annotated[float | None, typer.Option(help="1e-6 by default.")] = None,
    unit: Annotated[str | None, typer.Option(help="What ε protects: a record, or a subject.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the table.")] = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="Its entry in the site policy.")] = None,
    site: runs.Site = None,
    state: runs.State = None,
    as_json: AsJson = False,
) -> None:
    """Train an expert on a table, and audit it."""

    from reticent import api

    if (epsilon is None) != no_privacy or (no_privacy and (delta is not None or unit)):
        raise InputError("give either --epsilon E, with any --delta and --unit, or --no-privacy")
    public = load_settings(schema_file, Schema)
    policy = site_policy(site)
    privacy = _given(epsilon=epsilon, delta=1e-6 if delta is None else delta, unit=unit)
    training = _given(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
    try:
        job = Job.model_validate(
            _given(name=public.name, task="table", schema=public, dataset=dataset, rounds=1)
            | _given(training=training, privacy=None if no_privacy else privacy)
        )
    except ValidationError as error:
        faults = (f"--{str(one['loc'][-1]).replace('_', '-')}: {one['msg']}" for one in error.errors())
        raise InputError("\n".join(faults)) from None
    rows = job_dataset(policy, job, table, **flags)
    if rows.subject and job.privacy and unit is None:
        log.warning("ε protects one row, and not a subject who has several; for that, give --unit subject")
    with bars() as shown:
        report = api.train(job, table, out, site=policy, state=state, progress=shown.show, **flags)
    runs.end(report, out, as_json)


@app.command()
@flag.reading("decimal")
def predict(
    flags: flag.Flags,
    run: release.Run,
    table: Table,
    threshold: expert_usage.Probability = None,
    positive: expert_usage.Positive = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the probabilities, and the features that weighed most.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the expert's label for each row, with no LLM."""
    from reticent.experts.released import open_expert
    from reticent.records.schema_rows import read_features
    from reticent.tables import prediction

    rule = prediction.Threshold.given(threshold, positive)
    expert, provenance = open_expert(run, allow_unenforced=True)
    if provenance.unenforced:
        say("warning: this expert did not pass its audit; its site waived the veto")
    dataset = dataset_from(table, **flags)
    rows = read_features(dataset, expert.schema)
    found: list[prediction.Prediction] = []
    while part := list(islice(rows, 4096)):
        found += prediction.predict(expert, part, rule, explain=explain)
    if as_json:
        result = {
            "predictions": [one.label for one in found],
            "probabilities": [one.probabilities for one in found],
        }
        print(json.dumps(result | ({"influences": [one.influences for one in found]} if explain else {})))
        return
    for one in found:
        more = f"  ({prediction.likeliest(one.probabilities)})  {prediction.weighed(one.influences)}"
        print(plain((one.label + more).rstrip() if explain else one.label))


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


app.add_typer(expert_usage.app)
