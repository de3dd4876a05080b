"""What membership inference found, by every score."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reticent.audit.result import Figure, MembershipAttack, ScoreName
from reticent.audit.stats.auc import ScoreSample, auc, roc
from reticent.audit.stats.bounds import highest
from reticent.audit.stats.membership_scores import GATED_SCORES
from reticent.audit.stats.thresholds import threshold_figures


@dataclass(frozen=True)
class MembershipResult:
    attacks: dict[ScoreName, MembershipAttack] = field(default_factory=dict)
    auc: Figure | None = None  # the worst of the gated scores
    roc: tuple[float, ...] = ()  # of that score

    def auc_of(self, score: ScoreName) -> Figure | None:
        return self.attacks[score].auc if score in self.attacks else None

    @classmethod
    def of(
        cls,
        scores: Mapping[ScoreName, NDArray[np.float64]],
        members: Sequence[Hashable],
        others: Sequence[Hashable],
        alpha: float,
    ) -> "MembershipResult":
        """Each array holds the members' scores and then the others'. The sequences name their subjects."""
        if not (members and others):
            return cls()
        sides = {
            name: (
                ScoreSample.of(values[: len(members)], members),
                ScoreSample.of(values[len(members) :], others),
            )
            for name, values in scores.items()
        }
        attacks = {
            name: MembershipAttack(auc=auc(*pair, alpha), **threshold_figures(*pair, alpha))
            for name, pair in sides.items()
        }
        gated = [name for name in attacks if name in GATED_SCORES]
        strongest = max(gated, key=lambda name: attacks[name].auc.value)
        return cls(attacks, highest([attacks[name].auc for name in gated]), roc(*sides[strongest]))
