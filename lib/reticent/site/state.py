"""What a site keeps across all of its jobs: the hold-out key, the ledger, and the attempts that failed."""

import secrets
from pathlib import Path

from reticent.privacy.ledger import Ledger
from reticent.site.attempts import WithheldJobs
from reticent.storage.database import Database

_MIGRATIONS = (
    (
        "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "CREATE TABLE unreleased (job TEXT, site TEXT, sketch BLOB NOT NULL, PRIMARY KEY (job, site))",
    ),
)


class SiteState:
    """A site's lasting state, shared by all of its jobs."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.ledger = Ledger(folder)
        self._database = Database(folder / "site.sqlite", _MIGRATIONS)
        self.attempts = WithheldJobs(self._database, name)
        self._database.write("INSERT OR IGNORE INTO secrets VALUES ('holdout', ?)", secrets.token_bytes(32))

    def holdout_key(self) -> bytes:
        return bytes(self._database.read("SELECT value FROM secrets WHERE name = 'holdout'")[0][0])
