"""The budget is real: a durable record of the mechanisms that ran on each population. It stores no ε.

A job is reserved before it is accepted. A round is charged before it is trained, and under differential
privacy it is bound to one update before that update can leave. No charge is ever removed.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from reticent.errors import PolicyError
from reticent.privacy.budget import (
    UNASSIGNED,
    BudgetStatus,
    LedgerEntry,
    budget_status,
    default_population,
    entries_for,
    held,
    needed,
)
from reticent.privacy.mechanism import Mechanism
from reticent.settings.policy import Population
from reticent.storage.database import Database, Fact
from reticent.storage.state_folder import refuse_unreconciled

FILE = "ledger.sqlite"

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (job TEXT, site TEXT, name TEXT NOT NULL, population TEXT NOT NULL,
           mechanism TEXT, rounds INTEGER NOT NULL, open INTEGER NOT NULL, accepted TEXT NOT NULL,
           PRIMARY KEY (job, site))""",
        """CREATE TABLE charges (job TEXT, site TEXT, round INTEGER, start BLOB, result BLOB,
           PRIMARY KEY (job, site, round))""",
        "CREATE TABLE populations (name TEXT PRIMARY KEY, policy TEXT NOT NULL)",
    ),
)
_LASTING = "job, site, name, population, mechanism, rounds, accepted"
_ENTRIES = """
SELECT job, site, name, population, mechanism, rounds,
       (SELECT count(*) FROM charges WHERE charges.job = jobs.job AND charges.site = jobs.site),
       open, accepted
FROM jobs
"""


class Ledger:
    """A site's privacy ledger. Processes may share one: each check and its write are one transaction."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = Database(folder / FILE, _MIGRATIONS)

    def entries(self) -> list[LedgerEntry]:
        """In the order of acceptance."""
        return self._entries("ORDER BY rowid")

    def entry(self, job: str, site: str) -> LedgerEntry | None:
        return next(iter(self._entries("WHERE job = ? AND site = ?", job, site)), None)

    def is_charged(self, job: str, site: str, number: int) -> bool:
        query = "SELECT 1 FROM charges WHERE job = ? AND site = ? AND round = ?"
        return bool(self._database.read(query, job, site, number))

    def populations(self) -> dict[str, Population]:
        """Each one's policy when it last took a job."""
        rows = self._database.read("SELECT name, policy FROM populations ORDER BY name")
        return {name: Population.model_validate_json(policy) for name, policy in rows}

    def statuses(self, policy: Mapping[str, Population]) -> dict[str, BudgetStatus]:
        """Of every population that the ledger or the policy knows. The policy has the say on caps."""
        entries = self.entries()
        return {
            name: budget_status(entries, name, one) for name, one in {**self.populations(), **policy}.items()
        }

    def reserve(self, wanted: LedgerEntry, population: Population) -> None:
        """Holds a job's whole cost, or refuses it. Safe to repeat."""
        refuse_unreconciled(self._folder)
        with self._database.transaction() as connection:
            if (earlier := self.entry(wanted.job, wanted.site)) is not None:
                terms = (earlier.population, earlier.mechanism, earlier.rounds)
                if terms != (wanted.population, wanted.mechanism, wanted.rounds):
                    raise PolicyError("the ledger has this job's id on other terms; submit a new job")
                if earlier.open:
                    return
            if objection := next(self._objections(wanted, population), None):
                raise PolicyError(objection)
            mechanism = json.dumps(asdict(wanted.mechanism)) if wanted.mechanism else None
            now = datetime.now(UTC).isoformat(timespec="seconds")
            connection.execute(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, 1, ?) ON CONFLICT DO UPDATE SET open = 1",
                (wanted.job, wanted.site, wanted.name, wanted.population, mechanism, wanted.rounds, now),
            )
            connection.execute(
                "INSERT OR REPLACE INTO populations VALUES (?, ?)",
                (wanted.population, population.model_dump_json()),
            )

    def objections(self, wanted: LedgerEntry, population: Population) -> list[str]:
        """Every reason for which `reserve` would refuse a new job. It writes nothing."""
        found = []
        try:
            refuse_unreconciled(self._folder)
        except PolicyError as error:
            found.append(str(error))
        with self._database.transaction():
            return [*found, *self._objections(wanted, population)]

    def charge(self, job: str, site: str, number: int, start: bytes) -> bytes | None:
        """Charges round `number`, once however often it begins. Returns the update bound to it, if any."""
        with self._database.transaction() as connection:
            entry = self.entry(job, site)
            if entry is None or not entry.open or not 1 <= number <= entry.rounds:
                raise PolicyError(f"the site's ledger holds no reservation for round {number} of this job")
            key = (job, site, number)
            connection.execute("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, NULL)", (*key, start))
            began, result = connection.execute(
                "SELECT start, result FROM charges WHERE job = ? AND site = ? AND round = ?", key
            ).fetchone()
        if result is not None and began != start:
            raise PolicyError(f"round {number} was already trained from another model; submit a new job")
        return None if result is None else bytes(result)

    def bind(self, job: str, site: str, number: int, start: bytes, update: bytes) -> None:
        """One charge pays for one update. A second draw of the noise would be a second mechanism."""
        with self._database.transaction() as connection:
            changed = connection.execute(
                """UPDATE charges SET start = ?, result = ?
                   WHERE job = ? AND site = ? AND round = ? AND (result IS NULL OR result = ?)""",
                (start, update, job, site, number, update),
            )
            if changed.rowcount != 1:
                raise PolicyError(f"the site's ledger has no unused charge for round {number} of this job")

    def close(self, job: str, site: str | None = None) -> None:
        """Gives back the rounds that never began, at one site or at all."""
        self._database.write("UPDATE jobs SET open = 0 WHERE job = ? AND site = coalesce(?, site)", job, site)

    def facts(self) -> Iterator[Fact]:
        """All that ε is derived from. Whether a job is still open bears only on what may come."""
        with self._database.transaction() as connection:
            jobs = connection.execute(f"SELECT {_LASTING} FROM jobs ORDER BY rowid").fetchall()
            charges = connection.execute("SELECT * FROM charges ORDER BY rowid").fetchall()
        yield from (("job", *row) for row in jobs)
        for job, site, number, start, result in charges:
            yield "charge", job, site, number
            if result is not None:
                yield "update", job, site, number, start.hex(), result.hex()

    def adopt(self, facts: Sequence[Fact]) -> None:
        """Closes every job: what one had reserved may since have gone to another.

        A job that is still running is opened again by `reserve`, under the cap.
        """
        with self._database.transaction() as connection:
            if any(fact[0] in ("job", "charge", "update") for fact in facts):
                connection.execute("UPDATE jobs SET open = 0")
            for kind, *values in facts:
                if kind == "job":
                    connection.execute(
                        f"REPLACE INTO jobs ({_LASTING}, open) VALUES (?, ?, ?, ?, ?, ?, ?, 0)", values
                    )
                    mechanism = _mechanism(values[4])
                    policy = Population(unit=mechanism.unit) if mechanism else Population()
                    connection.execute(
                        "INSERT OR IGNORE INTO populations VALUES (?, ?)",
                        (values[3], policy.model_dump_json()),
                    )
                elif kind == "charge":
                    connection.execute("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, NULL, NULL)", values)
                elif kind == "update":
                    row = (*values[:3], *map(bytes.fromhex, values[3:]))
                    connection.execute("REPLACE INTO charges VALUES (?, ?, ?, ?, ?)", row)

    def _objections(self, wanted: LedgerEntry, population: Population) -> Iterator[str]:
        yield from self._unmet_requirements(wanted)
        if wanted.mechanism:
            for name, one in self._affected(wanted.population, population).items():
                if objection := _past_cap(entries_for(self.entries(), name, one.unit), wanted, name, one):
                    yield objection

    def _unmet_requirements(self, wanted: LedgerEntry) -> Iterator[str]:
        """Records of no named population may be anybody's, so forgetting the policy lifts no `require_dp`."""
        unit = wanted.mechanism.unit if wanted.mechanism else None
        if wanted.population != (default_population(unit) if unit else UNASSIGNED):
            return
        for name, population in self.populations().items():
            if population.require_dp and population.unit != unit:
                yield (
                    f"the ledger has recorded `require_dp` for {name}, and this job has no differential "
                    f"privacy for each {population.unit}. Add `privacy`, or give --site with a policy that "
                    "names this data set's `population`"
                )

    def _affected(self, name: str, population: Population) -> dict[str, Population]:
        """A job on no named population counts against all that have its unit, and so must fit their caps."""
        known = self.populations() if name == default_population(population.unit) else {}
        capped = {key: one for key, one in known.items() if one.unit == population.unit and one.epsilon}
        return capped | {name: population}

    def _entries(self, clause: str, *values: object) -> list[LedgerEntry]:
        rows = self._database.read(_ENTRIES + clause, *values)
        return [
            LedgerEntry(
                job, site, name, population, _mechanism(mechanism), rounds, charged, bool(is_open), at
            )
            for job, site, name, population, mechanism, rounds, charged, is_open, at in rows
        ]


def _mechanism(stored: str | None) -> Mechanism | None:
    return Mechanism(**json.loads(stored)) if stored else None


def _past_cap(
    entries: list[LedgerEntry], wanted: LedgerEntry, name: str, population: Population
) -> str | None:
    units = {one.mechanism.unit for one in (*entries, wanted) if one.mechanism and one.held}
    if units != {population.unit}:
        return (
            f"the ledger has charged {name} for another unit than {population.unit}, and the "
            "two do not add; restore the site policy's `unit`"
        )
    if population.epsilon is None:
        return None
    own = [(one.job, one.site) == (wanted.job, wanted.site) for one in entries]
    after = [replace(one, open=True) if mine else one for one, mine in zip(entries, own, strict=True)]
    total = needed(after if any(own) else [*after, wanted], population.delta)
    if total > population.epsilon:
        return (
            f"this job would take {name} from ε = {held(entries, population.delta):.2f} to "
            f"{total:.2f}, past the site policy's cap of {population.epsilon:g} at δ = {population.delta:g}; "
            "lower `privacy.epsilon`, or see `reticent budget show`"
        )
    return None
