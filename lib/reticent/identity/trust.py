"""The roots that an institution has pinned. A certificate speaks only for the root pinned under its name.

The folder is read on every check, so pinning, dropping and revoking take effect on live connections.
"""

from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from reticent.errors import InputError, LapsedCertificateError, PolicyError, UnavailableError
from reticent.identity.pem import PEM, parse_certificate
from reticent.identity.principal import Principal, check_name
from reticent.storage.files import write_atomic
from reticent.storage.state_folder import locked

_TIME = "%Y-%m-%d %H:%M UTC"


def institution_of(name: x509.Name) -> str:
    values = name.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
    if len(values) != 1:
        raise InputError("this is not a Reticent root: it must name one organisation")
    return check_name(str(values[0].value))


_parse_root = lru_cache(maxsize=256)(parse_certificate)


@lru_cache(maxsize=1024)
def _issued_by(certificate: x509.Certificate, root: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(root)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def check_signer(certificate: x509.Certificate, root: x509.Certificate) -> None:
    if not _issued_by(certificate, root):
        principal = Principal.claimed_by(certificate)
        raise PolicyError(f"a certificate names {principal}, but that institution's root did not sign it")


def fingerprint(root: x509.Certificate) -> str:
    """It covers the whole certificate, and so the institution's name too."""
    return f"sha256:{root.fingerprint(hashes.SHA256()).hex()}"


def check_root(root: x509.Certificate) -> str:
    """The institution whose root this says it is."""
    if not _issued_by(root, root):
        raise InputError("this certificate is not a root; ask the institution for its root.crt")
    return institution_of(root.subject)


def is_signed_by(revocations: x509.CertificateRevocationList, root: x509.Certificate) -> bool:
    key = root.public_key()
    return (
        revocations.issuer == root.subject
        and isinstance(key, ec.EllipticCurvePublicKey)
        and revocations.is_signature_valid(key)
    )


def serials_in(revocations: x509.CertificateRevocationList | None) -> set[int]:
    return {entry.serial_number for entry in revocations or ()}


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UnavailableError(f"cannot read trusted/{path.name}: {error.strerror}") from None


class TrustStore:
    """The pinned roots and revocation lists in a PKI folder, against which certificates are verified."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "trusted"
        if not self._folder.is_dir():
            raise InputError(f"{folder} has no pinned roots; make it with `reticent init`")

    def institutions(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.crt"))

    def root(self, institution: str) -> x509.Certificate:
        path = self._folder / f"{check_name(institution)}.crt"
        if (data := _read(path)) is None:
            raise PolicyError(f"no root is pinned for {institution}; add it with `reticent pki trust`")
        return _parse_root(data, path)

    def revoked(self, institution: str) -> set[int]:
        data = _read(self._folder / f"{check_name(institution)}.crl")
        return serials_in(None if data is None else x509.load_pem_x509_crl(data))

    def revocations(self, root: x509.Certificate) -> x509.CertificateRevocationList | None:
        """The list in force, unless it was left by an earlier root of that name."""
        data = _read(self._folder / f"{institution_of(root.subject)}.crl")
        revocations = None if data is None else x509.load_pem_x509_crl(data)
        return revocations if revocations is not None and is_signed_by(revocations, root) else None

    def identify(self, certificate: x509.Certificate) -> Principal:
        principal = Principal.claimed_by(certificate)
        root = self.root(principal.institution)
        check_signer(certificate, root)
        now = datetime.now(UTC)
        if now < (start := max(certificate.not_valid_before_utc, root.not_valid_before_utc)):
            raise LapsedCertificateError(
                f"the certificate of {principal} is not valid until {start:{_TIME}}, and the clock here says "
                f"{now:{_TIME}}; set whichever clock is wrong"
            )
        if now > (end := min(certificate.not_valid_after_utc, root.not_valid_after_utc)):
            raise LapsedCertificateError(
                f"the certificate of {principal} is out of date since {end:{_TIME}}, and the clock here says "
                f"{now:{_TIME}}; run `reticent pki renew`"
            )
        if certificate.serial_number in self.revoked(principal.institution):
            raise LapsedCertificateError(f"the certificate of {principal} was revoked")
        return principal

    def pin(self, root: x509.Certificate) -> str:
        institution = check_root(root)
        with locked(self._folder):
            if institution in self.institutions() and self.root(institution) != root:
                raise InputError(
                    f"another root is already pinned for {institution}; if it really changed, first run "
                    f"`reticent pki trust --remove {institution}`"
                )
            write_atomic(self._folder / f"{institution}.crt", root.public_bytes(PEM), mode=0o644)
        return institution

    def drop(self, institution: str) -> None:
        """Unpins a root. Its revocation list stays, in case the same root is pinned again."""
        self.root(institution)
        (self._folder / f"{institution}.crt").unlink()

    def add_revocations(self, revocations: x509.CertificateRevocationList) -> Path:
        """Installs a revocation list, if its root signed it and it is no older than the one in force."""
        institution = institution_of(revocations.issuer)
        if not is_signed_by(revocations, root := self.root(institution)):
            raise InputError(f"the root of {institution} did not sign this revocation list")
        path = self._folder / f"{institution}.crl"
        with locked(self._folder):
            if not serials_in(self.revocations(root)) <= serials_in(revocations):
                raise InputError(f"this revocation list of {institution} is older than the one in force")
            write_atomic(path, revocations.public_bytes(PEM), mode=0o644)
        return path
