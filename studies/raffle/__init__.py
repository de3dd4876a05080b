"""Raffle (Muhamed et al., 2024): few-shot question answering with retrieval, alone and federated."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

from studies.harness import Arm, Json, Profile, Study, difference, mean, proportion
from studies.raffle import arm, corpus
from studies.raffle.arm import CLOSED_BOOK, CORPUS
from studies.raffle.layouts import LAYOUTS
from studies.raffle.settings import PROFILES, Settings

_WAYS = {
    CLOSED_BOOK: ("untrained", "local", "central", "federated"),
    "rel": ("untrained", "local", "local-merged", "central", "federated"),
    "irr": ("untrained", "federated"),
    "rel-1": ("federated",),
    "split": ("untrained", "federated"),
}
_ALONE = ("local", "local-merged")
_MINUTES = {"untrained": 1.5, "local": 3.5, "local-merged": 3.5, "central": 2.5, "federated": 4}
_COMPARISONS = (
    *((f"rel.{way}", f"{CLOSED_BOOK}.{way}") for way in _WAYS[CLOSED_BOOK]),
    *((f"{layout}.federated", f"{layout}.local") for layout in (CLOSED_BOOK, *LAYOUTS)),
    *((f"{layout}.local-merged", f"{layout}.local") for layout in LAYOUTS),
    *((f"rel.{way}", "rel.untrained") for way in ("local", "central", "federated")),
    *((f"{layout}.federated", f"{layout}.untrained") for layout in ("irr", "split")),
    ("rel.untrained", "irr.untrained"),
    ("rel.federated", "rel.central"),
    *((f"{layout}.{way}", f"irr.{way}") for layout in ("rel", "rel-1") for way in ("local", "federated")),
    *((f"split.{way}", f"rel.{way}") for way in ("untrained", "local", "federated")),
)


def study(profile: Profile) -> Study:
    settings = PROFILES[profile]
    arms = {CORPUS: Arm(partial(corpus.build, settings))}
    for layout, ways in _WAYS.items():
        arms |= {f"{layout}.{way}": _arm(settings, layout, way) for way in ways}
    # Two cores have time for every way and every index, but not for every pair of them.
    for way in () if profile == "cpu" else _ALONE:
        arms |= {f"{layout}.{way}": _arm(settings, layout, way) for layout in ("irr", "split")}
        arms[f"rel-1.{way}"] = Arm(partial(arm.reuse, settings, way), 0, (f"irr.{way}", f"rel.{way}"))
    return Study(asdict(settings), [settings.seed], arms, _summarize)


def _arm(settings: Settings, layout: str, way: str) -> Arm:
    return Arm(partial(arm.run, settings, layout, way), _MINUTES[way], (CORPUS,))


def _summarize(results: Mapping[str, Json]) -> Json:
    """Every arm answers the same questions in the same order, so differences are paired."""
    scored = {name: result for name, result in results.items() if name != CORPUS}
    return {
        "arms": {
            name: {
                "questions": len(result["f1"]),
                "exact_match": proportion(sum(result["exact_match"]), len(result["f1"])),
                "f1": mean(result["f1"]),
                "answer_retrieved": proportion(sum(result["answer_retrieved"]), len(result["f1"])),
            }
            for name, result in scored.items()
        },
        "differences": {
            f"{first} - {second}": {
                key: difference(scored[first][key], scored[second][key]) for key in ("exact_match", "f1")
            }
            for first, second in _COMPARISONS
            if first in scored and second in scored
        },
    }
