"""Signing statements, and checking who made them."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, Protocol

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.message import DecodeError

from reticent.errors import LapsedCertificateError, LapsedSignatureError, PolicyError, ProtocolError
from reticent.identity.credential import Credential
from reticent.identity.pem import DER
from reticent.identity.principal import Principal, Role
from reticent.identity.trust import TrustStore, check_signer
from reticent.v1.statement_pb2 import Finding, Signed, Statement

# The same key signs TLS handshakes, whose messages never start this way.
_DOMAIN = b"reticent.v1.Statement\0"
_ALGORITHM = ec.ECDSA(hashes.SHA256())

VerdictName = Literal["pass", "fail", "inconclusive"]
FINDINGS: dict[VerdictName, Finding.ValueType] = {
    "pass": Finding.FINDING_PASS,
    "fail": Finding.FINDING_FAIL,
    "inconclusive": Finding.FINDING_INCONCLUSIVE,
}

_parse_certificate = lru_cache(maxsize=256)(x509.load_der_x509_certificate)


class CertificateVerifier(Protocol):
    """Verifies a certificate and says whose it is. Usually a `TrustStore`."""

    def identify(self, certificate: x509.Certificate) -> Principal: ...


class LastingSigners:
    """For what outlives its certificate's term, as a verdict does. It does not outlive a revocation."""

    def __init__(self, trust: TrustStore) -> None:
        self._trust = trust

    def identify(self, certificate: x509.Certificate) -> Principal:
        signer = Principal.claimed_by(certificate)
        check_signer(certificate, self._trust.root(signer.institution))
        if certificate.serial_number in self._trust.revoked(signer.institution):
            raise PolicyError(f"the certificate of {signer} was revoked")
        return signer


def sign(credential: Credential, statement: Statement) -> Signed:
    """Sets the statement's author, and signs it."""
    key, certificate = credential.current()
    statement.author = credential.principal.institution
    body = statement.SerializeToString(deterministic=True)
    signature = key.sign(_DOMAIN + body, _ALGORITHM)
    return Signed(body=body, certificate=certificate.public_bytes(DER), signature=signature)


def verify(trust: CertificateVerifier, signed: Signed) -> Statement:
    """A verdict must come from its author's auditor, a submission from its analyst, and the rest its silo."""
    try:
        certificate = _parse_certificate(signed.certificate)
        signer = trust.identify(certificate)
        key = certificate.public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        key.verify(signed.signature, _DOMAIN + signed.body, _ALGORITHM)
        statement = Statement.FromString(signed.body)
    except LapsedCertificateError as error:
        raise LapsedSignatureError(f"untrusted statement: {error}") from None
    except PolicyError as error:
        raise ProtocolError(f"forged or untrusted statement: {error}") from None
    except InvalidSignature:
        raise ProtocolError("forged statement: its signature does not match") from None
    except (ValueError, DecodeError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ProtocolError("malformed statement: it or its certificate cannot be parsed") from None
    if signer != Principal(statement.author, role := _signing_role(statement)):
        raise ProtocolError(f"forged statement: {signer} signed what only its author's {role} may say")
    return statement


def _signing_role(statement: Statement) -> Role:
    """A silo may hold its auditor's verdict back, and can sign nothing that would release a model."""
    if statement.HasField("verdict"):
        held = statement.verdict.finding == Finding.FINDING_HELD and not statement.verdict.waived
        return Role.SILO if held else Role.AUDITOR
    return Role.ANALYST if statement.HasField("submission") else Role.SILO


def has_lapsed(trust: CertificateVerifier, signed: Signed) -> bool:
    try:
        verify(trust, signed)
    except ProtocolError as error:
        return isinstance(error, LapsedSignatureError)
    return False


def is_early(trust: CertificateVerifier, signed: Signed) -> bool:
    """Whether a statement's certificate is not valid yet, as when this machine's clock is slow."""
    return has_lapsed(trust, signed) and (
        _parse_certificate(signed.certificate).not_valid_before_utc > datetime.now(UTC)
    )


def verdict_name(finding: Finding.ValueType) -> VerdictName:
    return next((name for name, known in FINDINGS.items() if known == finding), "inconclusive")
