"""A signed statement that an erasure was done. It goes to whoever asked, and an encrypted copy is kept."""

import base64
import logging
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from cryptography.fernet import Fernet, InvalidToken

from reticent.digests import digest
from reticent.errors import NotFoundError, RunError, UnavailableError
from reticent.identity import CertificateAuthority, Credential, Role
from reticent.identity.receipts import SignedReceipt
from reticent.storage.documents import VersionedJson
from reticent.storage.files import private_folder, write_atomic
from reticent.storage.state_folder import exclusive_lock

log = logging.getLogger(__name__)

NOTE = (
    "The text, the vectors and all that the index derived from them were overwritten in its folder. Erasure "
    "does not reach into trained weights, backups, or answers that were already given."
)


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


class Receipt(SignedReceipt):
    """An erasure's result, with the certificate and the signature of the retriever that did it."""

    DOMAIN = b"reticent.v1.Receipt\0"
    SIGNER = Role.RETRIEVER

    index: str
    erasure: str
    by: Literal["id", "subject"]
    name: str
    documents: int
    passages: int
    note: str = NOTE


def sign_receipt(credential: Credential, erased: ErasureResult) -> Receipt:
    return Receipt(**vars(erased)).signed_by(credential)


class _Counts(VersionedJson):
    documents: int = 0
    passages: int = 0


class ReceiptStore:
    """The receipts for one document or subject, filed under its tag.

    A signature would let anyone test guesses at the name, so they are encrypted. `key` comes from the name
    and from the index's own key.
    """

    def __init__(self, logs: Path, tag: bytes, key: bytes) -> None:
        self._folder, self._prefix = logs / "receipts", tag.hex()
        self._cipher = Fernet(base64.urlsafe_b64encode(digest(key)))
        self._unfinished = self._folder / f"{self._prefix}.unfinished"

    def begin(self, documents: int, passages: int) -> tuple[int, int]:
        """Notes what an erasure will remove. If it is cut short, the next is given these counts to report."""
        owed = _Counts.read(self._unfinished) or _Counts()
        counts = _Counts(documents=max(documents, owed.documents), passages=max(passages, owed.passages))
        if documents:
            private_folder(self._folder)
            counts.write(self._unfinished)
        return counts.documents, counts.passages

    def finish(self) -> None:
        self._unfinished.unlink(missing_ok=True)

    def keep(self, receipt: Receipt) -> Receipt:
        """One for nothing is not kept, since erasing again gives its like."""
        try:
            if receipt.documents:
                path = private_folder(self._folder) / f"{self._prefix}-{receipt.erasure}"
                write_atomic(path, self._cipher.encrypt(receipt.model_dump_json().encode()))
        except UnavailableError as error:
            log.warning("no copy of the receipt could be kept: %s", error)
        return receipt

    def latest(self) -> Receipt:
        paths = list(self._folder.glob(f"{self._prefix}-*"))
        if not paths:
            raise NotFoundError("no receipt is kept for that; one is kept only if something was erased")
        try:
            kept = [Receipt.parse(self._cipher.decrypt(path.read_bytes()), str(path)) for path in paths]
        except InvalidToken:
            raise RunError(f"a receipt in {self._folder} is damaged; restore it from a backup") from None
        return max(kept, key=lambda one: one.time)


def local_pki(state: Path) -> Path:
    return state / "indexes" / "pki"


def local_signer(state: Path, role: Role = Role.RETRIEVER) -> Credential:
    """The credential that signs receipts where no service runs. Its root is made on first use."""
    pki = local_pki(state)
    with exclusive_lock(pki):
        authority = (
            CertificateAuthority(pki)
            if (pki / "root.key").exists()
            else CertificateAuthority.create(pki, "local")
        )
        authority.issue(role)
        return Credential(pki, role)
