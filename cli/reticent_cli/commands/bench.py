"""`reticent bench`: measure this machine."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from reticent_cli.terminal import AsJson

app = typer.Typer(help="Measure this machine.", no_args_is_help=True)


@app.command()
def secagg(
    values: Annotated[int, typer.Option(min=1, max=1_000_000_000, help="In each update.")] = 24_772_608,
    silos: Annotated[int, typer.Option(min=2, max=63)] = 3,
    as_json: AsJson = False,
) -> None:
    """Time one encrypted round between real processes, until every silo has stored the mean."""
    from reticent_cli.benchmarks.round import measure_round

    figures = asdict(measure_round(values, silos))
    print(
        json.dumps(figures)
        if as_json
        else "\n".join(f"{name}: {value:.4g}" for name, value in figures.items())
    )
