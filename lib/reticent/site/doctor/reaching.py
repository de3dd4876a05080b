"""One health check of a service and, if that fails, the reason."""

from contextlib import suppress
from dataclasses import dataclass

from cryptography import x509
from grpc_health.v1.health_pb2_grpc import HealthStub

from reticent.errors import PolicyError, ReticentError
from reticent.identity import Credential, Principal, TrustStore
from reticent.identity.trust import check_signer, fingerprint
from reticent.rpc.client import RpcClient
from reticent.rpc.health import Health, check_health
from reticent.rpc.tracing import HandshakeError, ProxyError, UnreachableError, shown_certificate
from reticent.site.doctor.certificates import lapse
from reticent.site.doctor.finding import CERTIFICATES, PROXY, Check, Finding

CALL_SECONDS = 8.0


@dataclass(frozen=True)
class Target:
    """A service as the silo dials it, and what to advise when it cannot."""

    check: Check
    peer: Principal
    address: str
    if_unreachable: str
    if_turned_away: str
    proxy: str | None = None
    tls_name: str | None = None

    def __str__(self) -> str:
        return f"{self.peer} at {self.address}"

    @property
    def renewal(self) -> str:
        return f"{self.peer.institution} must run `reticent pki renew {self.peer.role}`"


def reach(target: Target, trust: TrustStore, credential: Credential | None) -> Health | Finding:
    """Without a valid certificate of its own, a site can still learn whether the service is there."""
    if credential is not None and isinstance(result := _call(target, credential), Health):
        return result
    check, name = target.check, target.tls_name or target.peer.server_name()
    try:
        certificate = shown_certificate(target.address, name, target.proxy, CALL_SECONDS)
    except ProxyError as error:
        return PROXY.of_error(error, "check the proxy")[0]
    except (UnreachableError, HandshakeError) as error:
        return check.failed(f"{target} is unreachable: {error}", target.if_unreachable)
    if fault := _fault_in(certificate, target, trust):
        return fault
    if credential is None:
        return check.skipped(CERTIFICATES)
    if isinstance(failure := _call(target, credential), Health):  # it has only just started
        return failure
    if isinstance(failure, PolicyError):
        return check.failed(
            f"{target} refuses this silo: {failure}",
            "if the certificate was revoked or is out of date, run `reticent pki renew silo`; otherwise "
            + target.if_turned_away,
        )
    if "Deadline Exceeded" in str(failure):
        return check.failed(
            f"{target} does not answer in {CALL_SECONDS:g} seconds",
            "run this again, and see that service's log",
        )
    # TLS does not say why it drops a client.
    return check.failed(
        f"{target} is genuine, and hangs up on this silo's certificate: it has not pinned this site's root",
        f"{target.if_turned_away}. If it has, then one of the two clocks is over an hour wrong",
    )


def _call(target: Target, credential: Credential) -> Health | ReticentError:
    try:
        client = RpcClient(
            target.address,
            target.peer,
            credential,
            HealthStub,
            proxy=target.proxy,
            tls_name=target.tls_name,
            handshake_seconds=CALL_SECONDS,
        )
        return check_health(client, CALL_SECONDS)
    except ReticentError as error:
        return error


def _fault_in(certificate: x509.Certificate, target: Target, trust: TrustStore) -> Finding | None:
    check, owner = target.check, target.peer.institution
    try:
        claimed = Principal.claimed_by(certificate)
    except PolicyError:
        return (PROXY if target.proxy else check).failed(
            f"{target.address} shows a certificate that is not Reticent's",
            "check the address; a proxy, a firewall or an ingress on the way must pass TLS through unopened",
        )
    if claimed != target.peer:
        return check.failed(
            f"{target.address} says that it is {claimed}, not {target.peer}", "check the address"
        )
    try:
        root = trust.root(owner)
    except ReticentError:
        return check.skipped(CERTIFICATES)
    try:
        check_signer(certificate, root)
    except PolicyError:
        return check.failed(
            f"the root that is pinned here for {owner}, {fingerprint(root)}, did not sign the certificate of "
            f"{target}",
            f"ask {owner} for its fingerprint. If it is another, run `reticent pki trust --remove {owner}` "
            "and pin the right root. If it is this one, something else answers at that address",
        )
    if certificate.serial_number in trust.revoked(owner):
        return check.failed(f"the certificate of {target} was revoked", target.renewal)
    if (found := lapse(check, f"the certificate of {target}", certificate, target.renewal)) and (
        found.status == "failed"
    ):
        return found
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if target.tls_name and target.tls_name.lower() not in names.get_values_for_type(x509.DNSName):
            return check.failed(
                f"the certificate of {target} lacks the `tls_name` {target.tls_name}",
                f"{owner} must run `reticent pki renew aggregator --tls-name {target.tls_name}`",
            )
    return None
