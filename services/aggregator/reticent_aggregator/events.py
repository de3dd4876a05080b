"""What a change to a job's record means for the action log. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

from reticent.federation.phases import stage_name
from reticent.identity import Principal, Role
from reticent.identity.statements import verdict_name
from reticent.monitoring.actions import Detail
from reticent.v1.aggregator_pb2 import JobRecord
from reticent.v1.statement_pb2 import Statement


@dataclass(frozen=True)
class Event:
    who: Principal
    action: str
    details: dict[str, Detail]


def events(host: str, before: JobRecord, after: JobRecord) -> Iterator[Event]:
    old, new, aggregator = before.status, after.status, Principal(host, Role.AGGREGATOR)
    for silo in sorted(after.accepted.keys() - before.accepted.keys()):
        yield Event(Principal(silo, Role.SILO), "accepted", {})
    for silo in sorted(new.left.keys() - old.left.keys()):
        yield Event(Principal(silo, Role.SILO), "left", {})
    for summary in new.rounds[len(old.rounds) :]:
        yield Event(aggregator, "summed", {"round": summary.round, "silos": ",".join(summary.silos)})
    for name in sorted(new.verdicts.keys() - old.verdicts.keys()):
        statement = Statement.FromString(new.verdicts[name].body)
        details: dict[str, Detail] = {
            "round": statement.round,
            "verdict": verdict_name(statement.verdict.finding),
        }
        yield Event(Principal(name, Role.AUDITOR), "judged", details)
    if new.stage != old.stage:
        yield Event(aggregator, "entered", {"stage": stage_name(new.stage)})
