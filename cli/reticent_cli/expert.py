"""`reticent expert`: a small private model of a table, lent to a frozen LLM."""

import typer

app = typer.Typer(no_args_is_help=True)
