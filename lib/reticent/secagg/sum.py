"""The aggregator's side of one chunk."""

import threading

import numpy as np

from reticent.errors import InputError, ProtocolError
from reticent.secagg import native
from reticent.secagg.native import MAX_PARTIES, POLY_BYTES


class Sum:
    """Adds ciphertexts, then key-switch shares, in any order and from any thread. It holds no key.

    A refused input changes nothing. Who has already contributed is for the caller to track.
    """

    def __init__(self, blocks: int) -> None:
        if blocks < 1:
            raise InputError("a chunk needs at least one block")
        self._blocks = blocks
        self._c0, self._c1 = np.zeros((2, blocks * POLY_BYTES), np.uint8)
        self._ciphertexts = 0
        self._lock = threading.Lock()

    def add(self, c0: bytes, c1: bytes) -> None:
        self._check(c0, "c0")
        self._check(c1, "c1")
        with self._lock:
            if self._ciphertexts == MAX_PARTIES:
                raise ProtocolError(f"a sum takes at most {MAX_PARTIES} ciphertexts")
            native.call("PolysAdd", self._c0.ctypes.data, c0, len(c0), subject="c0")
            native.call("PolysAdd", self._c1.ctypes.data, c1, len(c1), subject="c1")
            self._ciphertexts += 1

    def add_share(self, share: bytes) -> None:
        self._check(share, "a share")
        with self._lock:
            native.call("PolysAdd", self._c0.ctypes.data, share, len(share), subject="a share")

    def c0(self) -> bytes:
        with self._lock:
            return self._c0.tobytes()

    def c1(self) -> bytes:
        with self._lock:
            return self._c1.tobytes()

    def _check(self, packed: bytes, subject: str) -> None:
        native.expect_length(packed, self._blocks * POLY_BYTES, subject)
        native.call("PolysCheck", packed, len(packed), self._blocks, subject=subject)
