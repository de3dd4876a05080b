"""Who is speaking: each institution's root, the roots that it pins, and signatures."""

from reticent.identity.authority import Authority
from reticent.identity.caller import Caller
from reticent.identity.credential import Credential
from reticent.identity.principal import Principal, Role
from reticent.identity.trust import Trust

__all__ = ["Authority", "Caller", "Credential", "Principal", "Role", "Trust"]
