"""Joins the sites' own reports of one local run, whose one operator may see them all."""

import math
from collections.abc import Sequence

from reticent.audit.result import Audit
from reticent.errors import RunError
from reticent.evaluation.result import OVERFLOW, Utility
from reticent.report.model import Report, SiloReport


def merge_reports(reports: Sequence[Report]) -> Report:
    """Each site's entry, less the records and subjects that it names. The rounds are alike in all."""
    if not reports:
        raise RunError("no site wrote a report")
    if len({(report.model_digest, report.verdict) for report in reports}) > 1:
        raise RunError("the sites' reports disagree on the model or on its verdict, so they cannot be joined")
    silos: dict[str, SiloReport] = {}
    for report in reports:
        for name, entry in report.silos.items():
            known = silos.setdefault(name, entry)
            if (known.audit.verdict, known.audit.enforced) != (entry.audit.verdict, entry.audit.enforced):
                raise RunError(
                    f"the sites' reports disagree on the audit of {name}, so they cannot be joined"
                )
            if isinstance(entry.audit, Audit):
                anonymous = entry.audit.model_copy(update={"leaked_records": (), "exposed_subjects": ()})
                silos[name] = entry.model_copy(update={"audit": anonymous})
    own = [silo.utility for silo in silos.values() if silo.utility]
    return reports[0].model_copy(
        update={
            "silos": dict(sorted(silos.items())),
            "utility": _pool(own or [report.utility for report in reports if report.utility]),
            "rounds": max((report.rounds for report in reports), key=len),
            "declined": {name: why for report in reports for name, why in report.declined.items()},
        }
    )


def _pool(utilities: Sequence[Utility]) -> Utility | None:
    utilities = [utility for utility in utilities if utility.tokens]
    tokens = sum(utility.tokens for utility in utilities)
    if not tokens:
        return None

    metric, shares = utilities[0].metric, [utility.tokens / tokens for utility in utilities]

    def pooled(values: list[float]) -> float:
        """What all the held-out records would give together: a geometric mean for perplexity."""
        if metric != "perplexity":
            return math.fsum(value * share for value, share in zip(values, shares, strict=True))
        if OVERFLOW in values:
            return OVERFLOW
        return math.prod(value**share for value, share in zip(values, shares, strict=True))

    return Utility(
        metric=metric,
        base=pooled([utility.base for utility in utilities]),
        tuned=pooled([utility.tuned for utility in utilities]),
        tokens=tokens,
    )
