"""Silo-to-silo secrecy through the aggregator: HPKE (RFC 9180) to a signed, short-lived X25519 key."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from reticent.errors import ProtocolError

OVERHEAD = 32 + 16  # the encapsulated key and the tag
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def seal(data: bytes, recipient: bytes, context: bytes) -> bytes:
    try:
        return _SUITE.encrypt(data, X25519PublicKey.from_public_bytes(recipient), info=context)
    except ValueError:
        raise ProtocolError("malformed exchange key") from None


def check_exchange_key(key: bytes) -> None:
    seal(b"", key, b"")


class ExchangeKey:
    """A short-lived X25519 key pair. Peers seal messages to `public`."""

    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()

    def unseal(self, sealed: bytes, context: bytes) -> bytes:
        try:
            return _SUITE.decrypt(sealed, self._key, info=context)
        except (InvalidTag, ValueError):
            raise ProtocolError("forged sealed message: it does not open") from None
