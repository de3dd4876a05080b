"""Where a service listens, what it keeps, and whom it calls."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from reticent.settings.base import Name, Settings
from reticent.settings.serving import Address as Address
from reticent.settings.serving import ModelServing
from reticent.settings.serving import Serving as Serving
from reticent.settings.serving import check_address as check_address


class Host(Settings):
    """The consortium's host: the name of its root, and its aggregator's address."""

    name: Name
    address: Address


class ServiceConfig(Settings):
    """What every service needs: its certificates, its state folder and its addresses."""

    pki: Path
    state: Path
    listen: Address
    metrics: Address | None = None


class AggregatorConfig(ServiceConfig):
    """The aggregator service, and its limits on updates and on analysts' requests."""

    max_values: int = Field(1_000_000_000, ge=1)  # in one update; the sum takes 13.25 bytes for each
    analyst_requests_per_minute: int = Field(3000, ge=1)  # for each institution; a `job watch` makes 240


class SiloConfig(ServiceConfig):
    """The silo service: its site policy, its consortium's host and its auditor."""

    site: Path
    host: Host
    auditor: Address
    site_state: Path | None = None  # the hold-out key and the ledger; unset, they live in `state`
    reconcile: Literal["manual", "automatic"] = "manual"  # when this state is behind the auditor's copy
    serving: ModelServing | None = None  # unset, the silo answers nobody but its auditor
    share_progress: bool = (
        False  # true tells the consortium how far training is, and so hints at the true size
    )


class RetrieverWatch(Settings):
    """A retriever that the auditor probes at intervals."""

    address: Address
    every: float = Field(3600, ge=1)  # seconds between rounds of probes


class AuditorConfig(ServiceConfig):
    """The auditor service: its site policy, and the services that it probes."""

    site: Path
    silo: Address
    retriever: RetrieverWatch | None = None


class AnalystConfig(Settings):
    """What an analyst needs to submit jobs: certificates, and the consortium's host."""

    pki: Path
    host: Host
