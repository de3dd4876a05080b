"""What a store must never forget, in a form that can be copied elsewhere and put back."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

# Its kind, and then strings, integers and None. A kind's fields are a stored format: never change them.
Fact = tuple[Any, ...]


class Lasting(Protocol):
    def facts(self) -> Iterable[Fact]:
        """All of them, each after those that it builds on. None ever changes or goes."""

    def adopt(self, facts: Sequence[Fact]) -> None:
        """Durably puts back those of its own kinds, so that `facts` has them."""
