"""One role's key and certificate. The file is read on every use, so a renewal needs no restart."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from reticent.errors import InputError, UnavailableError
from reticent.identity.pem import parse_certificate, parse_key, read_pem
from reticent.identity.principal import Role
from reticent.identity.trust import TrustStore


@lru_cache(maxsize=64)
def _parse(data: bytes, path: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    return parse_key(data, path), parse_certificate(data, path)


class Credential:
    """What a service signs and connects with: its key, its certificate and the roots that it pins."""

    def __init__(self, folder: Path, role: Role, path: Path | None = None) -> None:
        self.folder = folder
        self.trust = TrustStore(folder)
        self.path = path or folder / f"{role}.pem"
        self._last = _parse(read_pem(self.path), self.path)
        self.principal = self.trust.identify(self._last[1])
        if self.principal.role != role:
            raise InputError(f"{self.path} is the certificate of {self.principal}, not of a {role}")

    def pem(self) -> bytes:
        """Raises `UnavailableError` if the file has become unreadable, since it may be in mid-renewal."""
        try:
            data = read_pem(self.path)
            _parse(data, self.path)
        except InputError as error:
            raise UnavailableError(str(error)) from None
        return data

    def current(self) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
        """The key and certificate. During a renewal, the last readable pair, since signing cannot wait."""
        with suppress(UnavailableError):
            self._last = _parse(self.pem(), self.path)
        return self._last
