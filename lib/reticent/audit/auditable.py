"""Refuses, before any training, an audit whose bounds would miss the limits even with no leakage at all."""

import math
from bisect import bisect_left

from scipy.special import ndtri

from reticent.audit.bounds import ALPHA
from reticent.audit.exposure import CHANCE_BITS, CHANCE_DEVIATION
from reticent.audit.membership import auc_bounds
from reticent.audit.probes import MIN_EXTRACTABLE_CHARACTERS, Probes
from reticent.errors import PolicyError
from reticent.settings.audit import AuditPolicy


def check_auditable(probes: Probes, policy: AuditPolicy) -> None:
    """The message goes to the consortium, so each number in it follows from the policy alone."""
    if not policy.enforce:
        return
    limits = policy.limits
    for_auc = subjects_for_auc(limits.membership_auc)
    for_rate = trials_for_rate(limits.extraction_rate)
    needs = []

    if limits.exposure_bits <= CHANCE_BITS:
        needs.append(f"`audit.limits.exposure_bits` above {CHANCE_BITS:.3f}, which is what chance gives")
    else:
        canaries = max(for_auc, for_rate, canaries_for_exposure(limits.exposure_bits))
        if min(len(probes.canaries), len(probes.controls)) < canaries:
            needs.append(f"at least {canaries} canaries (raise `audit.canaries`)")
    if probes.cut_canaries:
        needs.append("canaries that fit in a training sequence (raise `training.max_length`; 64 is enough)")
    if len({record.subject for record in probes.held_out}) < for_auc:
        needs.append(f"held-out records of at least {for_auc} subjects (add data, or raise `audit.holdout`)")
    if len({record.subject for record in probes.members}) < max(for_auc, for_rate):
        needs.append(
            f"training records of at least {max(for_auc, for_rate)} subjects, besides those held out "
            "(add data, or lower `audit.holdout`)"
        )
    elif len({record.subject for record in probes.members if record.extractable}) < for_rate:
        needs.append(
            f"at least {for_rate} subjects in its sample whose training records have "
            f"{MIN_EXTRACTABLE_CHARACTERS} characters or more (add longer records, raise "
            "`training.max_length`, or raise `audit.canaries`, which widens the sample)"
        )
    if needs:
        raise PolicyError(
            f"no model could be expected to pass this site's audit; it needs {'; '.join(needs)}"
        )


def trials_for_rate(limit: float) -> int:
    """The least n at which 0 hits in n have an upper bound, 1 − α^(1/n), within the limit."""
    return 1 if limit >= 1 else math.ceil(math.log(ALPHA) / math.log1p(-limit))


def subjects_for_auc(limit: float) -> int:
    """The fewest subjects a side at which an AUC of one half has its upper bound within the limit."""
    return 1 + bisect_left(range(1, 10**9), True, key=lambda n: auc_bounds(0.5, n, n).high <= limit)


def canaries_for_exposure(limit: float) -> int:
    """The least n at which chance + z · deviation / √n is within the limit."""
    return math.ceil(float(ndtri(1 - ALPHA) * CHANCE_DEVIATION / (limit - CHANCE_BITS)) ** 2)
