"""The append-only facts of a store, which the auditor copies so that no restore can undo them."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

# Its kind, and then strings, integers and None. A kind's fields are a stored format: never change them.
Fact = tuple[Any, ...]


class FactStore(Protocol):
    """A store whose facts must survive a restore from an older backup, such as the privacy ledger."""

    def facts(self) -> Iterable[Fact]:
        """Every fact, each after those that it depends on. A fact is never changed or removed."""

    def adopt(self, facts: Sequence[Fact]) -> None:
        """Durably adds the facts that are of this store's kinds."""
