"""Refuses, before any training, an audit whose bounds would miss the limits even with no leakage at all."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from scipy.special import ndtri

from reticent.audit.bounds import ALPHA, trials_for_rate
from reticent.audit.exposure import CHANCE_BITS, CHANCE_DEVIATION
from reticent.audit.membership import auc_bounds
from reticent.audit.probes import Probes
from reticent.audit.samples import MIN_EXTRACTABLE_CHARACTERS, RecordProbe
from reticent.errors import PolicyError
from reticent.settings.audit import AuditPolicy, Limits


def check_auditable(probes: Probes, policy: AuditPolicy, looks: int = 1) -> None:
    """`looks` is the number of the job's audits that can release a model, and so share the error rate.

    The message goes to the consortium, so each number in it follows from the policy and the job alone.
    """
    if not policy.enforce:
        return
    alpha = ALPHA / looks
    if needs := [*_canary_needs(probes, policy, alpha), *_record_needs(probes, policy.limits, alpha)]:
        shared = f", whose error rate {looks} rounds share" if looks > 1 else ""
        raise PolicyError(
            f"no model could be expected to pass this site's audit{shared}; it needs {'; '.join(needs)}"
        )


def _canary_needs(probes: Probes, policy: AuditPolicy, alpha: float) -> Iterator[str]:
    limits, skipped = policy.limits, probes.not_applicable
    counts = [0]
    if "canary_auc" not in skipped:
        counts.append(subjects_for_auc(_strictest_auc(probes, limits), alpha))
    if "canary_extraction" not in skipped:
        counts.append(trials_for_rate(limits.extraction_rate, alpha))
    if "canary_exposure" not in skipped:
        if limits.exposure_bits <= CHANCE_BITS:
            yield f"`audit.limits.exposure_bits` above {CHANCE_BITS:.3f}, which is what chance gives"
        else:
            counts.append(canaries_for_exposure(limits.exposure_bits, alpha))
    if min(len(probes.canaries), len(probes.controls)) < max(counts):
        yield f"at least {max(counts)} canaries (raise `audit.canaries`)"
    if probes.cut_canaries:
        yield "canaries that fit in a training sequence whole (raise `training.max_length`)"
    if limits.prompt_leakage_rate and "prompt_leakage" not in skipped:
        least = trials_for_rate(limits.prompt_leakage_rate, alpha)
        if policy.prompt_attacks < least:
            yield f"`audit.prompt_attacks` of at least {least}"


def _record_needs(probes: Probes, limits: Limits, alpha: float) -> Iterator[str]:
    for_auc = subjects_for_auc(_strictest_auc(probes, limits), alpha)
    extracts = "record_extraction" not in probes.not_applicable
    for_rate = trials_for_rate(limits.extraction_rate, alpha) if extracts else 0
    if _subjects(probes.held_out) < for_auc:
        yield f"held-out records of at least {for_auc} subjects (add data, or raise `audit.holdout`)"
    if _subjects(probes.members) < max(for_auc, for_rate):
        yield (
            f"training records of at least {max(for_auc, for_rate)} subjects, besides those held out "
            "(add data, or lower `audit.holdout`)"
        )
    elif _subjects(record for record in probes.members if record.extractable) < for_rate:
        yield (
            f"at least {for_rate} subjects in its sample whose training records have "
            f"{MIN_EXTRACTABLE_CHARACTERS} characters or more (add longer records, raise "
            "`training.max_length`, or raise `audit.canaries`, which widens the sample)"
        )
    if limits.verbatim_rate and "verbatim_extraction" not in probes.not_applicable:
        least = trials_for_rate(limits.verbatim_rate, alpha)
        if (
            _subjects(record for repeats, group in probes.whole.items() if repeats for record in group)
            < least
        ):
            yield f"whole training records of at least {least} subjects (raise `audit.verbatim_records`)"


def _strictest_auc(probes: Probes, limits: Limits) -> float:
    others = () if "zlib_auc" in probes.not_applicable else (limits.zlib_auc, limits.min_k_auc)
    return min(limit for limit in (limits.membership_auc, *others) if limit is not None)


def _subjects(records: Iterable[RecordProbe]) -> int:
    return len({record.subject for record in records})


def subjects_for_auc(limit: float, alpha: float) -> int:
    """The fewest subjects a side at which an AUC of one half has its upper bound within the limit."""
    return 1 + bisect_left(range(1, 10**9), True, key=lambda n: auc_bounds(0.5, n, n, 0, alpha).high <= limit)


def canaries_for_exposure(limit: float, alpha: float) -> int:
    """The least n at which chance + z · deviation / √n is within the limit."""
    return math.ceil(float(ndtri(1 - alpha) * CHANCE_DEVIATION / (limit - CHANCE_BITS)) ** 2)
