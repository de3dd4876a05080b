"""Runs all checks at once, and reports within a deadline whatever hangs."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

from reticent.errors import ReticentError
from reticent.identity import Credential, Principal, Role, TrustStore
from reticent.identity.pem import read_certificate
from reticent.monitoring.logs import where_raised
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.site.doctor import finding as checks
from reticent.site.doctor.certificates import check_certificates
from reticent.site.doctor.data import BY_HAND, check_data
from reticent.site.doctor.finding import Check, Finding
from reticent.site.doctor.machine import Devices, check_disks, check_software, find_devices
from reticent.site.doctor.models import check_model
from reticent.site.doctor.network import check_auditor, check_host
from reticent.site.doctor.policy import check_policy
from reticent.site.doctor.services import check_neighbours, check_state
from reticent.site.joining.member import refuse_unless_joined
from reticent.site.local_policy import default_state

SECONDS = 45.0  # the rest of a minute is for starting Python


class _Task:
    """One check on a thread of its own, which is abandoned at the deadline."""

    def __init__(self, check: Check, work: Callable[[], Iterable[Finding]], overdue: Finding) -> None:
        self._check, self._overdue, self._found = check, overdue, list[Finding]()
        self.thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self.thread.start()

    def _run(self, work: Callable[[], Iterable[Finding]]) -> None:
        try:
            for finding in work():
                self._found.append(finding)
        except ReticentError as error:
            self._found += self._check.of_error(error, "mend that, and run this again")
        except OSError as error:
            cause = f"cannot read {error.filename or 'a file'}: {error.strerror}"
            self._found.append(self._check.failed(cause, "run this as the services' user"))
        except Exception as error:  # its text could quote a record or a password
            cause = f"the check broke, with {type(error).__name__} at {where_raised(error)}"
            self._found.append(self._check.failed(cause, "report this as a bug in Reticent"))

    def result(self, deadline: float) -> list[Finding]:
        self.thread.join(max(0.0, deadline - time.monotonic()))
        return [*self._found, self._overdue] if self.thread.is_alive() else self._found


class Examination:
    """The checks of a site, given its silo's config, or else those of this machine alone."""

    def __init__(self, config: Path | None, seconds: float = SECONDS) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._tasks: list[_Task] = []
        self._found: list[Finding] = []
        self._devices: Future[Devices] = Future()
        self._start(checks.SOFTWARE, check_software)
        self._start(checks.DEVICE, self._check_devices, slow="run this again; torch is slow to load at first")
        silo = None if config is None else self._load_config(config)
        folders = [default_state()] if silo is None else [silo.state, silo.site_state or silo.state]
        self._start(checks.DISK, partial(check_disks, dict.fromkeys([*folders, Path(tempfile.gettempdir())])))
        if config is not None and silo is not None:
            self._check_site(config, silo)
        elif config is not None:
            made = (checks.SOFTWARE, checks.CONFIG, checks.DEVICE, checks.DISK)
            self._skip(checks.CONFIG, *(check for check in checks.ORDER if check not in made))

    def findings(self) -> list[Finding]:
        """Waits for them, until the deadline at most."""
        found = [*self._found, *(one for task in self._tasks for one in task.result(self._deadline))]
        order = [check.name for check in checks.ORDER]
        return sorted(dict.fromkeys(found), key=lambda finding: order.index(finding.check))

    @property
    def is_finished(self) -> bool:
        return not any(task.thread.is_alive() for task in self._tasks)

    def _start(
        self, check: Check, work: Callable[[], Iterable[Finding]], *, about: str = "", slow: str | None = None
    ) -> None:
        """`slow` is the advice for a check that may take long with nothing wrong."""
        cause = f"{about}the check did not end in {self._seconds:g} seconds"
        hung = check.failed(cause, "look for a disk, a mount or a DNS server that hangs")
        self._tasks.append(_Task(check, work, check.warning(cause, slow) if slow else hung))

    def _skip(self, needs: Check, *skipped: Check) -> None:
        self._found += (check.skipped(needs) for check in skipped)

    def _check_devices(self) -> Iterable[Finding]:
        devices = Devices(())
        try:
            return (devices := find_devices()).findings
        finally:
            self._devices.set_result(devices)

    def _load_config(self, path: Path) -> SiloConfig | None:
        try:
            refuse_unless_joined(path)
            config = load_settings(path, SiloConfig)
        except ReticentError as error:
            self._found += checks.CONFIG.of_error(error, "mend that line")
            return None
        self._found.append(checks.CONFIG.ok(f"{path} loads"))
        return config

    def _check_site(self, path: Path, config: SiloConfig) -> None:
        name = credential = trust = policy = None
        with suppress(ReticentError, ValueError):  # the check of the certificates says what is wrong
            trust = TrustStore(config.pki)
            name = Principal.claimed_by(read_certificate(config.pki / f"{Role.SILO}.pem")).institution
            credential = Credential(config.pki, Role.SILO)
        try:
            policy = load_settings(config.site, SitePolicy)
        except ReticentError as error:
            self._found += checks.POLICY.of_error(error, "mend that line")
            self._skip(checks.POLICY, checks.DATA, checks.MODEL)
        else:
            self._found += check_policy(config.site, policy, name)
            self._check_contents(policy)
        self._start(checks.STATE, partial(check_state, config))
        self._start(checks.PORTS, partial(check_neighbours, path, config, name))
        self._start(checks.CERTIFICATES, partial(check_certificates, config, policy))
        if trust is None:
            self._skip(checks.CERTIFICATES, checks.HOST, checks.PROXY, checks.CLOCK)
        else:
            self._start(checks.HOST, partial(check_host, config.host, trust, credential))
        if trust is None or name is None:
            self._skip(checks.CERTIFICATES, checks.AUDITOR)
        else:
            self._start(checks.AUDITOR, partial(check_auditor, config, policy, name, trust, credential))

    def _check_contents(self, policy: SitePolicy) -> None:
        for name, dataset in policy.datasets.items():
            slow = f"it is large, or its source hangs; {BY_HAND}"
            self._start(checks.DATA, partial(check_data, name, dataset, policy), about=f"{name}: ", slow=slow)
        models = [(name, False) for name in policy.models or ()]
        models += [(policy.data.ner_model, True)] * policy.data.deidentify
        for name, ner in models:
            work = partial(check_model, name, lambda: self._devices.result().gpu_bytes, ner=ner)
            self._start(checks.MODEL, work, about=f"{name}: ", slow="run this again")
        if not policy.datasets:
            self._skip(checks.POLICY, checks.DATA)
        if not models:
            tables = any(dataset.table for dataset in policy.datasets.values())
            self._found.append(
                checks.MODEL.ok("a table needs none") if tables else checks.MODEL.skipped(checks.POLICY)
            )
