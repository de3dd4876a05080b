import pytest

from reticent.rpc.transport import frame
from reticent.v1.aggregator_pb2 import PutChunkRequest


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21])
def test_framing_gives_protobufs_own_bytes(size):
    parts = [b"x" * size, b"y"]
    framed = frame(*((PutChunkRequest.PARTS_FIELD_NUMBER, part) for part in parts))
    assert framed == PutChunkRequest(parts=parts).SerializeToString()
