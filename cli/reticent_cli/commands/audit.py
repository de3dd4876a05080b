"""`reticent audit`: any model, made anywhere."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reticent_cli.commands.runs import Site
from reticent_cli.flags import files as flag
from reticent_cli.terminal import WITHHELD, AsJson, bars, plain

app = typer.Typer(no_args_is_help=True)

_ENDPOINT = "An endpoint (its key is read from RETICENT_API_KEY)"


@app.command()
@flag.reading(*flag.ANY_TASK, "id", "identifiers", "decimal")
def audit(
    flags: flag.Flags,
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A folder, a PEFT adapter, a hub name or an endpoint's URL."),
    ],
    members: Annotated[str, typer.Option(metavar="FILE", help="Records that the model was trained on.")],
    non_members: Annotated[str, typer.Option(metavar="FILE", help="Like records that it never saw.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where audit.json and report.html go.")],
    reference: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The model before tuning; an adapter's base by default."),
    ] = None,
    task: Annotated[
        Literal["text", "instruction"] | None,
        typer.Option(help="How a language model was trained, if Reticent did not train it."),
    ] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Records a side; 200 by default.")] = None,
    max_length: Annotated[int, typer.Option(min=8, help="Tokens of each record that are probed.")] = 128,
    site: Site = None,
    as_json: AsJson = False,
    send_records: Annotated[
        bool, typer.Option("--send-records", help="Let real records go to it.", rich_help_panel=_ENDPOINT)
    ] = False,
    endpoint_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of its models.", rich_help_panel=_ENDPOINT)
    ] = None,
    ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The root of its certificate.", rich_help_panel=_ENDPOINT),
    ] = None,
) -> None:
    """Attack a model with records that it did and did not see. Exits with 3 unless it passes."""
    from reticent.api import audit_model
    from reticent.report.text import audit_summary

    with bars() as shown:
        result = audit_model(
            model,
            members,
            non_members,
            out,
            reference=reference,
            task=task,
            sample=sample,
            max_length=max_length,
            site=site,
            send_records=send_records,
            endpoint_model=endpoint_model,
            ca=ca,
            progress=shown.show,
            **flags,
        )
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print(plain(audit_summary(result)))
        print(f"Report: {out / 'report.html'}")
    if result.verdict != "pass":
        raise typer.Exit(WITHHELD)
