"""A random name for a state folder. It tells this state's copy from one that a fresh start began."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from reticent.storage.facts import Fact
from reticent.storage.files import private_folder, write_whole


class Origins:
    """A state that has taken in another's facts has its name too."""

    def __init__(self, state: Path) -> None:
        self._folder = private_folder(state / "origins")
        if not self.facts():
            self.adopt([("origin", secrets.token_hex(16))])

    def facts(self) -> list[Fact]:
        return [("origin", path.name) for path in sorted(self._folder.glob("[0-9a-f]*"))]

    def adopt(self, facts: Sequence[Fact]) -> None:
        for name in (fact[1] for fact in facts if fact[0] == "origin"):
            write_whole(self._folder / bytes.fromhex(name).hex(), b"")
