"""A JSON document that a service signs, and that anyone who has pinned its root can check."""

import base64
import json
from typing import ClassVar, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from reticent.errors import InputError, PolicyError
from reticent.identity.credential import Credential
from reticent.identity.pem import PEM
from reticent.identity.principal import Principal, Role
from reticent.identity.trust import TrustStore

_ALGORITHM = ec.ECDSA(hashes.SHA256())


class SignedReceipt(BaseModel):
    """The fields that every receipt has. The signature covers all of a subclass's too."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    # The same key signs TLS handshakes and other statements, none of which starts this way.
    DOMAIN: ClassVar[bytes]
    SIGNER: ClassVar[Role]

    format: Literal[1] = 1
    time: AwareDatetime
    certificate: str = ""
    signature: str = ""

    @classmethod
    def parse(cls, data: bytes | str, origin: str) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            raise InputError(
                f"{origin} is not a receipt of format 1; check it, or upgrade Reticent"
            ) from None

    def signed_bytes(self) -> bytes:
        fields = self.model_dump(mode="json", exclude={"signature"})
        return self.DOMAIN + json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()

    def signed_by(self, credential: Credential) -> Self:
        key, certificate = credential.current()
        receipt = self.model_copy(update={"certificate": certificate.public_bytes(PEM).decode()})
        signature = base64.b64encode(key.sign(receipt.signed_bytes(), _ALGORITHM)).decode()
        return receipt.model_copy(update={"signature": signature})

    def verify(self, trust: TrustStore) -> Principal:
        """Returns the signer. A receipt stays valid after its certificate expires, unless that is revoked."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate.encode())
            signer, key = Principal.claimed_by(certificate), certificate.public_key()
            certificate.verify_directly_issued_by(trust.root(signer.institution))
            if not isinstance(key, ec.EllipticCurvePublicKey):
                raise InvalidSignature
            key.verify(base64.b64decode(self.signature), self.signed_bytes(), _ALGORITHM)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            raise PolicyError("the receipt was changed, or no pinned root vouches for its signer") from None
        if signer.role != self.SIGNER:
            raise PolicyError(f"the receipt was signed by {signer}, and only a {self.SIGNER} may sign one")
        if certificate.serial_number in trust.revoked(signer.institution):
            raise PolicyError(f"the certificate of {signer} that signed the receipt was revoked")
        if not certificate.not_valid_before_utc <= self.time <= certificate.not_valid_after_utc:
            raise PolicyError("the receipt's certificate was out of date when it signed")
        return signer
