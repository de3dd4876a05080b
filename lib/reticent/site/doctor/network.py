"""The host, the proxy on the way to it, the site's auditor, and their clocks.

Only calls that change nothing are made. A poll would tell the aggregator that the silo is idle.
"""

import os
from collections.abc import Iterator
from urllib.parse import urlsplit

from reticent.audit.runner import suite_fingerprint
from reticent.errors import ReticentError
from reticent.identity import Credential, Principal, Role, TrustStore
from reticent.identity.authority import CLOCK_SKEW
from reticent.rpc.client import RpcClient
from reticent.rpc.health import Health
from reticent.rpc.proxy import is_exempt, proxy_for
from reticent.rpc.tracing import proxy_name
from reticent.runtime import installed_version
from reticent.settings.policy import SitePolicy
from reticent.settings.service import Host, SiloConfig, check_proxy
from reticent.site.doctor.certificates import SET_CLOCK, lapse
from reticent.site.doctor.finding import AUDITOR, CLOCK, HOST, PROXY, Finding
from reticent.site.doctor.reaching import CALL_SECONDS, Target, reach
from reticent.v1.auditor_pb2 import StandardRequest
from reticent.v1.auditor_pb2_grpc import AuditorServiceStub

_DRIFT_SECONDS = 120  # beyond which an identity provider's tokens may be refused


def check_host(host: Host, trust: TrustStore, credential: Credential | None) -> Iterator[Finding]:
    proxy = None if is_exempt(host.address) else host.proxy or proxy_for(host.address)
    if proxy and not _is_usable(proxy):
        yield PROXY.failed(
            "the proxy's address is in a form that cannot be used",
            "write it as http://HOST:PORT, in `host.proxy` or https_proxy; escape a password as in a URL",
        )
        yield from (HOST.skipped(PROXY), CLOCK.skipped(PROXY))
        return
    unreachable = "check `host.address`, that the host has started, and that firewalls let this machine out"
    if not proxy and os.environ.get("HTTPS_PROXY"):
        unreachable += ". HTTPS_PROXY is not read: set https_proxy, or `host.proxy`"
    target = Target(
        HOST,
        Principal(host.name, Role.AGGREGATOR),
        host.address,
        if_unreachable=unreachable,
        if_turned_away="send this site's request to the host, for `reticent join admit`",
        proxy=proxy,
        tls_name=host.tls_name,
    )
    result = reach(target, trust, credential)
    if isinstance(result, Health):
        yield from _of_health(target, result)
        if result.ahead is None:
            yield CLOCK.warning("not checked, since the host does not tell its time", "have the host upgrade")
        else:
            yield _of_clock("host", result.ahead)
    else:
        yield result
        if result.check == PROXY.name:
            yield from (HOST.skipped(PROXY), CLOCK.skipped(PROXY))
            return
        yield HOST.skipped(CLOCK) if result.check == CLOCK.name else CLOCK.skipped(HOST)
    yield PROXY.ok(
        f"calls to the host go through {proxy_name(proxy)}" if proxy else "none is used for the host"
    )


def check_auditor(
    config: SiloConfig, policy: SitePolicy | None, name: str, trust: TrustStore, credential: Credential | None
) -> Iterator[Finding]:
    target = Target(
        AUDITOR,
        Principal(name, Role.AUDITOR),
        config.auditor,
        if_unreachable="run `reticent start`, anew if it hangs; the silo's `auditor` must be its `listen`",
        if_turned_away="give the auditor the same `pki` as the silo",
    )
    if isinstance(result := reach(target, trust, credential), Finding):
        yield result
        if result.check != AUDITOR.name:
            yield AUDITOR.skipped(CLOCK)
        return
    assert credential is not None
    if result.ahead is not None and (clock := _of_clock("auditor", result.ahead)).fix:
        yield clock
    try:
        client = RpcClient(
            config.auditor, target.peer, credential, AuditorServiceStub, handshake_seconds=CALL_SECONDS
        )
        with client.stub() as stub:
            standard = stub.Standard(StandardRequest(), timeout=CALL_SECONDS).standard
    except ReticentError as error:
        yield from AUDITOR.of_error(error, "mend the auditor's site policy", "it cannot audit: ")
        return
    if policy is not None and standard != suite_fingerprint(policy.audit):
        yield AUDITOR.failed(
            f"{target} audits by another policy than {config.site}, or with another version's attacks",
            "make `site` in its config name that file, and restart it",
        )
    else:
        yield from _of_health(target, result)


def _is_usable(proxy: str) -> bool:
    try:
        parts = urlsplit(check_proxy(proxy))
        return parts.port != 0 and parts.netloc.rpartition("@")[2] == proxy_name(proxy)
    except ValueError:
        return False


def _of_health(target: Target, health: Health) -> Iterator[Finding]:
    check, own, upgrade = (
        target.check,
        installed_version(),
        "all members must run one version; upgrade the older",
    )
    if health.version is None:
        yield check.warning(f"{target} answers, and is too old to tell its version", upgrade)
    elif health.version != own:
        yield check.failed(f"{target} runs Reticent {health.version}, and this is {own}", upgrade)
    else:
        yield check.ok(f"{target} answers, and accepts this silo")
    if health.certificate and (
        found := lapse(check, f"the certificate of {target}", health.certificate, target.renewal)
    ):
        yield found


def _of_clock(whose: str, ahead: float) -> Finding:
    if abs(ahead) < _DRIFT_SECONDS:
        return CLOCK.ok(f"it is within {abs(ahead) + 0.5:.0f} second(s) of the {whose}'s")
    cause = f"it is {abs(ahead) / 60:,.0f} minutes {'ahead of' if ahead > 0 else 'behind'} the {whose}'s"
    return (CLOCK.warning if abs(ahead) < CLOCK_SKEW.total_seconds() else CLOCK.failed)(cause, SET_CLOCK)
