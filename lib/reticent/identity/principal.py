"""Who is speaking: a role at an institution, its holder's groups, and how a certificate encodes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from cryptography import x509
from cryptography.x509.oid import NameOID

from reticent.errors import InputError, PolicyError
from reticent.normalization import group_names, normalise
from reticent.settings.base import NAME_PATTERN

INTERNAL_DOMAIN = "reticent.internal"


class Role(StrEnum):
    """What a certificate's holder does. Each RPC lists the roles that may call it."""

    AGGREGATOR = "aggregator"
    SILO = "silo"
    AUDITOR = "auditor"
    RETRIEVER = "retriever"
    EXPERT = "expert"
    ANALYST = "analyst"
    READER = "reader"  # asks a model, a retriever or an expert
    CURATOR = "curator"  # adds passages to an index, and erases them
    OFFICER = "officer"  # approves jobs, signs releases off, withdraws them, and has people forgotten


def check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name!r} cannot name an institution: use up to 63 letters, digits, '-' and '_'")
    return name


@dataclass(frozen=True)
class Principal:
    """A role at an institution, such as the silo of one hospital."""

    institution: str
    role: Role

    def __str__(self) -> str:
        return f"the {self.role} of {self.institution}"

    @property
    def uri(self) -> str:
        return f"reticent://{self.institution}/{self.role}"

    def server_name(self, serial: int | None = None) -> str:
        """The name that TLS checks: of the role, or of one certificate for it.

        The institution is fixed by the one root that the caller accepts.
        """
        return f"{'' if serial is None else f'{serial:x}.'}{self.role}.{INTERNAL_DOMAIN}"

    @classmethod
    @lru_cache(maxsize=1024)
    def claimed_by(cls, certificate: x509.Certificate) -> "Principal":
        """Only a claim, until `TrustStore` has checked the certificate."""
        try:
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
            scheme, _, institution, role = uri.split("/")
            if scheme == "reticent:":
                return cls(check_name(institution), Role(role))
        except (
            x509.ExtensionNotFound,
            x509.DuplicateExtension,
            x509.UnsupportedGeneralNameType,
            ValueError,
            InputError,
        ):
            pass
        raise PolicyError("the certificate names no institution and role")


ASKING_ROLES = (Role.READER, Role.CURATOR)
PEOPLE_ROLES = (*ASKING_ROLES, Role.OFFICER)  # which may have an API key
MAX_GROUPS = 100
MAX_GROUP_BYTES = 64  # X.509's bound on an organisational unit
MAX_HOLDER = 100


@dataclass(frozen=True)
class Caller:
    """The holder of one certificate, API key or token: its institution, role and groups."""

    institution: str
    role: Role
    name: str  # of the certificate, the API key or the token's subject; the same on each of its calls
    groups: frozenset[str] = frozenset()
    holder: str = ""  # the person's own name, if the credential has one

    @property
    def principal(self) -> Principal:
        return Principal(self.institution, self.role)

    @property
    def author(self) -> str:
        """As the action log and a report name whoever made a decision."""
        return f"{self.holder or self.principal} ({self.name})"

    @classmethod
    @lru_cache(maxsize=1024)
    def claimed_by(cls, certificate: x509.Certificate) -> "Caller":
        """Only a claim, until `TrustStore` has checked the certificate."""
        principal = Principal.claimed_by(certificate)
        name = f"certificate:{principal.institution}:{certificate.serial_number:x}"
        return cls(
            principal.institution, principal.role, name, groups_in(certificate), holder_of(certificate)
        )


def groups_in(certificate: x509.Certificate) -> frozenset[str]:
    units = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    return frozenset(str(unit.value) for unit in units)


def holder_of(certificate: x509.Certificate) -> str:
    return " ".join(str(one.value) for one in certificate.subject.get_attributes_for_oid(NameOID.USER_ID))


def check_holder(role: Role, holder: str) -> str:
    """Validates and normalises the person's name for a new certificate or API key."""
    if (holder := normalise(holder)) and role != Role.OFFICER:
        raise InputError(f"only an officer's credential names its holder; leave that out for the role {role}")
    if len(holder) > MAX_HOLDER or not holder.isprintable():
        raise InputError(f"a holder's name has at most {MAX_HOLDER} characters, which are all printable")
    return holder


def check_groups(role: Role, listed: Iterable[str]) -> list[str]:
    """Validates and normalises the groups of a new certificate or API key."""
    groups = sorted(group_names(listed))
    if groups and role not in ASKING_ROLES:
        raise InputError(f"only a reader or a curator has groups; leave them out for the role {role}")
    if len(groups) > MAX_GROUPS or any(len(group.encode()) > MAX_GROUP_BYTES for group in groups):
        raise InputError(f"give at most {MAX_GROUPS} groups, each of at most {MAX_GROUP_BYTES} bytes")
    return groups
