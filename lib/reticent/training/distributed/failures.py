"""How the cause of a failed round reaches the silo from the process that met it: by the group's store."""

import json
import os
import threading
import time
from contextlib import suppress

from torch.distributed import DistError, Store

from reticent.errors import DivergenceError, InputError, MemoryShortError, ReticentError, RunError

SILENT_BEATS = 35  # about as many seconds. Under NCCL, nothing else shows that a process has gone
_STARTING_BEATS = 300  # for a process that has not been heard yet
_EFFECT_BEATS = 5  # for the cause to follow an effect
_BEAT_SECONDS = 1.0
_KINDS = (DivergenceError, MemoryShortError, InputError, RunError)
# One process's failure makes the others' collectives fail. Such an effect counts only without a cause.
_CAUSE, _EFFECT = "failure/cause", "failure/effect"


def report(store: Store, error: ReticentError, *, is_cause: bool = True) -> None:
    """The first report stands."""
    with suppress(DistError):
        store.compare_set(_CAUSE if is_cause else _EFFECT, "", encoded(error).decode())


def encoded(error: ReticentError) -> bytes:
    """One line, which starts a new one."""
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), RunError)
    return b"\n" + json.dumps([kind.__name__, str(error)]).encode()


def reported(store: Store, seconds: float) -> bytes | None:
    """Waits so long for a cause, which another machine may be about to report."""
    deadline = time.monotonic() + seconds
    while not store.check([_CAUSE]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return next((store.get(key) for key in (_CAUSE, _EFFECT) if store.check([key])), None)


def as_error(report: bytes) -> ReticentError | None:
    with suppress(ValueError, KeyError, TypeError):
        kind, message = json.loads(report)
        return {kind.__name__: kind for kind in _KINDS}[kind](message)
    return None


def process_name(rank: int, devices: int, machines: int) -> str:
    machine = f" on machine {rank // devices}" if machines > 1 else ""
    return f"the training process of device {rank % devices}{machine}"


def watch(store: Store, rank: int, devices: int, machines: int) -> None:
    """From now on, ends this process if another fails or falls silent, or its launcher has gone."""
    threading.Thread(target=_watch, args=(store, rank, devices, machines), daemon=True).start()


def _watch(store: Store, rank: int, devices: int, machines: int) -> None:
    launcher, neighbour = os.getppid(), (rank + 1) % (devices * machines)
    # Beats are counted and not timed, so that stopping and continuing all processes together ends none.
    heard = silent = since_effect = 0
    with suppress(DistError):
        while os.getppid() == launcher and not store.check([_CAUSE]) and since_effect < _EFFECT_BEATS:
            since_effect += store.check([_EFFECT])
            store.add(f"beats/{rank}", 1)
            before, heard = heard, store.add(f"beats/{neighbour}", 0)
            silent = silent + 1 if heard == before else 0
            if silent >= (SILENT_BEATS if heard else _STARTING_BEATS):
                name = process_name(neighbour, devices, machines)
                report(store, RunError(f"{name} has stopped answering; check its machine and the network"))
            time.sleep(_BEAT_SECONDS)
    os._exit(1)
