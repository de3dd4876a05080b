"""Reticent from Python. The commands call these, so the policy, the ledger and the gate are the same.

Importing it does not import torch. A fault raises a `reticent.errors.ReticentError`.
"""

from reticent.api.client import Client, JobSummary
from reticent.api.planning import plan
from reticent.api.releases import ReleasedModel, open_release
from reticent.api.runs import audit_model, simulate, train

__all__ = [
    "Client",
    "JobSummary",
    "ReleasedModel",
    "audit_model",
    "open_release",
    "plan",
    "simulate",
    "train",
]
