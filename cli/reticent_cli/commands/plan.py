"""`reticent plan`: its flags, and the forecast in words."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from reticent.errors import PolicyError
from reticent_cli.commands.runs import AllowUnenforced, Deidentify, JobFile, OwnData, Site, State
from reticent_cli.flags import files as flag
from reticent_cli.terminal import AsJson, bars, plain

if TYPE_CHECKING:
    from reticent.site.forecast.result import Forecast

app = typer.Typer()


@app.command()
@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal", "index")
def plan(
    flags: flag.Flags,
    job_file: JobFile,
    data: OwnData = None,
    site: Site = None,
    state: State = None,
    deidentify: Deidentify = False,
    allow_unenforced: AllowUnenforced = False,
    as_json: AsJson = False,
) -> None:
    """Say what `train` would cut, cost and refuse. It trains nothing, and spends no ε."""
    from reticent.api import planning

    start_up = time.process_time()
    with bars() as shown:
        flags |= {"site": site, "state": state, "deidentify": deidentify, "progress": shown.show}
        forecast = planning.plan(job_file, data, allow_unenforced=allow_unenforced, **flags)
    forecast = forecast.after_start_up(start_up)
    print(forecast.model_dump_json(indent=2) if as_json else plain(_text(forecast)))
    if forecast.problems:
        raise typer.Exit(PolicyError.exit_code)


def _text(forecast: "Forecast") -> str:
    rows = (*_data_rows(forecast), *_privacy_rows(forecast), *_cost_rows(forecast))
    ending = (
        "The job would not run:" if forecast.problems else "Nothing was found that would decline the job."
    )
    problems = (f"- {problem}" for problem in forecast.problems)
    return "\n".join([*(f"{name:<13}{value}" for name, value in rows), "", ending, *problems])


def _data_rows(found: "Forecast") -> Iterator[tuple[str, str]]:
    from reticent.report.text import identifier_counts

    yield "Records", f"{found.records:,}, of {found.subjects:,} subject(s)"
    if found.training_records is not None:
        stopping = f", {found.validation_records:,} for early stopping" if found.validation_records else ""
        sides = f"{found.training_records:,} to train on, {found.held_out_records:,} held out{stopping}"
        yield "", f"{sides}, {found.duplicates:,} dropped as duplicates"
    if tokens := found.tokens:
        yield "Tokens", f"median {tokens.median:,}, 95th percentile {tokens.p95:,}, longest {tokens.max:,}"
        if found.cut_records:
            how = f"{found.split_records:,} split, {found.truncated_records:,} truncated"
            yield "Cut", f"{found.cut_records:,} record(s) at `training.max_length` {found.max_length}: {how}"
            if found.max_length_to_keep_all:
                yield (
                    "",
                    f"{found.max_length_to_keep_all} would keep all whole, if the model has the positions",
                )
        else:
            yield "Cut", f"none, at `training.max_length` {found.max_length}"
    if found.masked_words:
        yield "Repeats", f"{found.masked_words:,} of {found.words:,} words are read, and not learnt"
    if found.identifiers is not None:
        kinds = identifier_counts(found.identifiers.items())
        fate = "replaced with surrogates" if found.deidentified else "--deidentify replaces them"
        yield "Identifiers", f"{kinds}; {fate}" if kinds else "none found"


def _privacy_rows(found: "Forecast") -> Iterator[tuple[str, str]]:
    if privacy := found.privacy:
        yield "Privacy", f"ε = {privacy.epsilon:.2f} a {privacy.unit} at δ = {privacy.delta:g}"
        noise = f"noise multiplier {privacy.noise_multiplier:.3f}, sample rate {privacy.sample_rate:.3g}"
        yield "", f"{noise}, {privacy.steps:,} step(s)"
    elif found.training_records is not None:
        yield "Privacy", "no differential privacy"
    if budget := found.budget:
        cap = "no cap" if budget.cap is None else f"cap {budget.cap:g}"
        if budget.reserved > budget.before:
            cap += f"; {budget.reserved:.2f} now with what is reserved"
        yield "Budget", f"{budget.population}: from ε = {budget.before:.2f} to {budget.after:.2f} ({cap})"


def _cost_rows(found: "Forecast") -> Iterator[tuple[str, str]]:
    if found.seconds is None or found.seconds_by_part is None:
        return
    work = f"{found.rounds:,} round(s), {found.steps:,} step(s) and {found.audits:,} audit(s)"
    yield "Time", f"about {_duration(found.seconds)}, for {work}"
    yield "", ", ".join(f"{name} {_duration(seconds)}" for name, seconds in found.seconds_by_part)
    gpu = f", and {found.gpu_peak_mib:,} MiB on the GPU" if found.gpu_peak_mib else ""
    yield "Memory", f"about {found.peak_mib:,} MiB at the peak{gpu}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
