"""Who asked: the verified identity and groups that a service may act on."""

from collections.abc import Iterable
from dataclasses import dataclass

from cryptography import x509
from cryptography.x509.oid import NameOID

from reticent.errors import InputError
from reticent.identity.principal import Principal, Role
from reticent.normalization import group_names

ASKING_ROLES = (Role.READER, Role.CURATOR)
MAX_GROUPS = 100
MAX_GROUP_BYTES = 64  # X.509's bound on an organisational unit


@dataclass(frozen=True)
class Caller:
    """The holder of one certificate, API key or token: its institution, role and groups."""

    institution: str
    role: Role
    name: str  # of the certificate, the API key or the token's subject; the same on each of its calls
    groups: frozenset[str] = frozenset()

    @property
    def principal(self) -> Principal:
        return Principal(self.institution, self.role)

    @classmethod
    def claimed_by(cls, certificate: x509.Certificate) -> "Caller":
        """Only a claim, until `Trust` has checked the certificate."""
        principal = Principal.claimed_by(certificate)
        name = f"certificate:{principal.institution}:{certificate.serial_number:x}"
        return cls(principal.institution, principal.role, name, groups_in(certificate))


def groups_in(certificate: x509.Certificate) -> frozenset[str]:
    units = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    return frozenset(str(unit.value) for unit in units)


def check_groups(role: Role, listed: Iterable[str]) -> list[str]:
    """Validates and normalises the groups of a new certificate or API key."""
    groups = sorted(group_names(listed))
    if groups and role not in ASKING_ROLES:
        raise InputError(f"only a reader or a curator has groups; leave them out for the role {role}")
    if len(groups) > MAX_GROUPS or any(len(group.encode()) > MAX_GROUP_BYTES for group in groups):
        raise InputError(f"give at most {MAX_GROUPS} groups, each of at most {MAX_GROUP_BYTES} bytes")
    return groups
