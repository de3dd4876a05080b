"""What a site keeps across all of its jobs: the hold-out key, and the ledger of what was trained on whom."""

import secrets
from pathlib import Path

from reticent.storage.database import Database

_MIGRATIONS = (
    (
        "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
        """CREATE TABLE ledger (site TEXT, job TEXT, round INTEGER, population TEXT, mechanism TEXT NOT NULL,
           PRIMARY KEY (site, job, round))""",
    ),
)


class SiteState:
    def __init__(self, folder: Path, site: str) -> None:
        self._database = Database(folder / "site.sqlite", _MIGRATIONS)
        self._site = site
        self._database.write("INSERT OR IGNORE INTO secrets VALUES ('holdout', ?)", secrets.token_bytes(32))

    def holdout_key(self) -> bytes:
        return bytes(self._database.read("SELECT value FROM secrets WHERE name = 'holdout'")[0][0])

    def record_training(self, job: str, round_number: int, population: str | None) -> None:
        """Written before the update is kept: from here on, no ε holds for this population."""
        self._database.write(
            "INSERT OR IGNORE INTO ledger VALUES (?, ?, ?, ?, 'no-dp')",
            self._site,
            job,
            round_number,
            population,
        )
