"""API keys, for clients that can show no certificate. Only a key's hash is kept, as the name of its entry."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from reticent.errors import AuthenticationError, InputError
from reticent.identity.principal import PEOPLE_ROLES, Caller, Role, check_groups, check_holder
from reticent.storage.documents import VersionedJson
from reticent.storage.files import private_folder, sync

PREFIX = "rtk-"


class KeyEntry(VersionedJson):
    role: Role
    groups: list[str]
    expires: datetime
    holder: str = ""


class ApiKeys:
    """An institution's API keys. Each check reads the folder, so a revocation takes effect at once."""

    def __init__(self, pki: Path) -> None:
        self._folder = pki / "keys"

    def issue(
        self, role: Role, groups: Iterable[str] = (), days: float = 365, holder: str = ""
    ) -> tuple[str, Path]:
        """The key, which cannot be shown again, and its entry."""
        if role not in PEOPLE_ROLES:
            raise InputError(
                f"only a reader, a curator or an officer has an API key; the role {role} needs a certificate"
            )
        entry = KeyEntry(
            role=role,
            groups=check_groups(role, groups),
            expires=datetime.now(UTC) + timedelta(days=days),
            holder=check_holder(role, holder),
        )
        key = PREFIX + secrets.token_urlsafe(32)
        private_folder(self._folder)
        entry.write(self._path(key))
        return key, self._path(key)

    def identify(self, key: str, institution: str) -> Caller:
        path = self._path(key)
        entry = KeyEntry.read(path)
        if entry is None or entry.expires < datetime.now(UTC):
            raise AuthenticationError("the API key is unknown, revoked or out of date; ask for a new one")
        return Caller(institution, entry.role, self.name(key), frozenset(entry.groups), entry.holder)

    def name(self, key: str) -> str:
        """The key's name in logs: the start of its hash."""
        return f"key:{self._path(key).stem[:16]}"

    def holds(self, entry: Path) -> bool:
        return entry.resolve().parent == self._folder.resolve() and entry.is_file()

    def revoke(self, entry: Path) -> None:
        (self._folder / entry.name).unlink()
        sync(self._folder)

    def _path(self, key: str) -> Path:
        # A key is 256 random bits, so a fast hash with no salt is enough.
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
