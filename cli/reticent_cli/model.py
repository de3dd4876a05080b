"""`reticent model`: released models."""

import typer

app = typer.Typer(no_args_is_help=True)
