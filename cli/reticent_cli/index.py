"""`reticent index`: passages that are read only by those allowed, and erased on request."""

import typer

app = typer.Typer(no_args_is_help=True)
