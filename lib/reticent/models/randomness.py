"""Random values that a label or a key fixes, alike on every device and with every library version."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor, nn


def initial_values(label: str, rows: int, columns: int) -> Tensor:
    """Uniform on ±1/√columns, as in PEFT, but from SHAKE-256: no library promises a stable stream."""
    words = np.frombuffer(hashlib.shake_256(label.encode()).digest(4 * rows * columns), dtype="<i4")
    values = words / 2.0**31 / math.sqrt(columns)
    return torch.from_numpy(values.astype(np.float32).reshape(rows, columns))


def keystream(key: bytes, count: int, dtype: torch.dtype) -> Tensor:
    """`count` uniform integers of `dtype`, from AES-256 in counter mode. They are as secret as the key."""
    size = count * dtype.itemsize
    stream = np.empty(size + 16, np.uint8)  # the cipher asks for a spare block
    cipher = Cipher(algorithms.AES(hashlib.sha256(key).digest()), modes.CTR(bytes(16)))
    cipher.encryptor().update_into(bytes(size), stream.data)
    return torch.from_numpy(stream)[:size].view(dtype)


class KeyedLayer(nn.Module):
    """A layer that is random while it holds a key, and does nothing otherwise.

    The training loop gives it a new key for each micro-batch. One that checkpointing runs again
    therefore draws the same values.
    """

    def __init__(self) -> None:
        super().__init__()
        self.key: bytes | None = None

    def uniform(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """On [−1, 1). A GPU draws from its own generator, since it would wait for the CPU's."""
        assert self.key is not None
        if device.type == "cpu":
            return keystream(self.key, math.prod(shape), torch.int16).view(*shape) / 2.0**15
        generator = torch.Generator(device).manual_seed(int.from_bytes(hashlib.sha256(self.key).digest()[:8]))
        return torch.empty(*shape, device=device).uniform_(-1, 1, generator=generator)


class KeyedDropout(KeyedLayer):
    """Dropout whose mask follows from its key."""

    def __init__(self, chance: float) -> None:
        super().__init__()
        self._chance = chance

    def forward(self, x: Tensor) -> Tensor:
        if self.key is None:
            return x
        return x * (self.uniform(x.shape, x.device) >= 2 * self._chance - 1) / (1 - self._chance)
