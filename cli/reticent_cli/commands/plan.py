"""`reticent plan`."""

import typer

app = typer.Typer()
