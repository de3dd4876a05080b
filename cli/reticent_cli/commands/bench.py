"""`reticent bench`: measure this machine."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from reticent_cli.terminal import AsJson, say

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


@app.command()
def train(
    shape: Annotated[
        str | None,
        typer.Option(
            help="tiny, smollm2-135m, llama-3.2-1b, llama-3.1-8b or gemma-2-9b. By the machine, if unset."
        ),
    ] = None,
    max_length: Annotated[
        int | None, typer.Option(min=8, max=8192, help="Tokens of the longest row.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, max=1000, help="Each of eight rows.")] = None,
    as_json: AsJson = False,
) -> None:
    """Time each way of training beside Trainer with PEFT, on random weights. It needs no network."""
    from reticent_cli.benchmarks.training import measure_training

    figures = measure_training(shape, max_length, steps, say)
    if as_json:
        print(json.dumps(figures))
        return
    for name, path in figures.pop("paths").items():
        peak = f", peak {path['peak_mib']:,} MiB" if path and path["peak_mib"] else ""
        print(f"{name}: {path['tokens_per_second']:,} tokens/s{peak}" if path else f"{name}: out of memory")
    print("\n".join(f"{name}: {value}" for name, value in figures.items()))
