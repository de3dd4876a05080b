"""Protobuf's encoding of large `bytes` fields, in one copy. The library's own takes about four."""

_LENGTH_DELIMITED = 2


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def frame(*fields: tuple[int, bytes]) -> bytes:
    """A serialized message with these (field number, value) pairs."""
    pieces = []
    for number, value in fields:
        pieces += [_varint(number << 3 | _LENGTH_DELIMITED), _varint(len(value)), value]
    return b"".join(pieces)
