"""An institution's own certificate authority, kept in one folder.

root.crt, root.key    the root; the key is needed only to issue and revoke
ROLE.pem              a role's key and certificate, in one file so that renewal is atomic
retired/              certificates that were renewed
trusted/NAME.crt      pinned roots, the institution's own among them
trusted/NAME.crl      what each of those roots has revoked
keys/HASH.json        an API key's role and groups
"""

import ipaddress
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from reticent.errors import InputError
from reticent.identity.pem import PEM, read_certificate, read_key
from reticent.identity.principal import (
    INTERNAL_DOMAIN,
    Principal,
    Role,
    check_groups,
    check_holder,
    check_name,
    groups_in,
    holder_of,
)
from reticent.identity.trust import TrustStore, institution_of
from reticent.storage.files import private_folder, write_atomic
from reticent.storage.state_folder import locked

ROOT_DAYS = 3650
CLOCK_SKEW = timedelta(hours=1)

ANSWERING_ROLES = (Role.SILO, Role.RETRIEVER, Role.EXPERT)  # whose certificates HTTPS clients check
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*")


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _name(institution: str, common: str, groups: Iterable[str] = (), holder: str = "") -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, institution),
            *(x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, group) for group in groups),
            x509.NameAttribute(NameOID.COMMON_NAME, common),
            *([x509.NameAttribute(NameOID.USER_ID, holder)] if holder else []),
        ]
    )


def host_name(host: str) -> x509.GeneralName:
    """A name at which clients reach a service."""
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        # gRPC's clients tell roles apart by the names under this one.
        if not _HOST_NAME.fullmatch(host.lower()) or host.lower().endswith(INTERNAL_DOMAIN):
            raise InputError(f"{host!r} cannot name a host; give a DNS name or an IP address") from None
        return x509.DNSName(host.lower())


def _host_names(certificate: x509.Certificate) -> list[str]:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    hosts = [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]
    return [host for host in hosts if not host.endswith(INTERNAL_DOMAIN)]


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, serial: int, days: float
) -> x509.CertificateBuilder:
    now, root = datetime.now(UTC), subject == issuer
    usage = x509.KeyUsage(
        digital_signature=not root,
        key_cert_sign=root,
        crl_sign=root,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), serial)
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=root, path_length=0 if root else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


class CertificateAuthority:
    """Issues, renews and revokes an institution's certificates with its root key."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = read_certificate(folder / "root.crt")
        self.institution = institution_of(self.root.subject)
        self._key = read_key(folder / "root.key")

    @classmethod
    def create(cls, folder: Path, institution: str) -> "CertificateAuthority":
        name = _name(check_name(institution), "Reticent root")
        if (folder / "root.key").exists():
            raise InputError(f"{folder} already holds a root, which is never replaced; name another folder")
        key = ec.generate_private_key(ec.SECP256R1())
        root = _draft(name, name, key, x509.random_serial_number(), ROOT_DAYS).sign(key, hashes.SHA256())
        write_atomic(private_folder(folder) / "root.crt", root.public_bytes(PEM), mode=0o644)
        private_folder(folder / "trusted")
        TrustStore(folder).pin(root)
        write_atomic(folder / "root.key", _key_pem(key))
        return cls(folder)

    def issue(
        self,
        role: Role,
        *,
        days: float = 365,
        path: Path | None = None,
        groups: Iterable[str] = (),
        hosts: Iterable[str] = (),
        holder: str = "",
    ) -> Path:
        """Writes a new key and its certificate, by default to ROLE.pem."""
        if role in ANSWERING_ROLES:
            hosts = (*_LOOPBACK, *hosts)
        elif hosts and role != Role.AGGREGATOR:  # whose hosts are for a `tls_name`
            raise InputError(f"the role {role} serves no HTTPS, so it takes no host; leave that out")
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self.certify(Principal(self.institution, role), key, days, groups, hosts, holder)
        path = path or self.folder / f"{role}.pem"
        write_atomic(path, _key_pem(key) + certificate.public_bytes(PEM))
        return path

    def renew(self, role: Role, days: float, hosts: Iterable[str] = ()) -> Path:
        """Replaces ROLE.pem with a new key, for the same holder, groups and hosts, and these hosts too."""
        old = read_certificate(self.folder / f"{role}.pem")
        hosts = (*_host_names(old), *hosts)
        return self.issue(role, days=days, groups=groups_in(old), hosts=hosts, holder=holder_of(old))

    def retire(self, role: Role) -> Path:
        """Keeps a role's certificate, without its key, so that it can be revoked after it is replaced."""
        certificate = read_certificate(self.folder / f"{role}.pem")
        path = private_folder(self.folder / "retired") / f"{role}-{certificate.serial_number:x}.crt"
        write_atomic(path, certificate.public_bytes(PEM), mode=0o644)
        return path

    def certify(
        self,
        principal: Principal,
        key: ec.EllipticCurvePrivateKey,
        days: float,
        groups: Iterable[str] = (),
        hosts: Iterable[str] = (),
        holder: str = "",
    ) -> x509.Certificate:
        role = principal.role
        subject = _name(principal.institution, role, check_groups(role, groups), check_holder(role, holder))
        serial = x509.random_serial_number()
        names = [
            x509.UniformResourceIdentifier(principal.uri),
            x509.DNSName(principal.server_name()),
            x509.DNSName(principal.server_name(serial)),
            *map(host_name, dict.fromkeys(hosts)),
        ]
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            _draft(subject, self.root.subject, key, serial, days)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def revoke(self, certificate: x509.Certificate) -> Path:
        """Adds to the institution's revocation list, and returns the file to send to its peers."""
        if certificate.issuer != self.root.subject:
            raise InputError(f"{self.institution} did not issue this certificate, so it cannot revoke it")
        trust, now = TrustStore(self.folder), datetime.now(UTC)
        builder = x509.CertificateRevocationListBuilder(self.root.subject, now, self.root.not_valid_after_utc)
        with locked(self.folder):  # or another revocation at this moment would be written over
            for serial in sorted(trust.revoked(self.institution) | {certificate.serial_number}):
                builder = builder.add_revoked_certificate(x509.RevokedCertificateBuilder(serial, now).build())
            return trust.add_revocations(builder.sign(self._key, hashes.SHA256()))
