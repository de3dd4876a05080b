"""`reticent doctor`."""

import typer

app = typer.Typer()
