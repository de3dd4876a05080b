"""`reticent join`."""

import typer

app = typer.Typer()
