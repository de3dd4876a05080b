"""Where a service listens, what it keeps, and whom it calls."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from reticent.settings.base import Name, Settings


def check_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError("write it as HOST:PORT")
    return address


Address = Annotated[str, AfterValidator(check_address)]


class Host(Settings):
    """The consortium's host: the name of its root, and its aggregator's address."""

    name: Name
    address: Address


class ServiceConfig(Settings):
    pki: Path
    state: Path
    listen: Address
    metrics: Address | None = None


class AggregatorConfig(ServiceConfig):
    max_values: int = Field(1_000_000_000, ge=1)  # in one update; the sum takes 13.25 bytes for each


class SiloConfig(ServiceConfig):
    site: Path
    host: Host
    auditor: Address
    site_state: Path | None = None  # the hold-out key and the ledger; unset, they live in `state`
    share_progress: bool = (
        False  # true tells the consortium how far training is, and so hints at the true size
    )


class AuditorConfig(ServiceConfig):
    site: Path
    silo: Address


class AnalystConfig(Settings):
    pki: Path
    host: Host
