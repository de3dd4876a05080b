"""`reticent worker`: one more machine for a silo's training."""

from typing import Annotated

import typer

from reticent.errors import InputError
from reticent_cli.commands.serve import stop_signal


def worker(
    machine: Annotated[int, typer.Option(min=1, help="This machine's number; the silo's own is 0.")],
) -> None:
    """Lend this machine's GPUs to each round that its silo trains."""
    from reticent.training.distributed.cluster import Cluster
    from reticent.training.distributed.workers import serve_rounds

    if machine >= (cluster := Cluster.of_environment()).machines:
        raise InputError(
            f"RETICENT_MACHINES is {cluster.machines}, so there is no machine {machine}; set it as the "
            "silo does"
        )
    serve_rounds(cluster, machine, stop_signal().is_set)
