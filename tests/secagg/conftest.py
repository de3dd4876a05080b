import secrets
from collections.abc import Iterator

import pytest

from reticent.secagg import Party


@pytest.fixture
def parties() -> Iterator[list[Party]]:
    """Three parties with an open collective key."""
    common_seed, output_seed = secrets.token_bytes(32), secrets.token_bytes(32)
    with Party(common_seed) as a, Party(common_seed) as b, Party(common_seed) as c:
        for position, party in enumerate((a, b, c)):
            party.open([a.key_share, b.key_share, c.key_share], output_seed, position)
        yield [a, b, c]
