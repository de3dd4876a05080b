"""The terms of a job, which a silo fixes when it accepts, and the aggregator cannot change later."""

import re
from dataclasses import dataclass

from reticent.errors import ProtocolError
from reticent.identity import TrustStore
from reticent.identity.statements import verify
from reticent.secagg.layout import ChunkLayout
from reticent.v1.statement_pb2 import Accept, Signed, Statement

JOB_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Terms:
    """What a silo accepted. Every statement that it is shown is checked against these."""

    job: str
    digest: bytes  # of all that the silos must agree on
    origin: bytes  # identifies round 1's model by base weights and seed, whatever the other settings are
    members: frozenset[str]  # the invited silos, every one allowed by this site's policy
    values: int
    value_range: float
    min_contributors: int
    declared_size: int
    max_share: float | None = None
    inherited: tuple[str, ...] = ()  # the contributors to the release that the job goes on from
    reseeded: bool = False

    @property
    def chunks(self) -> ChunkLayout:
        return ChunkLayout(self.values)

    def acceptance(self) -> Statement:
        accept = Accept(
            terms=self.digest,
            values=self.values,
            min_contributors=self.min_contributors,
            inherited=self.inherited,
            reseeded=self.reseeded,
        )
        return Statement(job=self.job, accept=accept)

    def verify(self, trust: TrustStore, signed: Signed, kind: str, round_number: int) -> Statement:
        """A member's statement of this kind, about this round of this job."""
        statement = verify(trust, signed)
        if statement.author not in self.members:
            raise ProtocolError(f"{statement.author} is not a member of this job")
        if (statement.job, statement.round, statement.WhichOneof("kind")) != (self.job, round_number, kind):
            raise ProtocolError(f"replayed statement: {statement.author}'s belongs to another job or step")
        return statement
