"""Reading keys and certificates, with errors that name the file."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reticent.errors import InputError

PEM = serialization.Encoding.PEM
DER = serialization.Encoding.DER


def read_pem(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}; `reticent init` and `reticent pki issue` make these files"
        ) from None


def parse_certificate(data: bytes, origin: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(data)
    except ValueError:
        raise InputError(f"{origin} holds no certificate in PEM form") from None


def parse_key(data: bytes, origin: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(data, password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{origin} holds no unencrypted ECDSA key in PEM form")
    return key


def read_certificate(path: Path) -> x509.Certificate:
    return parse_certificate(read_pem(path), path)


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    return parse_key(read_pem(path), path)
