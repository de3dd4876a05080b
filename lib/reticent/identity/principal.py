"""A role at an institution, and how a certificate encodes it."""

import re
from dataclasses import dataclass
from enum import StrEnum

from cryptography import x509

from reticent.errors import InputError, PolicyError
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
    def claimed_by(cls, certificate: x509.Certificate) -> "Principal":
        """Only a claim, until `Trust` has checked the certificate."""
        try:
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
            scheme, _, institution, role = uri.split("/")
            if scheme == "reticent:":
                return cls(check_name(institution), Role(role))
        except (x509.ExtensionNotFound, x509.DuplicateExtension, ValueError, InputError):
            pass
        raise PolicyError("the certificate names no institution and role")
