"""The paper's four indexes, as reader groups of one index.

A caller's results are those of an index that held only their passages, so groups can stand for indexes.
"""

import random
from collections.abc import Iterable

LAYOUTS = ("rel", "irr", "rel-1", "split")


def public_groups(layout: str, silo: int, silos: int) -> frozenset[str]:
    """What a silo trains on. In `rel-1` the last one has every silo's relevant passages."""
    if layout == "split":
        return frozenset({f"part-{silo}", f"relevant-{silo}"})
    if layout == "irr" or (layout == "rel-1" and silo < silos - 1):
        return frozenset({"shared"})
    return frozenset({"shared", *(f"relevant-{one}" for one in range(silos))})


def all_groups(layout: str, silo: int, silos: int) -> frozenset[str]:
    """What it answers from."""
    return public_groups(layout, silo, silos) | {f"private-{silo}"}


def relevant_group(side: str, silo: int) -> str:
    """Of a passage that is relevant to one of the silo's questions."""
    return f"{'relevant' if side == 'training' else 'private'}-{silo}"


def other_groups(draw: random.Random, shared: float, silos: int) -> Iterable[str]:
    """Of a passage that is relevant to no question."""
    silo = draw.randrange(silos)
    return ("shared", f"part-{silo}") if draw.random() < shared else (f"private-{silo}",)
