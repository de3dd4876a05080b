"""Loopback ports for services that have yet to start."""

import os
import socket
from collections import deque

_KEPT = 256
_reserved: deque[int] = deque()  # file descriptors, the oldest first


def free_addresses(count: int) -> list[str]:
    """Each stays reserved until this process ends, or has asked for 256 more.

    A service takes seconds to start, and until then Linux could give its port to any outgoing connection or
    to another run. It gives away none that is bound. With SO_REUSEADDR, which servers set too, a socket that
    is bound and does not listen lets the service listen there, also after a restart.
    """
    while len(_reserved) > _KEPT:
        os.close(_reserved.popleft())
    return [_reserve() for _ in range(count)]


def _reserve() -> str:
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        _reserved.append(held.detach())
        return address
