"""The sizes that follow from lib/lattigo/params.go."""

BLOCK_VALUES = 8192 * 4  # coefficients × 32-bit lanes
POLY_BYTES = 8192 * 4 * 53 // 8  # coefficients × primes × bits
KEY_SHARE_BYTES = POLY_BYTES
SEED_BYTES = 32
MAX_PARTIES = 63  # each adds noise of up to 2^76, and rounding needs the total under 2^82


def blocks_for(count: int) -> int:
    return -(-count // BLOCK_VALUES)
