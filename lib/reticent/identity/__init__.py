"""Who is speaking: each institution's root, the roots that it pins, and signatures."""

from reticent.identity.authority import CertificateAuthority
from reticent.identity.credential import Credential
from reticent.identity.principal import Caller, Principal, Role
from reticent.identity.trust import TrustStore

__all__ = ["Caller", "CertificateAuthority", "Credential", "Principal", "Role", "TrustStore"]
