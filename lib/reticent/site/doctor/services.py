"""What would keep the site's services from starting or working: their configs, state and ports."""

import errno
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reticent.errors import ReticentError
from reticent.identity import Principal, Role, TrustStore
from reticent.identity.trust import check_signer
from reticent.rpc.tracing import shown_certificate
from reticent.settings.loader import load_settings
from reticent.settings.service import AuditorConfig, SiloConfig
from reticent.site.doctor.finding import AUDITOR, PORTS, STATE, Finding
from reticent.site.doctor.reaching import CALL_SECONDS
from reticent.storage.state_folder import RESTORING, is_unreconciled

_ANY_INTERFACE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def check_state(config: SiloConfig) -> Iterator[Finding]:
    """By the marks alone. Opening a database could migrate it under a running silo."""
    folders = dict.fromkeys((config.state, config.site_state or config.state))
    if half := [folder for folder in folders if (folder / RESTORING).exists()]:
        yield STATE.failed(f"a restore into {half[0]} did not finish", "empty its folders, and restore again")
    elif any(map(is_unreconciled, folders)):
        report = STATE.failed if config.reconcile == "manual" else STATE.warning
        yield report(
            "it was restored, or is behind the auditor's copy, so the silo does no work",
            "with the auditor running, run `reticent reconcile silo --config silo.yaml`",
        )
    else:
        yield STATE.ok("no restore awaits reconciling")


def check_neighbours(path: Path, config: SiloConfig, name: str | None) -> Iterator[Finding]:
    """The ports of the silo and, if its config lies beside the silo's, those of the auditor."""
    addresses = {
        "listen": config.listen,
        "metrics": config.metrics,
        "serving.https": config.serving.https if config.serving else None,
        "console.https": config.console.https if config.console else None,
    }
    services = {Role.SILO: (path.name, addresses)}
    if (beside := path.with_name(f"auditor{path.suffix}")).exists():
        try:
            auditor = load_settings(beside, AuditorConfig)
        except ReticentError as error:
            yield from AUDITOR.of_error(error, "mend that line")
        else:
            services[Role.AUDITOR] = beside.name, {"listen": auditor.listen, "metrics": auditor.metrics}
            if _port(auditor.silo) != _port(config.listen):
                yield AUDITOR.failed(
                    f"{beside.name} looks for the silo at {auditor.silo}, which listens on {config.listen}",
                    f"change `silo` in {beside.name}",
                )
    faults, states, users = [], [], dict[str, str]()
    for role, (file, keys) in services.items():
        running = name is not None and _is_running(str(keys["listen"]), Principal(name, role), config.pki)
        states.append(f"the {role} is {'running' if running else 'stopped, and its ports are free'}")
        for key, address in keys.items():
            if address is None:
                continue
            use = f"`{key}` in {file}"
            if users.setdefault(address, use) != use:
                faults.append(PORTS.failed(f"{address} is both {users[address]} and {use}", "change one"))
            elif not running and (why := _why_unbindable(address)):
                fix = f"change {use}, or end the program that has the port, perhaps a hung {role}"
                faults.append(PORTS.failed(f"the {role} cannot listen on {address}: {why}", fix))
    yield from faults or [PORTS.ok("; ".join(states))]


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


def _is_running(listen: str, service: Principal, pki: Path) -> bool:
    """By the certificate at its port, which tells it from another program even if it has lapsed."""
    interface = listen.rpartition(":")[0]
    with suppress(ReticentError):
        if _why_unbindable(listen):
            address = f"{_ANY_INTERFACE.get(interface, interface)}:{_port(listen)}"
            certificate = shown_certificate(address, service.server_name(), None, CALL_SECONDS)
            check_signer(certificate, TrustStore(pki).root(service.institution))
            return Principal.claimed_by(certificate) == service
    return False


def _why_unbindable(address: str) -> str | None:
    """It binds and does not listen, which keeps no service from the port, even for a moment."""
    interface = address.rpartition(":")[0].strip("[]")
    try:
        with socket.socket(socket.AF_INET6 if ":" in interface else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((interface, _port(address)))
    except OSError as error:
        causes = {errno.EADDRINUSE: "the port is in use", errno.EACCES: "only root may use that port"}
        return causes.get(error.errno or 0, "the address is not this machine's")
    return None
