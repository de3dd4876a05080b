"""The app that flower_round.py submits: clients hand in ready updates, and the server times the round."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil  # type: ignore[import-untyped,unused-ignore]
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerApp, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.default_workflows import default_fit_workflow

# SecAgg+ scales by weight / max_weight (1000) before it quantises, so this weight gives its best precision.
EXAMPLES = 1000


def load(folder: Path, silo: int) -> list[Any]:
    with np.load(folder / f"update-{silo}.npz") as tensors:
        return list(tensors.values())


class Ready(NumPyClient):  # type: ignore[misc]
    def __init__(self, context: Any) -> None:
        self.folder, self.silo = Path(context.run_config["folder"]), int(context.node_config["silo"])

    def fit(self, parameters: Any, config: Any) -> tuple[list[Any], int, dict[str, Any]]:
        return load(self.folder, self.silo), EXAMPLES, {}


def secure_if_asked(message: Any, context: Any, call_next: Any) -> Any:
    if context.run_config["secure"]:
        return secaggplus_mod(message, context, call_next)
    return call_next(message, context)


def cpu_seconds(folder: Path) -> float:
    """Of every process under the benchmark, counting those that have ended."""
    total = 0.0
    for process in psutil.Process(int((folder / "pid").read_text())).children(recursive=True):
        try:
            total += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return total


def run(grid: Any, context: Any) -> None:
    folder, silos = Path(context.run_config["folder"]), int(context.run_config["silos"])
    secure = SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=silos // 2 + 1)
    workflow = secure if context.run_config["secure"] else default_fit_workflow
    figures: dict[str, float] = {}

    def timed(grid: Any, context: Any) -> None:
        while context.client_manager.num_available() < silos:
            time.sleep(0.1)
        cpu, start = cpu_seconds(folder), time.perf_counter()
        workflow(grid, context)
        figures.update(seconds=time.perf_counter() - start, cpu_seconds=cpu_seconds(folder) - cpu)

    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=silos,
        min_available_clients=silos,
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters([np.zeros_like(tensor) for tensor in load(folder, 0)]),
    )
    legacy = LegacyContext(context=context, config=ServerConfig(num_rounds=1), strategy=strategy)
    DefaultWorkflow(fit_workflow=timed)(grid, legacy)
    (folder / "timed").touch()
    mean = np.concatenate(legacy.state.array_records["parameters"].to_numpy_ndarrays())
    np.save(folder / "mean.npy", mean)
    (folder / "figures.part").write_text(json.dumps(figures))
    (folder / "figures.part").rename(folder / "figures.json")


client = ClientApp(client_fn=lambda context: Ready(context).to_client(), mods=[secure_if_asked])
server = ServerApp()
server.main()(run)
