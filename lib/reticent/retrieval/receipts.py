"""A signed statement that an erasure was done. It goes to whoever asked, and the index keeps no copy."""

import base64
import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from reticent.errors import InputError, PolicyError
from reticent.identity import CertificateAuthority, Credential, Principal, Role, TrustStore
from reticent.identity.pem import PEM
from reticent.storage.state_folder import exclusive_lock

NOTE = (
    "The text, the vectors and all that the index derived from them were overwritten in its folder. Erasure "
    "does not reach into trained weights, backups, or answers that were already given."
)

# The same key signs TLS handshakes, whose messages never start this way.
_DOMAIN = b"reticent.v1.Receipt\0"
_ALGORITHM = ec.ECDSA(hashes.SHA256())


@dataclass(frozen=True)
class ErasureResult:
    """What one erasure removed, before it is signed. `index` and `erasure` are ids."""

    index: str
    erasure: str
    time: datetime
    by: Literal["id", "subject"]
    name: str = field(repr=False)
    documents: int
    passages: int


class Receipt(BaseModel):
    """An erasure's result, with the certificate and the signature of the retriever that did it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    index: str
    erasure: str
    time: AwareDatetime
    by: Literal["id", "subject"]
    name: str
    documents: int
    passages: int
    note: str = NOTE
    certificate: str
    signature: str = ""

    def signed_bytes(self) -> bytes:
        fields = self.model_dump(mode="json", exclude={"signature"})
        return _DOMAIN + json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def sign_receipt(credential: Credential, erased: ErasureResult) -> Receipt:
    key, certificate = credential.current()
    receipt = Receipt(**vars(erased), certificate=certificate.public_bytes(PEM).decode())
    signature = base64.b64encode(key.sign(receipt.signed_bytes(), _ALGORITHM)).decode()
    return receipt.model_copy(update={"signature": signature})


def parse_receipt(data: bytes | str, origin: str) -> Receipt:
    try:
        return Receipt.model_validate_json(data)
    except ValidationError:
        raise InputError(f"{origin} is not a receipt of format 1; check it, or upgrade Reticent") from None


def verify_receipt(receipt: Receipt, trust: TrustStore) -> Principal:
    """Returns the signer. A receipt stays valid after its certificate expires, unless that is revoked."""
    try:
        certificate = x509.load_pem_x509_certificate(receipt.certificate.encode())
        signer, key = Principal.claimed_by(certificate), certificate.public_key()
        certificate.verify_directly_issued_by(trust.root(signer.institution))
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        key.verify(base64.b64decode(receipt.signature), receipt.signed_bytes(), _ALGORITHM)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        raise PolicyError("the receipt was changed, or no pinned root vouches for its signer") from None
    if signer.role != Role.RETRIEVER:
        raise PolicyError(f"the receipt was signed by {signer}, and only a retriever may sign one")
    if certificate.serial_number in trust.revoked(signer.institution):
        raise PolicyError(f"the certificate of {signer} that signed the receipt was revoked")
    if not certificate.not_valid_before_utc <= receipt.time <= certificate.not_valid_after_utc:
        raise PolicyError("the receipt's certificate was out of date when it signed")
    return signer


def local_pki(state: Path) -> Path:
    return state / "indexes" / "pki"


def local_signer(state: Path) -> Credential:
    """The credential that signs receipts where no service runs. Its root is made on first use."""
    pki = local_pki(state)
    with exclusive_lock(pki):
        authority = (
            CertificateAuthority(pki)
            if (pki / "root.key").exists()
            else CertificateAuthority.create(pki, "local")
        )
        authority.issue(Role.RETRIEVER)
        return Credential(pki, Role.RETRIEVER)
