import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reticent.errors import ProtocolError
from reticent.secagg import BLOCK_VALUES, POLY_BYTES, Encoding, Party, Sum

ENCODING = Encoding(1.0, 3)
FAULTS = {
    "truncated": lambda packed: packed[:-1],
    "oversized": lambda packed: packed + b"\0",
    "out of range": lambda packed: packed[:-7] + b"\xff" * 7,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_polynomial_is_refused_by_name_and_changes_nothing(parties, fault):
    party, count, total = parties[0], BLOCK_VALUES + 1, Sum(2)
    c0, c1 = party.encrypt(np.zeros(count), 1.0, ENCODING)
    bad = FAULTS[fault](c1)
    total.add(c0, c1)
    for call in (
        lambda: total.add(c0, bad),
        lambda: total.add(bad, c1),
        lambda: total.add_share(bad),
        lambda: party.share(0, bad),
        lambda: party.decode(c0, bad, count, ENCODING),
        lambda: party.decode(bad, c1, count, ENCODING),
    ):
        with pytest.raises(ProtocolError, match=fault):
            call()
    assert (total.c0(), total.c1()) == (c0, c1)
    for each in parties:
        total.add_share(each.share(0, c1))
    assert not party.decode(total.c0(), c1, count, ENCODING).any()


def test_a_sum_is_the_same_from_many_threads_and_stops_at_63(parties):
    ciphertexts = [party.encrypt(np.zeros(1), 1.0, ENCODING) for party in parties] * 21
    serial, parallel = Sum(1), Sum(1)
    for ciphertext in ciphertexts[::-1]:
        serial.add(*ciphertext)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ciphertext: parallel.add(*ciphertext), ciphertexts))
    assert (serial.c0(), serial.c1()) == (parallel.c0(), parallel.c1())
    with pytest.raises(ProtocolError, match="at most 63"):
        serial.add(*ciphertexts[0])


def test_fuzzed_inputs_are_taken_or_refused_and_never_abort_the_process(parties):
    source = random.Random(0)
    c0, c1 = parties[0].encrypt(np.zeros(5), 1.0, ENCODING)

    def mutate(packed):
        at = source.randrange(POLY_BYTES)
        patch = source.choice([source.randbytes(9), b"\xff" * 14])
        patched = (packed[:at] + patch + packed[at + len(patch) :])[:POLY_BYTES]
        return source.choice([patched, patched, packed[:at], packed + patch, packed * 2, b""])

    def open_with(key_share):
        with Party(bytes(32)) as party:
            party.open([party.key_share, key_share], bytes(32), 0)

    calls = [
        lambda _: Sum(1).add(mutate(c0), mutate(c1)),
        lambda _: Sum(1).add_share(mutate(c0)),
        lambda index: parties[0].share(index, mutate(c1)),
        lambda _: parties[0].decode(mutate(c0), c1, 5, ENCODING),
        lambda _: open_with(mutate(parties[0].key_share)),
    ]
    outcomes = set()
    for index in range(500):
        try:
            calls[index % len(calls)](index)
            outcomes.add("taken")
        except ProtocolError as error:
            outcomes.update(name for name in (*FAULTS, "spoiled") if name in str(error))
    assert outcomes == {"taken", "spoiled", *FAULTS}
