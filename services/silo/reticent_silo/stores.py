"""A silo's state on disk, as the silo, its console and its officers' commands all open it."""

from pathlib import Path

from filelock import FileLock, Timeout

from reticent.errors import InputError
from reticent.identity import Principal, TrustStore
from reticent.identity.pem import read_certificate
from reticent.monitoring.actions import ActionLog
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.site.state import SiteState
from reticent.storage.documents import VersionedJson
from reticent.storage.state_folder import refuse_half_restored
from reticent_silo.job_store import JobStore

_CONFIG = "config.json"


class _LatestConfig(VersionedJson):
    """config.json: the config of the silo's latest start, for commands that are given only a run's folder."""

    config: SiloConfig


class SiloStores:
    """Opening them needs no running silo, and no certificate that is still valid."""

    def __init__(self, config: SiloConfig) -> None:
        refuse_half_restored(config.state)
        self.config, self.trust = config, TrustStore(config.pki)
        self.name = Principal.claimed_by(read_certificate(config.pki / "silo.pem")).institution
        self.site = SiteState(config.site_state or config.state, self.name)
        self.jobs, self.actions = JobStore(config.state), ActionLog(config.state)
        self.runs = config.state / "runs"

    def policy(self) -> SitePolicy:
        return load_settings(self.config.site, SitePolicy)

    def is_running(self) -> bool:
        try:
            with FileLock(self.config.state / "lock", timeout=0):
                return False
        except Timeout:
            return True

    def note_config(self) -> None:
        host = self.config.host.model_copy(update={"proxy": None})  # it may hold a password
        _LatestConfig(config=self.config.model_copy(update={"host": host})).write(self.config.state / _CONFIG)


def config_of(state: Path) -> SiloConfig:
    """A copy of a state folder still names the original, which must not be changed in its place."""
    latest = _LatestConfig.read(state / _CONFIG)
    if latest is None or latest.config.state.resolve() != state.resolve():
        raise InputError(
            f"{state} is a silo's state, and the silo has yet to start there; give --config silo.yaml"
        )
    return latest.config
