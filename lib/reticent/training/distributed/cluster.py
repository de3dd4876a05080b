"""The machines and devices that a silo trains on, as its environment names them."""

import os
from dataclasses import dataclass
from typing import Self

from reticent.errors import InputError
from reticent.models.devices import device_count, whole_number

RENDEZVOUS_SECONDS = 300.0


@dataclass(frozen=True)
class Cluster:
    """Machine 0 is the silo's own. If there are others, it listens at `host` and `port` during a round."""

    devices: int = 1  # on each machine
    machines: int = 1
    host: str = ""
    port: int = 0

    @property
    def size(self) -> int:
        return self.devices * self.machines

    @classmethod
    def of_environment(cls) -> Self:
        devices, machines = device_count(), whole_number("RETICENT_MACHINES", 1, most=64)
        if machines == 1:
            return cls(devices)
        host, _, port = os.environ.get("RETICENT_RENDEZVOUS", "").rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(
                "with RETICENT_MACHINES, set RETICENT_RENDEZVOUS to HOST:PORT: the silo's address on the "
                "network between its machines"
            )
        return cls(devices, machines, host.strip("[]"), int(port))
