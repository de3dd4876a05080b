"""The two files of joining: a member's request, and the host's answer.

Each is a few words for people, and then one block in the manner of PEM: the base64 of a JSON document and of
its SHA-256. Only the block is read, so mail may wrap, quote and re-encode the file. The digest shows damage,
and not forgery. What makes a root believed is its fingerprint, which people compare.
"""

import base64
import hashlib
import io
import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from pydantic import BaseModel, ConfigDict

from reticent.decoding import detect_encoding
from reticent.errors import InputError
from reticent.identity.authority import host_name
from reticent.identity.pem import PEM
from reticent.identity.trust import check_root, fingerprint, is_signed_by
from reticent.settings.loader import read_start
from reticent.settings.service import Host

FORMAT = 1
MAX_BYTES = 4 << 20  # 64 members, each with several hundred revocations

_READERS = {"REQUEST": "the host's `reticent join admit`", "ANSWER": "a member's `reticent join accept`"}
_ADDED_BY_MAIL = r"[\s>\u200b\ufeff]"
_BLOCK = re.compile(r"-BEGINRETICENT(REQUEST|ANSWER)-{1,5}([^-]*)(-{1,5}ENDRETICENT\1-)?")
_DIGEST_BYTES = 32
_AGAIN = "ask for it again, as an attachment"


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _MemberEntry(_Document):
    root: str
    revocations: str | None


class _Request(_Document):
    format: int
    member: _MemberEntry


class _Answer(_Document):
    format: int
    host: str
    address: str
    tls_name: str | None
    members: list[_MemberEntry]


D = TypeVar("D", bound=_Document)


@dataclass(frozen=True)
class Member:
    """An institution's root, and what that root has revoked. Its name is the one inside the root."""

    root: x509.Certificate
    revocations: x509.CertificateRevocationList | None = None

    @property
    def name(self) -> str:
        return check_root(self.root)

    def __str__(self) -> str:
        return f"{self.name}  {fingerprint(self.root)}"

    def entry(self) -> _MemberEntry:
        listed = None if self.revocations is None else self.revocations.public_bytes(PEM).decode()
        return _MemberEntry(root=self.root.public_bytes(PEM).decode(), revocations=listed)

    @classmethod
    def of_entry(cls, entry: _MemberEntry, path: Path) -> Self:
        try:
            name = check_root(root := x509.load_pem_x509_certificate(entry.root.encode()))
            listed = None if entry.revocations is None else x509.load_pem_x509_crl(entry.revocations.encode())
            signed = listed is None or is_signed_by(listed, root)
        except (ValueError, InputError, UnsupportedAlgorithm, x509.InvalidVersion):
            raise InputError(f"{path}: it holds something other than a member's root; {_AGAIN}") from None
        if not signed:
            raise InputError(f"{path}: the root of {name} did not sign its revocation list; {_AGAIN}")
        return cls(root, listed)


@dataclass(frozen=True)
class Answer:
    """The host's name and address, and every member, the host among them."""

    host: Host
    members: tuple[Member, ...]


def request_text(member: Member) -> str:
    words = f"{member.name} asks to join a Reticent consortium."
    return _text("REQUEST", words, _Request(format=FORMAT, member=member.entry()))


def answer_text(answer: Answer) -> str:
    host, entries = answer.host, [member.entry() for member in answer.members]
    document = _Answer(
        format=FORMAT, host=host.name, address=host.address, tls_name=host.tls_name, members=entries
    )
    return _text("ANSWER", f"The members of the Reticent consortium that {host.name} hosts.", document)


def read_request(path: Path) -> Member:
    return Member.of_entry(_read(path, "REQUEST", _Request).member, path)


def read_answer(path: Path) -> Answer:
    document = _read(path, "ANSWER", _Answer)
    members = tuple(Member.of_entry(entry, path) for entry in document.members)
    if _repeats(names := [member.name for member in members]):
        raise InputError(f"{path}: it has two roots under one name; ask the host for a new answer")
    if document.host not in names:
        raise InputError(f"{path}: it lacks the host's own root; ask the host for a new answer")
    try:
        host = Host(name=document.host, address=document.address, tls_name=document.tls_name)
        check_public_address(host.address)
    except (ValueError, InputError):
        raise InputError(
            f"{path}: the host's address is not a DNS name or an IP address, with a port; ask the host to "
            "mend its analyst.yaml, and for a new answer"
        ) from None
    return Answer(host, members)


def check_public_address(address: str) -> None:
    """Stricter than a site's own config, in which gRPC would also take a socket's path or a resolver."""
    if not (parts := re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):[0-9]{1,5}", address, re.ASCII)):
        raise InputError(f"{address!r} is not an address that members can dial; write it as HOST:PORT")
    host_name(parts[1].removesuffix(".").replace("_", "-"))


def _repeats(names: Iterable[str]) -> bool:
    folded = [name.lower() for name in names]
    return len(set(folded)) < len(folded)


def _text(kind: str, words: str, document: _Document) -> str:
    data = document.model_dump_json().encode()
    block = "\n".join(textwrap.wrap(base64.b64encode(data + hashlib.sha256(data).digest()).decode(), 64))
    return (
        f"{words}\nThis file holds no secret. It is for {_READERS[kind]}.\n\n"
        f"-----BEGIN RETICENT {kind}-----\n{block}\n-----END RETICENT {kind}-----\n"
    )


def _read(path: Path, kind: str, model: type[D]) -> D:
    data = _block(path, kind)
    try:
        if (version := json.loads(data)["format"]) > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this version reads {FORMAT}; upgrade Reticent"
            )
        return model.model_validate_json(data)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path}: Reticent did not write this {kind.lower()}; {_AGAIN}") from None


def _block(path: Path, kind: str) -> bytes:
    raw = read_start(path, MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: it is larger than the limit of {MAX_BYTES >> 20} MiB; check the path")
    text = raw.decode(detect_encoding(io.BytesIO(raw), str(path), fix=_AGAIN, warn=False))
    found = set(_BLOCK.findall(re.sub(_ADDED_BY_MAIL, "", text)))
    # A reply may quote the request above the answer.
    blocks = [(body, end) for its_kind, body, end in found if its_kind == kind]
    if not blocks:
        if found:
            other = found.pop()[0]
            raise InputError(f"{path}: this is a join {other.lower()}; it is for {_READERS[other]}")
        raise InputError(f"{path}: it has no line BEGIN RETICENT {kind}; check the path, or {_AGAIN}")
    if len(blocks) > 1:
        raise InputError(
            f"{path}: it holds {len(blocks)} different {kind.lower()}s; save each to its own file"
        )
    ((body, end),) = blocks
    try:
        packed = base64.b64decode(body, validate=True)
    except ValueError:
        packed = b""
    data, digest = packed[:-_DIGEST_BYTES], packed[-_DIGEST_BYTES:]
    if not end or hashlib.sha256(data).digest() != digest:
        raise InputError(f"{path}: it was cut off or changed on its way; {_AGAIN}")
    return data
