import copy
import math
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reticent.errors import InputError, ProtocolError
from reticent.secagg import POLY_BYTES, Encoding, Party, Sum

ENCODING = Encoding(1.0, 3)
VALUES = np.linspace(-1, 1, 100)
ZERO = bytes(POLY_BYTES)
PRIMES = (0x1FFFFFFFFB4001, 0x1FFFFFFFFA4001, 0x1FFFFFFFF9C001, 0x1FFFFFFFF38001)


def encrypted_sum(parties):
    total = Sum(1)
    for party in parties:
        total.add(*party.encrypt(VALUES, 1 / 3, ENCODING))
    return total


def switched(total, parties):
    for party in parties:
        total.add_share(party.share(0, total.c1()))
    return total.c0(), total.c1()


def lift(packed):
    """One polynomial's coefficients as signed integers."""
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little").reshape(4, -1, 53)
    limbs, modulus = (bits @ 2 ** np.arange(53)).astype(object), math.prod(PRIMES)
    total = sum(
        limb * (modulus // q * pow(modulus // q, -1, q)) for limb, q in zip(limbs, PRIMES, strict=True)
    )
    return list((total + modulus // 2) % modulus - modulus // 2)


def test_a_key_answers_once_even_when_threads_race(parties):
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(parties[0].share, 7, ZERO) for _ in range(8)]
    refusals = [call.exception() for call in calls if call.exception()]
    assert len(refusals) == 7
    assert all(isinstance(error, ProtocolError) and "already answered" in str(error) for error in refusals)


def test_the_aggregators_view_does_not_decode(parties):
    """Zeros in the clear would leave c0 under 2^82. Before and after the switch, it fills all of Q."""
    c0, c1 = parties[0].encrypt(np.zeros(100), 1.0, ENCODING)
    total = Sum(1)
    total.add(c0, c1)
    whole = switched(total, parties)
    for seen in (c0, whole[0]):
        assert np.median([abs(float(value)) for value in lift(seen)]) == pytest.approx(2.0**210, rel=0.1)
    assert not parties[0].decode(*whole, 100, ENCODING).any()

    outsider = Party(bytes(32))
    outsider.open([outsider.key_share, parties[0].key_share], bytes(32), 0)
    with pytest.raises(ProtocolError, match="spoiled"):
        outsider.decode(*whole, 100, ENCODING)


def test_the_output_key_depends_on_the_silos_seed():
    parties = [Party(bytes(32)) for _ in range(3)]
    for position, party in enumerate(parties):
        party.open([party.key_share for party in parties], bytes([position == 2]) * 32, position)
    with pytest.raises(ProtocolError, match="spoiled"):
        parties[0].decode(*switched(encrypted_sum(parties), parties), 100, ENCODING)


def test_a_crafted_c1_draws_out_only_a_uniform_polynomial(parties):
    """With c1 = 2^100, a share is 2^100·(s − s') + noise, and a small s' would leave it far below Q."""
    c1 = b"".join((2**100 % q).to_bytes(POLY_BYTES // 4, "little") for q in PRIMES)
    assert max(map(abs, lift(parties[0].share(0, c1)))) > 2**210


def test_shares_are_flooded_over_the_whole_width_and_never_alike(parties):
    """With c1 = 0, a share is its noise."""
    first, second = (lift(parties[0].share(index, ZERO)) for index in range(2))
    assert -(2**76) - 32 <= min(first) < -0.99 * 2**76 and 0.99 * 2**76 < max(first) <= 2**76 + 32
    assert len({*first, *second}) == 2 * 8192


def test_keys_and_ciphertexts_owe_nothing_to_seeded_generators(parties):
    def seeded(make):
        random.seed(0)
        np.random.seed(0)
        return make()

    assert len({seeded(lambda: Party(bytes(32)).key_share) for _ in range(2)}) == 2
    assert len({seeded(lambda: parties[0].encrypt(VALUES, 1.0, ENCODING)) for _ in range(2)}) == 2


def test_one_silos_ciphertext_does_not_decode_with_the_shares_of_the_sum(parties):
    own, total, alone = parties[0].encrypt(VALUES, 1 / 3, ENCODING), encrypted_sum(parties[1:]), Sum(1)
    total.add(*own)
    alone.add(*own)
    for party in parties:
        alone.add_share(party.share(0, total.c1()))
    with pytest.raises(ProtocolError, match="spoiled"):
        parties[1].decode(alone.c0(), alone.c1(), 100, ENCODING)


def test_a_missing_share_spoils_the_sum_and_ends_that_partys_decoding(parties):
    total = encrypted_sum(parties)
    with pytest.raises(ProtocolError, match="spoiled"):
        parties[0].decode(*switched(total, parties[:2]), 100, ENCODING)
    whole = switched(total, parties[2:])
    assert np.abs(parties[1].decode(*whole, 100, ENCODING) - VALUES).max() <= ENCODING.error_bound
    with pytest.raises(ProtocolError, match="spoiled"):
        parties[0].decode(*whole, 100, ENCODING)


def test_an_erased_key_decodes_but_makes_no_share_and_a_closed_one_does_nothing(parties):
    party, whole = parties[0], switched(encrypted_sum(parties), parties)
    party.erase_secret()
    with pytest.raises(InputError, match="erased"):
        party.share(1, ZERO)
    assert np.abs(party.decode(*whole, 100, ENCODING) - VALUES).max() <= ENCODING.error_bound
    party.close()
    with pytest.raises(InputError, match="closed"):
        party.decode(*whole, 100, ENCODING)
    with pytest.raises(InputError, match="closed"):
        party.encrypt(VALUES, 1.0, ENCODING)


def test_a_party_opens_once_and_only_with_its_own_share_among_distinct_ones():
    party, other, seed = Party(bytes(32)), Party(bytes(32)), bytes(32)
    own, peer = party.key_share, other.key_share
    with pytest.raises(InputError, match="open"):
        party.encrypt(VALUES, 1.0, ENCODING)
    for key_shares, message in [
        ([own], "from 2 to 63"),
        ([own] + [peer] * 63, "from 2 to 63"),
        ([peer, own], "own key share"),
        ([own, peer, peer], "repeated"),
        ([own, peer[:-1]], "truncated"),
        ([own, b"\xff" * len(peer)], "out of range"),
    ]:
        with pytest.raises(ProtocolError, match=message):
            party.open(key_shares, seed, 0)
    party.open([own, peer], seed, 0)
    with pytest.raises(InputError, match="already open"):
        party.open([own, peer], seed, 0)
    with pytest.raises(InputError, match="copied"):
        copy.copy(party)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_instead_of_hanging(parties):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            parties[0].close()
            parties[1].share(0, ZERO)
        except InputError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
