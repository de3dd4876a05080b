"""Runs torch's launcher on one machine, for one round. On machine 0, it prints the cause of a failure.

    python -m reticent.training.distributed.launcher MACHINE [FOLDER]

It ends, with its workers, when its standard input does.
"""

import os
import signal
import socket
import sys
import threading
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.distributed import DistError, FileStore, PrefixStore, Store, TCPStore
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from reticent.errors import InputError, RunError
from reticent.training.distributed import failures
from reticent.training.distributed.cluster import RENDEZVOUS_SECONDS, Cluster

_WORKER = "reticent.training.worker_process"
_CAUSE_SECONDS = 3.0


def open_store(cluster: Cluster, folder: Path) -> Store:
    """On one machine it is a file, and no port is opened to the network."""
    if cluster.machines == 1:
        return FileStore(str(folder / "store"))
    return PrefixStore("reticent", TCPStore(cluster.host, cluster.port, timeout=timedelta(seconds=30)))


def main(machine: int, folder: Path) -> None:
    cluster = Cluster.of_environment()
    server = _listen(cluster) if machine == 0 and cluster.machines > 1 else None
    store = open_store(cluster, folder)
    if store.add(f"launches/{machine}", 1) > 1:  # this round has had its turn on this machine
        return
    if store.compare_set("cluster", "", str(cluster.size)) != str(cluster.size).encode():
        failures.report(
            store, InputError("RETICENT_DEVICES and RETICENT_MACHINES differ between the machines")
        )
    try:
        elastic_launch(_config(cluster, machine, folder), sys.executable)("-P", "-m", _WORKER, str(folder))
        return
    except ChildFailedError as error:
        for rank, failure in error.failures.items():
            if failure.exitcode != -signal.SIGTERM or len(error.failures) == 1:  # as it ends the rest
                _report_exit(
                    store, failures.process_name(rank, cluster.devices, cluster.machines), failure.exitcode
                )
    except (DistError, TimeoutError):
        absent = [str(n) for n in range(cluster.machines) if not store.add(f"launches/{n}", 0)]
        cause = f"machine {', '.join(absent)} did not join" if absent else "a machine has stopped"
        failures.report(store, RunError(f"{cause}; check that `reticent worker` runs there"))
    if machine == 0:
        sys.stdout.buffer.write(failures.reported(store, _CAUSE_SECONDS if server else 0) or b"")
    sys.exit(1)


def _listen(cluster: Cluster) -> TCPStore:
    """At the one address that was named. Left to itself, torch would listen at all of the machine's."""
    try:
        family, *_, address = socket.getaddrinfo(cluster.host, cluster.port, type=socket.SOCK_STREAM)[0]
        listening = socket.create_server(address, family=family)
    except OSError as error:
        message = f"cannot listen at RETICENT_RENDEZVOUS, {cluster.host}:{cluster.port} ({error.strerror})"
        sys.stdout.buffer.write(failures.encoded(RunError(message)))
        sys.exit(1)
    return TCPStore(
        cluster.host, cluster.port, None, True, multi_tenant=True, master_listen_fd=listening.detach()
    )


def _config(cluster: Cluster, machine: int, folder: Path) -> LaunchConfig:
    if cluster.machines == 1:
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        backend, endpoint, options = "c10d", str(folder / "rendezvous"), dict[str, object](store_type="file")
    else:  # the other kind of rendezvous unpickles what it finds in the store
        host = f"[{cluster.host}]" if ":" in cluster.host else cluster.host
        backend, endpoint, options = "static", f"{host}:{cluster.port}", {"rank": machine}
    return LaunchConfig(
        cluster.machines,
        cluster.machines,
        cluster.devices,
        logs_specs=DefaultLogsSpecs(str(folder / "logs")),
        run_id="round",
        rdzv_backend=backend,
        rdzv_endpoint=endpoint,
        rdzv_configs=options | {"timeout": int(RENDEZVOUS_SECONDS)},
        max_restarts=0,
        local_addr="127.0.0.1" if cluster.machines == 1 else None,
    )


def _report_exit(store: Store, name: str, code: int) -> None:
    if code >= 0:
        failures.report(store, RunError(f"{name} stopped with exit code {code}"), is_cause=False)
        return
    advice = "; a machine that runs out of memory does that" * (code == -signal.SIGKILL)
    failures.report(store, RunError(f"{name} was ended by {signal.Signals(-code).name}{advice}"))


def _end_with_stdin() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)  # torch's launcher then ends the workers


if __name__ == "__main__":
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    with TemporaryDirectory(prefix="reticent-group-") as own:
        main(int(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else own))
