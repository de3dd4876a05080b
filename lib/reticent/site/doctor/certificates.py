"""The site's own certificates, the roots that it has pinned, and an officer to approve its jobs."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from reticent.errors import InputError, ReticentError
from reticent.identity import Principal, Role, TrustStore
from reticent.identity.keys import KeyEntry
from reticent.identity.pem import read_certificate, read_key
from reticent.identity.trust import check_signer
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent.site.doctor.finding import CERTIFICATES, CLOCK, Check, Finding

SOON = timedelta(days=30)
SET_CLOCK = "set the clock that is wrong, as `timedatectl set-ntp true` does"

_NEEDED = (Role.SILO, Role.AUDITOR)  # without which no job runs
_ACCEPT = "run `reticent join accept` on the host's latest answer, or `reticent pki trust` on that root"


def lapse(check: Check, what: str, certificate: x509.Certificate, fix: str) -> Finding | None:
    """For a certificate that is not valid now, or soon will not be."""
    now, start, end = datetime.now(UTC), certificate.not_valid_before_utc, certificate.not_valid_after_utc
    here = f"the clock here says {now:%Y-%m-%d %H:%M} UTC"
    if now < start:
        return CLOCK.failed(f"{what} is not valid until {start:%Y-%m-%d %H:%M} UTC, and {here}", SET_CLOCK)
    if now > end:
        return check.failed(f"{what} expired on {end:%Y-%m-%d}, and {here}", fix)
    return check.warning(f"{what} expires on {end:%Y-%m-%d}", fix) if now > end - SOON else None


def check_certificates(config: SiloConfig, policy: SitePolicy | None) -> list[Finding]:
    try:
        trust = TrustStore(config.pki)
    except InputError as error:
        return CERTIFICATES.of_error(error, "check `pki` in the config")
    findings = [*_own(config, trust), *_roots(config, trust, policy), *_https(config)]
    if (
        policy
        and "manual" in (policy.approval.jobs, policy.approval.releases)
        and not _has_officer(config, trust)
    ):
        findings.append(
            CERTIFICATES.failed(
                f"approval is manual, and {config.pki} has no valid credential of an officer",
                "run `reticent pki issue officer --api-key --holder NAME`",
            )
        )
    if not any(finding.check == CERTIFICATES.name for finding in findings):
        findings.append(
            CERTIFICATES.ok(f"they are valid; the pinned roots are {', '.join(trust.institutions())}")
        )
    return findings


def _own(config: SiloConfig, trust: TrustStore) -> Iterator[Finding]:
    for role in Role:
        path = config.pki / f"{role}.pem"
        if not path.exists():
            if role == Role.SILO:  # the auditor's may be kept on its own machine
                yield CERTIFICATES.failed(f"{path} is missing", f"run `reticent pki issue {role}`")
        elif finding := _of_role(path, role, trust):
            yield finding if role in _NEEDED else CERTIFICATES.warning(finding.cause, finding.fix or "")


def _of_role(path: Path, role: Role, trust: TrustStore) -> Finding | None:
    renew, what = f"run `reticent pki renew {role}`", f"the {role}'s certificate"
    try:
        certificate, key = read_certificate(path), read_key(path)
        principal = Principal.claimed_by(certificate)
        check_signer(certificate, trust.root(principal.institution))
        if principal.role != role or key.public_key() != certificate.public_key():
            raise InputError(f"{path} is not the key and certificate of a {role}")
        if certificate.serial_number in trust.revoked(principal.institution):
            return CERTIFICATES.failed(f"{what} was revoked", renew)
    except (ReticentError, ValueError) as error:
        return CERTIFICATES.failed(
            f"{what} cannot be used: {str(error).partition('; ')[0]}",
            f"run this as the services' user; if you are, move it away and run `reticent pki issue {role}`",
        )
    return lapse(CERTIFICATES, what, certificate, renew)


def _roots(config: SiloConfig, trust: TrustStore, policy: SitePolicy | None) -> Iterator[Finding]:
    pinned = trust.institutions()
    if config.host.name not in pinned:
        yield CERTIFICATES.failed(f"no root is pinned for the host, {config.host.name}", _ACCEPT)
    for key, report in (("peers", CERTIFICATES.failed), ("submitters", CERTIFICATES.warning)):
        for name in getattr(policy, key, None) or ():
            if name not in pinned:
                yield report(
                    f"`{key}` lists {name}, and no root is pinned for it", f"{_ACCEPT}; or unlist it"
                )
    for name in pinned:
        try:
            root = trust.root(name)
            trust.revoked(name)
        except (ReticentError, ValueError):
            yield CERTIFICATES.failed(
                f"the root or the revocation list of {name} cannot be read",
                f"delete the damaged file from {config.pki / 'trusted'}, and {_ACCEPT}",
            )
            continue
        if finding := lapse(
            CERTIFICATES, f"the root of {name}", root, f"{name} must make a new root, and join again"
        ):
            yield finding


def _https(config: SiloConfig) -> Iterator[Finding]:
    for key, section in (("serving", config.serving), ("console", config.console)):
        if section and section.certificate:
            fix = f"put a valid key and chain, as PEM, in {section.certificate}"
            try:
                certificate = read_certificate(section.certificate)
            except InputError:
                yield CERTIFICATES.failed(f"the `certificate` of `{key}` cannot be read", fix)
                continue
            if finding := lapse(CERTIFICATES, f"the `certificate` of `{key}`", certificate, fix):
                yield finding


def _has_officer(config: SiloConfig, trust: TrustStore) -> bool:
    if config.console and config.console.oidc:
        return True
    for path in config.pki.glob("*.pem"):
        with suppress(ReticentError, ValueError):
            if trust.identify(read_certificate(path)).role == Role.OFFICER:
                return True
    for path in config.pki.glob("keys/*.json"):
        with suppress(ReticentError, OSError):
            if (key := KeyEntry.read(path)) and key.role == Role.OFFICER and key.expires > datetime.now(UTC):
                return True
    return False
