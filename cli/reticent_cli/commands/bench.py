"""`reticent bench`: measure this machine."""

import json
import shutil
from dataclasses import asdict
from typing import Annotated

import typer

from reticent.errors import InputError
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


@app.command()
def serve(
    model: Annotated[
        str, typer.Option(help="The base model. It gets a random LoRA adapter.")
    ] = "HuggingFaceTB/SmolLM2-135M",
    callers: Annotated[
        str, typer.Option(metavar="N,...", help="How many ask at once, for each row.")
    ] = "1,8,32",
    requests: Annotated[
        int, typer.Option(min=1, max=10_000, help="In each row, and at least one a caller.")
    ] = 8,
    tokens: Annotated[int, typer.Option(min=1, max=8192, help="In each answer.")] = 64,
    llama_server: Annotated[
        str | None,
        typer.Option(metavar="PROGRAM", help="llama.cpp's server, or `none`. Unset, that on PATH."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure tokens a second and the time to the first token, beside llama.cpp on the same weights."""
    counts = [int(one) if one.strip().isdecimal() else 0 for one in callers.split(",")]
    if not all(1 <= one <= 128 for one in counts):
        raise InputError("--callers takes numbers from 1 to 128, such as 1,8,32")
    program = None if llama_server == "none" else shutil.which(llama_server or "llama-server")
    if not program and llama_server not in (None, "none"):
        raise InputError(f"--llama-server: {llama_server} is not a program")
    if not program and llama_server is None:
        say("llama-server is not on PATH, so Reticent is measured alone.")
    from reticent_cli.benchmarks.serving import measure_serving

    rows = measure_serving(model, counts, requests, tokens, program, say)
    if as_json:
        print(json.dumps([*map(asdict, rows)]))
        return
    for row in rows:
        print(
            f"{row.server}, {row.callers} at once: {row.tokens_per_second:.1f} tokens/s, "
            f"{row.tokens_per_cpu_second:.1f} a CPU second, "
            f"first token after {row.first_token_seconds:.2f} s, "
            f"{row.same_answers} of {row.compared} answers as in the first row"
        )
