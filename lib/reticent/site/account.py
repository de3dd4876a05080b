"""One job's account in the site's ledger. No round is trained but through it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from reticent.errors import PolicyError, RunError
from reticent.federation.journal import Checkpoint, Weights
from reticent.privacy.accountant import epsilon
from reticent.privacy.budget import LedgerEntry
from reticent.report.model import PrivacyReport
from reticent.settings.policy import Population
from reticent.site.state import SiteState
from reticent.storage.blobs import BlobStore

Keep = Callable[[Weights], None]


class LedgerAccount:
    """Charges each round to the ledger before it is trained, and under DP never trains one twice."""

    def __init__(self, site: SiteState, entry: LedgerEntry, population: Population, updates: Path) -> None:
        """Reserves the job's cost, or declines the job."""
        site.ledger.reserve(entry, population)
        self._ledger = site.ledger
        self._key = entry.job, entry.site
        self._mechanism = entry.mechanism
        self._updates = BlobStore(updates)
        self._trained: tuple[Checkpoint, Weights] | None = None

    def charge_and_train(
        self, start: Checkpoint, train: Callable[[], Weights], keep: Keep = lambda _: None
    ) -> Weights:
        """The round's one update. Until `keep` has taken it, it stays in memory, and is not trained again."""
        update = self._update(start, train)
        keep(update)
        self._trained = None
        return update

    def _update(self, start: Checkpoint, train: Callable[[], Weights]) -> Weights:
        """Charged, trained unless it has been, and under DP bound to its charge."""
        number = start.round + 1
        if (bound := self._ledger.charge(*self._key, number, start.digest)) is not None:
            try:
                return np.frombuffer(self._updates.get(bound), np.float32)
            except RunError:
                raise PolicyError(
                    f"the ledger shows round {number} as trained, and its update is lost. Training it again "
                    "would spend more than the job's ε; submit a new job"
                ) from None
        if self._trained is None or self._trained[0] != start:
            self._trained = start, train()
        update = self._trained[1]
        if self._mechanism:
            digest = self._updates.put(update.data)
            self._ledger.bind(*self._key, number, start.digest, digest)
            self._updates.keep_only([digest])
        return update

    def guarantee(self, delta: float) -> PrivacyReport | None:
        """Of the rounds that the ledger shows."""
        entry = self._ledger.entry(*self._key)
        if entry is None or (mechanism := entry.mechanism) is None:
            return None
        return PrivacyReport(
            unit=mechanism.unit,
            epsilon=epsilon(mechanism, entry.charged, delta),
            delta=delta,
            noise_multiplier=mechanism.noise_multiplier,
            sample_rate=mechanism.sample_rate,
            steps=entry.charged * mechanism.steps,
        )
